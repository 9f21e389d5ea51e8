import { PassThrough, type Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { LogOptions } from '../provider/index.js';
import { pause } from './time.js';

const NEWLINE = 0x0a;
const POLL_MS = 500;

type Content = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** A log that is only text, without a time for each line. */
export interface PlainLog {
  /** What the log holds now, from this byte on. Throw `NotFound` if there is no such log. */
  read(offset: number): Content | Promise<Content>;
  /** Whether more may come. Without it, following ends with what is there. */
  isRunning?(): boolean | Promise<boolean>;
  /** When it was last written to. Default: now. */
  writtenAt?: Date | string;
}

async function* chunksOf(content: Content): AsyncGenerator<Buffer> {
  const isWhole = typeof content === 'string' || content instanceof Uint8Array;
  for await (const chunk of isWhole ? [content] : content) yield Buffer.from(chunk);
}

/** Cuts after each line break, so that each piece is a line or a part of one. */
function* piecesOf(chunk: Buffer): Generator<Buffer> {
  for (let start = 0; start < chunk.length;) {
    const end = chunk.indexOf(NEWLINE, start) + 1 || chunk.length;
    yield chunk.subarray(start, end);
    start = end;
  }
}

async function countLines(content: Content): Promise<number> {
  let count = 0;
  let isLineStart = true;
  for await (const chunk of chunksOf(content)) {
    for (const piece of piecesOf(chunk)) {
      if (isLineStart) count += 1;
      isLineStart = piece.at(-1) === NEWLINE;
    }
  }
  return count;
}

/** Picks and stamps lines as their bytes pass. It holds none back, so a long line costs no memory. */
class LineSelector {
  /** How many bytes of the log have passed. */
  offset = 0;
  readonly #timestamps: boolean;
  readonly #since: number;
  #linesToSkip: number;
  #isLineStart = true;
  #isShown = false;

  constructor({ timestamps, sinceTime }: LogOptions, linesToSkip: number) {
    this.#timestamps = timestamps;
    this.#since = sinceTime === undefined ? -Infinity : Date.parse(sinceTime);
    this.#linesToSkip = linesToSkip;
  }

  async *select(content: Content, time: Date): AsyncGenerator<Buffer> {
    const stamp = Buffer.from(this.#timestamps ? time.toISOString().replace('Z', '000000Z ') : '');
    for await (const chunk of chunksOf(content)) {
      const shown: Buffer[] = [];
      for (const piece of piecesOf(chunk)) {
        if (this.#isLineStart) {
          this.#isShown = this.#linesToSkip <= 0 && time.getTime() >= this.#since;
          this.#linesToSkip -= 1;
          if (this.#isShown) shown.push(stamp);
        }
        if (this.#isShown) shown.push(piece);
        this.#isLineStart = piece.at(-1) === NEWLINE;
      }
      this.offset += chunk.length;
      if (shown.length > 0) yield Buffer.concat(shown);
    }
  }
}

/**
 * Implements `Provider.logs` for a plain log, with `follow`, `tailLines`, `sinceTime` and `timestamps`.
 * A line's time is the latest at which it can have been written: `writtenAt` for what was there, and its arrival for
 * what is followed. So `sinceTime` may give older lines too, and never leaves out a newer one.
 */
export async function servePlainLog(log: PlainLog, options: LogOptions): Promise<Readable> {
  const { tailLines, follow } = options;
  const linesToSkip = tailLines === undefined ? 0 : (await countLines(await log.read(0))) - tailLines;
  const selector = new LineSelector(options, linesToSkip);
  const readerLeft = new AbortController();
  // Asked before each read, so that the last read comes after the last write.
  const mayGrow = async (): Promise<boolean> => follow && ((await log.isRunning?.()) ?? false);
  let isOpen = await mayGrow();

  async function* lines(present: Content): AsyncGenerator<Buffer> {
    yield* selector.select(present, new Date(log.writtenAt ?? Date.now()));
    while (isOpen) {
      await pause(POLL_MS, readerLeft.signal);
      if (readerLeft.signal.aborted) return;
      isOpen = await mayGrow();
      yield* selector.select(await log.read(selector.offset), new Date());
    }
  }

  const output = new PassThrough().once('close', () => readerLeft.abort());
  // A failure destroys the output, which is how its reader learns of it.
  pipeline(lines(await log.read(0)), output).catch(() => undefined);
  return output;
}
