import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { Heartbeat } from './heartbeat.js';
import { InvalidInput } from './input.js';
import { MuxStream, PIECE_BYTES } from './mux-stream.js';

/** On standard output, the executor prints this line before its first frame. Whatever comes earlier is a login's noise. */
export const GREETING = '\npodferry-stdio/1\n';

/** A frame is its type in one byte, then a connection's number and the payload's length in four bytes each, then the payload. */
const HEADER_BYTES = 9;
const TYPES = ['open', 'data', 'ack', 'end', 'close', 'ping', 'pong'] as const;

export interface TunnelOptions {
  input: Readable;
  write(frame: Buffer): void;
  heartbeatSeconds: number;
  /** Takes the connections that the other end opens. */
  accept?(socket: Socket): void;
}

/** Many connections over one pair of pipes, each with a window of its own. They carry the link's ordinary HTTP. */
export class Multiplexer {
  readonly #options: TunnelOptions;
  readonly #lanes = new Map<number, MuxStream>();
  readonly #ended = new AbortController();
  readonly #heartbeat = new Heartbeat(
    () => this.#send('ping', 0),
    (reason) => this.destroy(reason),
  );
  #unread: Buffer = Buffer.alloc(0);
  #lastId = 0;

  /** Aborts, with the reason, when the tunnel is of no more use. */
  readonly signal: AbortSignal = this.#ended.signal;

  constructor(options: TunnelOptions) {
    this.#options = options;
    const onEnd = (): void => this.destroy(new Error('the link has closed'));
    this.#heartbeat.every(options.heartbeatSeconds);
    options.input
      .on('end', onEnd)
      .on('error', onEnd)
      .on('close', onEnd)
      .on('data', (chunk: Buffer) => {
        try {
          if (!this.signal.aborted) this.#receive(chunk);
        } catch (error) {
          this.destroy(error as Error);
        }
      })
      .resume();
  }

  open(): Socket {
    this.signal.throwIfAborted();
    this.#send('open', (this.#lastId += 1));
    return this.#socketFor(this.#lastId);
  }

  destroy(reason: Error): void {
    if (this.signal.aborted) return;
    this.#heartbeat.stop();
    this.#ended.abort(reason);
    for (const lane of this.#lanes.values()) lane.destroy(reason);
  }

  #socketFor(id: number): Socket {
    const lane = new MuxStream('both', (type, piece) => this.#send(type, id, piece));
    this.#lanes.set(
      id,
      lane.once('close', () => this.#lanes.delete(id) && this.#send('close', id)),
    );
    const same = (): MuxStream => lane;
    return Object.assign(lane, {
      setKeepAlive: same,
      setNoDelay: same,
      setTimeout: same,
      ref: same,
      unref: same,
    }) as unknown as Socket;
  }

  #send(type: (typeof TYPES)[number], id: number, payload: Buffer = Buffer.alloc(0)): void {
    const header = Buffer.alloc(HEADER_BYTES);
    header.writeUInt8(TYPES.indexOf(type));
    header.writeUInt32BE(id, 1);
    header.writeUInt32BE(payload.length, 5);
    if (!this.signal.aborted) this.#options.write(Buffer.concat([header, payload]));
  }

  #receive(chunk: Buffer): void {
    this.#heartbeat.heard();
    let rest = Buffer.concat([this.#unread, chunk]);
    while (rest.length >= HEADER_BYTES) {
      const [type, id, length] = [TYPES[rest.readUInt8()], rest.readUInt32BE(1), rest.readUInt32BE(5)];
      if (!type || length > PIECE_BYTES)
        throw new InvalidInput('something other than the link has written to its pipe');
      if (rest.length < HEADER_BYTES + length) break;
      if (type === 'open') this.#options.accept?.(this.#socketFor(id));
      else if (type === 'ping') this.#send('pong', 0);
      else if (type === 'close') this.#lanes.get(id)?.cut(new Error('the other end closed the connection'));
      else if (type !== 'pong') this.#lanes.get(id)?.receive(type, rest.subarray(HEADER_BYTES, HEADER_BYTES + length));
      rest = rest.subarray(HEADER_BYTES + length);
    }
    this.#unread = rest;
  }
}
