import { Readable, Writable } from 'node:stream';
import { finished } from 'node:stream/promises';

const BUFFER_BYTES = 64 * 1024;
const ignore = (): void => undefined;

/** How a channel's output reaches the caller. */
export interface ChannelTransport {
  /** Calls `sent` once the bytes have left the process, or never will. */
  send(data: Buffer, sent: () => void): void;
  /** Says that no more will come. */
  end(): void;
}

/**
 * One stream within an upgraded connection, as ordinary Node streams. Either may be ended or destroyed by whoever holds
 * it.
 */
export class Channel {
  readonly input: Readable;
  readonly output: Writable;
  readonly #waiting: (() => void)[] = [];
  readonly #wake = (): void => this.#waiting.splice(0).forEach((resolve) => resolve());
  #inputEnded = false;

  constructor(wire: ChannelTransport) {
    // The holder may not listen for errors, and one that nobody hears would end the process.
    this.input = new Readable({ highWaterMark: BUFFER_BYTES, read: this.#wake })
      .on('close', this.#wake)
      .on('error', ignore);
    this.output = new Writable({
      highWaterMark: BUFFER_BYTES,
      writev: (writes, done) => wire.send(Buffer.concat(writes.map(({ chunk }) => chunk as Buffer)), () => done()),
    })
      .on('close', () => wire.end())
      .on('error', ignore);
  }

  /**
   * Takes bytes from the caller. Gives a promise if the reader is behind, and then no more should be read until it
   * resolves.
   */
  receive(data: Buffer): Promise<void> | undefined {
    if (data.length === 0 || this.#inputEnded || this.input.destroyed || this.input.push(data)) return undefined;
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  /** The caller has sent all it will. */
  receiveEnd(): void {
    if (!this.#inputEnded) this.input.push(null);
    this.#inputEnded = true;
    // A stream that has ended is never asked for more.
    this.#wake();
  }

  /** Ends the output, after `text` if there is any, and waits until all of it is sent or given up. */
  async finish(text = ''): Promise<void> {
    if (this.output.writable) this.output.end(text === '' ? undefined : text);
    await finished(this.output).catch(ignore);
  }

  /** The input breaks rather than ends, so that half an upload is never taken for the whole. */
  destroy(): void {
    this.input.destroy();
    this.output.destroy();
  }
}
