import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { Heartbeat } from './heartbeat.js';
import { MuxStream, PIECE_BYTES, type SharedWindow } from './mux-stream.js';

/** A frame is its type in one byte, a connection's number and the payload's length in four each, then the payload. */
const HEADER_BYTES = 9;
const TYPES = ['open', 'data', 'ack', 'end', 'close', 'ping', 'pong'] as const;

type FrameType = (typeof TYPES)[number];

export interface MultiplexerOptions {
  input: Readable;
  write(frame: Buffer): void;
  heartbeatSeconds: number;
  /** Takes the connections that the other end opens. */
  accept?(socket: Socket): void;
  /** Where both ends open connections, one sets it to true and the other to false, so that their numbers differ. */
  opensEven?: boolean;
  /** Bounds what many connections with slow readers make the other end hold. By default only each one's is bounded. */
  sharedWindowBytes?: number;
}

/** Node's HTTP code calls these on any socket, and they mean nothing for a stream. */
function asSocket(stream: MuxStream): Socket {
  const same = (): MuxStream => stream;
  const methods = { setKeepAlive: same, setNoDelay: same, setTimeout: same, ref: same, unref: same };
  return Object.assign(stream, methods) as unknown as Socket;
}

/** Many connections over one pair of pipes, each with a window of its own. */
export class Multiplexer {
  readonly #options: MultiplexerOptions;
  readonly #streams = new Map<number, MuxStream>();
  readonly #window: SharedWindow;
  readonly #ended = new AbortController();
  readonly #heartbeat = new Heartbeat(
    () => this.#send('ping', 0),
    (reason) => this.destroy(reason),
  );
  #unread: Buffer = Buffer.alloc(0);
  #nextId: number;

  /** Aborts, with the reason, when the pipes are of no more use. */
  readonly signal: AbortSignal = this.#ended.signal;

  constructor(options: MultiplexerOptions) {
    this.#options = options;
    this.#window = { credit: (options.sharedWindowBytes ?? Infinity) / PIECE_BYTES };
    this.#nextId = options.opensEven ? 2 : 1;
    this.#heartbeat.every(options.heartbeatSeconds);
    for (const event of ['end', 'error', 'close'])
      options.input.on(event, () => this.destroy(new Error('the connection has closed')));
    options.input.on('data', (chunk: Buffer) => {
      try {
        if (!this.signal.aborted) this.#receive(chunk);
      } catch (error) {
        this.destroy(error as Error);
      }
    });
    options.input.resume();
  }

  open(): Socket {
    this.signal.throwIfAborted();
    const id = this.#nextId;
    this.#nextId += 2;
    this.#send('open', id);
    return this.#socketFor(id);
  }

  destroy(reason: Error): void {
    if (this.signal.aborted) return;
    this.#heartbeat.stop();
    this.#ended.abort(reason);
    for (const stream of this.#streams.values()) stream.destroy(reason);
  }

  #socketFor(id: number): Socket {
    if (this.#streams.has(id)) throw new Error('two connections have the same number');
    const stream = new MuxStream('both', (type, piece) => this.#send(type, id, piece), this.#window);
    this.#streams.set(id, stream);
    stream.once('close', () => {
      this.#streams.delete(id);
      this.#send('close', id);
    });
    return asSocket(stream);
  }

  #send(type: FrameType, id: number, payload: Buffer = Buffer.alloc(0)): void {
    const header = Buffer.alloc(HEADER_BYTES);
    header.writeUInt8(TYPES.indexOf(type));
    header.writeUInt32BE(id, 1);
    header.writeUInt32BE(payload.length, 5);
    if (!this.signal.aborted) this.#options.write(Buffer.concat([header, payload]));
  }

  #receive(chunk: Buffer): void {
    this.#heartbeat.heard();
    let rest = this.#unread.length === 0 ? chunk : Buffer.concat([this.#unread, chunk]);
    while (rest.length >= HEADER_BYTES) {
      const type = TYPES[rest.readUInt8()];
      const length = rest.readUInt32BE(5);
      if (!type || length > PIECE_BYTES) throw new Error('something other than podferry has written to its pipe');
      const frameEnd = HEADER_BYTES + length;
      if (rest.length < frameEnd) break;
      this.#take(type, rest.readUInt32BE(1), rest.subarray(HEADER_BYTES, frameEnd));
      rest = rest.subarray(frameEnd);
    }
    this.#unread = rest;
  }

  #take(type: FrameType, id: number, payload: Buffer): void {
    if (type === 'open') this.#options.accept?.(this.#socketFor(id));
    else if (type === 'ping') this.#send('pong', 0);
    else if (type === 'close') this.#streams.get(id)?.cut(new Error('the other end closed the connection'));
    else if (type !== 'pong') this.#streams.get(id)?.receive(type, payload);
  }
}
