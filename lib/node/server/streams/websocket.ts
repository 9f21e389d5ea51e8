import type { WebSocket } from 'ws';
import type { NodeRequest } from '../call.js';
import { HttpError } from '../../../common/http-error.js';
import { LIMITS } from '../limits.js';
import { Channel } from './channel.js';
import { listIn, negotiate, UpgradedConnection } from './upgraded-connection.js';

export const V5 = 'v5.channel.k8s.io';
const HALF_CLOSE = 255;
const DIGIT_ZERO = 48;
const CLOSE_CODE = { normal: 1000, dropped: 1006 };

/** Kubernetes' channels over a WebSocket: the first byte of each message says which one it belongs to. */
export class WebSocketConnection extends UpgradedConnection {
  readonly #peer: WebSocket;
  readonly #isBase64: boolean;
  readonly #channels = new Map<number, Channel>();
  #holds = 0;
  #hadInput = false;
  #isPonging = false;

  private constructor(call: NodeRequest, peer: WebSocket) {
    super(call, peer.protocol);
    this.#peer = peer;
    this.#isBase64 = peer.protocol.includes('base64.');
    peer.on('message', (message: Buffer) => this.#receive(message)).on('ping', (data) => this.#pong(data));
    peer.on('error', (error) => this.drop(error)).on('close', (code) => this.#closed(code));
  }

  /**
   * Throws the refusal if the handshake is wrong. A caller that offers no protocol gets the oldest, as from a kubelet.
   */
  static async accept(call: NodeRequest, protocols: string[]): Promise<WebSocketConnection> {
    const { request } = call;
    const offered = listIn(request.headers['sec-websocket-protocol']);
    const protocol = offered.length > 0 && negotiate(offered, protocols);
    const { WebSocketServer } = await import('ws');
    const server = new WebSocketServer({
      noServer: true,
      clientTracking: false,
      autoPong: false,
      maxPayload: LIMITS.webSocketMessageBytes,
      handleProtocols: () => protocol,
    });
    // Without a verifyClient option, the handshake is done or refused by the time that handleUpgrade returns.
    return new Promise((resolve, reject) => {
      server.on('wsClientError', (error) => reject(new HttpError(400, `unable to upgrade: ${error.message}`)));
      server.handleUpgrade(request, request.socket, Buffer.alloc(0), (peer) =>
        resolve(new WebSocketConnection(call, peer)),
      );
      reject(new HttpError(400, 'unable to upgrade: the caller went away'));
    });
  }

  /** Open every channel before the next turn of the event loop: a message for any other is dropped. */
  channel(index: number): Channel {
    const channel = new Channel({ send: (data, sent) => this.send(index, data, sent), end: () => undefined });
    this.#channels.set(index, channel);
    return channel;
  }

  send(index: number, data: Buffer, sent: () => void = () => undefined): void {
    const message = this.#isBase64
      ? String.fromCharCode(DIGIT_ZERO + index) + data.toString('base64')
      : Buffer.concat([Buffer.of(index), data]);
    this.#peer.send(message, (error) => (error ? setImmediate(sent) : sent()));
  }

  override close(): void {
    super.close();
    this.#peer.close(CLOSE_CODE.normal);
  }

  protected ping(): void {
    this.#peer.ping();
  }

  /** One answer at a time is enough, and keeps a caller that never reads from filling memory. */
  #pong(data: Buffer): void {
    if (this.#isPonging) return;
    this.#isPonging = true;
    this.#peer.pong(data, false, () => {
      this.#isPonging = false;
    });
  }

  #receive(message: Buffer): void {
    const [first, second] = message;
    if (first === undefined) return;
    if (first === HALF_CLOSE && this.protocol === V5) {
      if (second === undefined || message.length > 2)
        return this.drop(new Error('a half-close must name exactly one channel'));
      return this.#channels.get(second)?.receiveEnd();
    }
    const data = this.#isBase64 ? Buffer.from(message.toString('latin1', 1), 'base64') : message.subarray(1);
    const index = this.#isBase64 ? first - DIGIT_ZERO : first;
    this.#hadInput ||= index === 0;
    const room = this.#channels.get(index)?.receive(data);
    if (room === undefined) return;
    this.#holds += 1;
    this.#peer.pause();
    void this.holdUntil(room).then(() => --this.#holds === 0 && this.#peer.resume());
  }

  /** Before v5 the only way to end the input is to close the connection, and clients upload files that way. */
  #closed(code: number): void {
    const call = this.call;
    const release = (): void => this.#channels.forEach((channel) => channel.destroy());
    if (code === CLOSE_CODE.dropped || this.protocol === V5 || !this.#hadInput || call.signal.aborted) {
      call.cancel();
      return release();
    }
    this.#channels.forEach((channel) => channel.receiveEnd());
    const grace = setTimeout(() => call.cancel(), LIMITS.lastInputMs);
    call.signal.addEventListener('abort', () => {
      clearTimeout(grace);
      release();
    });
  }
}
