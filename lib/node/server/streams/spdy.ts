import type { NodeRequest } from '../call.js';
import { HttpError } from '../../../common/http-error.js';
import { LIMITS } from '../limits.js';
import { Channel } from './channel.js';
import {
  dataFrame,
  finFrame,
  type SpdyFrame,
  FrameDecoder,
  LONGEST_PAYLOAD,
  pingFrame,
  refusalFrame,
  replyFrame,
} from './spdy-frames.js';
import { HeaderCodec, type Headers } from './spdy-headers.js';
import { listIn, negotiate, UpgradedConnection } from './upgraded-connection.js';

/**
 * Takes a stream that the caller opened, and gives what to do if the caller resets it. Throwing closes the connection.
 */
export type StreamHandler = (channel: Channel, headers: Headers) => () => void;

interface Stream {
  channel: Channel;
  onReset?: () => void;
  /** It is forgotten once both directions have ended. */
  ended: Set<'input' | 'output'>;
}

/** Ours are even, so that a peer echoes them and we do not echo the echo. */
const PROBE_ID = 2;

/**
 * The server's side of SPDY/3.1 as Kubernetes speaks it: only the caller opens streams, and there are no windows.
 * Back-pressure is TCP's, so one unread stream holds up the others of its connection, as on a kubelet.
 * The caller hangs up first: a proxy that saw us do so could drop output that it has not delivered yet.
 */
export class SpdyConnection extends UpgradedConnection {
  readonly #codec = new HeaderCodec();
  readonly #streams = new Map<number, Stream>();
  #lastId = 0;
  #unsentAnswers = 0;

  /** Throws the refusal if the two sides have no protocol in common. */
  static accept(call: NodeRequest, protocols: string[]): SpdyConnection {
    const offered = listIn(call.request.headers['x-stream-protocol-version']);
    if (offered.length === 0) throw new HttpError(400, 'unable to upgrade: X-Stream-Protocol-Version is required');
    const connection = new SpdyConnection(call, negotiate(offered, protocols));
    const head = [
      'HTTP/1.1 101 Switching Protocols',
      'Connection: Upgrade',
      'Upgrade: SPDY/3.1',
      `X-Stream-Protocol-Version: ${connection.protocol}`,
    ];
    connection.socket.write(`${head.join('\r\n')}\r\n\r\n`);
    return connection;
  }

  /** Reads until the connection closes, which cancels the call. Never throws. */
  async run(handler: StreamHandler): Promise<void> {
    const decoder = new FrameDecoder();
    const hangUp = (): void => {
      this.call.cancel();
      for (const { channel } of this.#streams.values()) channel.destroy();
    };
    this.socket.once('close', hangUp);
    try {
      for await (const chunk of this.socket.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
        for (const frame of decoder.decode(chunk)) if (!this.socket.destroyed) await this.#handle(frame, handler);
      }
    } catch (error) {
      this.drop(error);
    }
    this.socket.destroy();
    hangUp();
    this.#codec.close();
  }

  /** Hangs up first, for a caller that would wait for ever. */
  override close(hangUp = false): void {
    super.close();
    if (hangUp) this.socket.end();
  }

  protected ping(): void {
    this.#write(pingFrame(PROBE_ID));
  }

  async #handle(frame: SpdyFrame, handler: StreamHandler): Promise<void> {
    if (frame.type === 'ping') return frame.id % 2 === 1 ? this.#answer(pingFrame(frame.id)) : undefined;
    if (frame.type === 'open') this.#open(frame.id, await this.#codec.decode(frame.block), handler);
    // Read only to keep the zlib stream in step.
    if (frame.type === 'headers') await this.#codec.decode(frame.block);
    const stream = this.#streams.get(frame.id);
    if (stream === undefined) return;
    if (!('fin' in frame)) {
      this.#streams.delete(frame.id);
      stream.onReset?.();
      return stream.channel.destroy();
    }
    const room = frame.type === 'data' ? stream.channel.receive(frame.data) : undefined;
    if (frame.fin) {
      stream.channel.receiveEnd();
      this.#ended(frame.id, 'input');
    } else if (room) {
      await this.holdUntil(room);
    }
  }

  #open(id: number, headers: Headers, handler: StreamHandler): void {
    if (id % 2 === 0 || id <= this.#lastId) throw new Error('SPDY stream ids must be odd and rising');
    this.#lastId = id;
    if (this.#streams.size >= LIMITS.streamsPerConnection) return this.#answer(refusalFrame(id));
    const channel = new Channel({ send: (data, sent) => this.#send(id, data, sent), end: () => this.#endOutput(id) });
    const stream: Stream = { channel, ended: new Set() };
    this.#streams.set(id, stream);
    this.#answer(replyFrame(id, this.#codec.nextReply()));
    stream.onReset = handler(channel, headers);
  }

  #send(id: number, data: Buffer, sent: () => void): void {
    const rest = data.subarray(LONGEST_PAYLOAD);
    this.#write(
      dataFrame(id, data.subarray(0, LONGEST_PAYLOAD)),
      rest.length === 0 ? sent : () => this.#streams.has(id) && this.#send(id, rest, sent),
    );
  }

  #endOutput(id: number): void {
    if (this.#streams.has(id)) this.#write(finFrame(id));
    this.#ended(id, 'output');
  }

  #ended(id: number, direction: 'input' | 'output'): void {
    if (this.#streams.get(id)?.ended.add(direction).size === 2) this.#streams.delete(id);
  }

  /** Answers cannot wait for room as data does, so a caller that asks and never reads is cut off. */
  #answer(frame: Buffer): void {
    if (++this.#unsentAnswers > 2 * LIMITS.streamsPerConnection)
      throw new Error('the caller does not read the answers to its frames');
    this.#write(frame, () => this.#unsentAnswers--);
  }

  #write(frame: Buffer, sent: () => void = () => undefined): void {
    if (this.socket.writable) this.socket.write(frame, () => sent());
    else setImmediate(sent);
  }
}
