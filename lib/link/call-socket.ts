import type { WebSocket } from 'ws';
import { Heartbeat } from '../common/heartbeat.js';
import { checked, parseJson } from './input.js';
import { type Direction, MuxStream } from '../common/mux-stream.js';
import { type SocketMessage, controlSchema } from './protocol.js';

/** The first byte of a binary message. `data` is a log, or both directions of a forwarded port. */
const STREAM_NUMBERS = { stdin: 0, stdout: 1, stderr: 2, data: 3 };

/** Room for the opening message, which holds a Pod. */
export const SOCKET_OPTIONS = { maxPayload: 4 * 1024 * 1024, perMessageDeflate: false };

/**
 * Either end of one streaming call.
 * The socket is never paused, so heartbeats and cancellation pass a blocked stream.
 */
export class CallSocket {
  readonly #socket: WebSocket;
  readonly #onControl: (message: SocketMessage) => void;
  readonly #streams = new Map<number, MuxStream>();
  readonly #ended = new AbortController();

  readonly heartbeat = new Heartbeat(
    () => this.#socket.ping(),
    (reason) => this.destroy(reason),
  );
  /** Aborts, with the reason, when the socket is of no more use. */
  readonly signal: AbortSignal = this.#ended.signal;

  constructor(socket: WebSocket, heartbeatSeconds: number, onControl: (message: SocketMessage) => void) {
    this.#socket = socket;
    this.#onControl = onControl;
    this.heartbeat.every(heartbeatSeconds);
    socket.on('pong', () => this.heartbeat.heard());
    socket.on('error', (error) => this.destroy(new Error(`the link broke: ${error.message}`)));
    socket.on('close', () => this.destroy(new Error('the link closed before the stream had ended')));
    socket.on('message', (data: Buffer, isBinary) => {
      this.heartbeat.heard();
      try {
        if (!this.signal.aborted) this.#receive(data, isBinary);
      } catch (error) {
        this.destroy(error as Error);
      }
    });
  }

  stream(name: keyof typeof STREAM_NUMBERS, direction: Direction): MuxStream {
    const id = STREAM_NUMBERS[name];
    const stream = new MuxStream(direction, (signal, piece) =>
      this.send(piece ? Buffer.concat([Buffer.of(id), piece]) : { [signal]: id }),
    );
    this.#streams.set(id, stream);
    return stream;
  }

  send(message: SocketMessage | Buffer): void {
    if (!this.signal.aborted) this.#socket.send(Buffer.isBuffer(message) ? message : JSON.stringify(message));
  }

  /** Sends the call's outcome after the last of its output. */
  async finish(outcome: SocketMessage): Promise<void> {
    await Promise.all([...this.#streams.values()].map((stream) => stream.flushed()));
    this.send(outcome);
    this.#socket.close();
  }

  /** The call has succeeded, so every stream has had all its bytes. */
  endStreams(): void {
    for (const stream of this.#streams.values()) stream.receive('end');
  }

  destroy(reason: Error): void {
    if (this.signal.aborted) return;
    this.heartbeat.stop();
    this.#ended.abort(reason);
    this.#socket.terminate();
    for (const stream of this.#streams.values()) stream.cut(reason);
  }

  #receive(data: Buffer, isBinary: boolean): void {
    if (isBinary) return this.#streams.get(data[0] ?? -1)?.receive('data', data.subarray(1));
    const message = checked(controlSchema, parseJson(data.toString(), 'a stream message'), 'a stream message');
    if (message.ack !== undefined) this.#streams.get(message.ack)?.receive('ack');
    else if (message.end !== undefined) this.#streams.get(message.end)?.receive('end');
    else this.#onControl(message);
  }
}
