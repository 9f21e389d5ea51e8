import { Duplex, finished } from 'node:stream';

export const PIECE_BYTES = 64 * 1024;
/** How many pieces may be sent before the first of them is acknowledged. */
const WINDOW = 16;

/** How many more pieces several streams may have under way. Once it is spent, each has one at a time. */
export interface SharedWindow {
  credit: number;
}

export type Direction = 'in' | 'out' | 'both';
export type MuxSignal = 'data' | 'ack' | 'end';

/**
 * One of the byte streams that share a socket or a pipe.
 * It has a window of its own, so a slow reader holds up its writer and nothing else.
 */
export class MuxStream extends Duplex {
  readonly #send: (signal: MuxSignal, piece?: Buffer) => void;
  readonly #shared: SharedWindow;
  #unacknowledged = 0;
  #owed = 0;
  #unsent: { bytes: Buffer; done: () => void } | undefined;
  #hasEnd = false;
  #isCut = false;
  #failure: Error | undefined;

  constructor(direction: Direction, send: (signal: MuxSignal, piece?: Buffer) => void, shared = { credit: Infinity }) {
    super({ readable: direction !== 'out', writable: direction !== 'in' } as object);
    this.#send = send;
    this.#shared = shared;
    // The call reports the failure too, and a stream that nobody has taken up yet must not end the process.
    this.on('error', () => undefined);
  }

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    const [first] = chunks;
    const bytes = first && chunks.length === 1 ? first.chunk : Buffer.concat(chunks.map(({ chunk }) => chunk));
    this.#unsent = { bytes, done };
    this.#pump();
  }

  override _final(done: () => void): void {
    this.#send('end');
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#acknowledge(this.#unacknowledged);
    done(error);
  }

  override _read(): void {
    for (; this.#owed > 0; this.#owed -= 1) this.#send('ack');
  }

  override read(size?: number): unknown {
    const chunk: unknown = super.read(size);
    if (this.#failure && this.readableLength === 0) this.destroy(this.#failure);
    return chunk;
  }

  receive(signal: MuxSignal, piece: Buffer = Buffer.alloc(0)): void {
    if (signal === 'ack') {
      this.#acknowledge(Math.min(1, this.#unacknowledged));
      this.#pump();
    } else if (signal === 'end') {
      this.#hasEnd = true;
      if (this.readable) this.push(null);
    } else {
      if (this.#owed >= WINDOW || this.#hasEnd || piece.length > PIECE_BYTES)
        throw new Error('the peer sent more than it may');
      this.#owed += 1;
      if (this.readable && this.push(piece)) this._read();
    }
  }

  /** Resolves once all that was written has been sent, or never can be. */
  flushed(): Promise<unknown> {
    return new Promise((resolve) => {
      const stopWaiting = finished(this, { readable: false }, resolve);
      if (!this.writable) return;
      this.write(Buffer.alloc(0), () => resolve(stopWaiting()));
    });
  }

  /** The socket is gone. What has arrived can still be read; then comes the end if that arrived, or else `error`. */
  cut(error: Error): void {
    this.#isCut = true;
    this.#pump();
    if (!this.readable) this.destroy();
    else if (this.#hasEnd) this.once('end', () => setImmediate(() => this.destroy()));
    else if (this.readableLength === 0) this.destroy(error);
    else this.#failure = error;
  }

  #acknowledge(pieces: number): void {
    this.#unacknowledged -= pieces;
    this.#shared.credit += pieces;
  }

  get #maySend(): boolean {
    if (this.destroyed) return false;
    return this.#unacknowledged === 0 || (this.#unacknowledged < WINDOW && this.#shared.credit > 0);
  }

  #pump(): void {
    const unsent = this.#unsent;
    if (!unsent) return;
    while (unsent.bytes.length > 0 && this.#maySend) {
      this.#unacknowledged += 1;
      this.#shared.credit -= 1;
      this.#send('data', unsent.bytes.subarray(0, PIECE_BYTES));
      unsent.bytes = unsent.bytes.subarray(PIECE_BYTES);
    }
    if (unsent.bytes.length > 0 && !this.#isCut) return;
    this.#unsent = undefined;
    // Never at once: a fast source would otherwise keep the socket from being read.
    setImmediate(unsent.done);
  }
}
