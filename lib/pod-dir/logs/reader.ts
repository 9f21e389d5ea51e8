import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { pause } from '../../common/time.js';
import { ProviderError } from '../../provider/errors.js';
import type { LogOptions } from '../../provider/index.js';
import { ifAbsent } from '../files.js';
import { readLogFolder } from './disk-access.js';
import { type LogRecord, NEWLINE, listParts, logTime, parseRecord, partPath } from './format.js';

/** Larger than any record. */
const BLOCK_BYTES = 64 * 1024;
const GAP = Buffer.from('podferry: a part of the log was rotated away before it was read\n');
const FOLLOW_MS = { first: 25, longest: 400 };

interface Position {
  part: number;
  offset: number;
}

/** The files of one run of a container. Each read opens its file anew, which is when NFS looks for new data. */
class LogFiles {
  readonly #folder: string;
  readonly #attempt: number;

  constructor(folder: string, attempt: number) {
    this.#folder = folder;
    this.#attempt = attempt;
  }

  parts(): Promise<number[]> {
    return readLogFolder(this.#folder, () => listParts(this.#folder, this.#attempt));
  }

  async size(part: number): Promise<number> {
    const stats = await this.#withFile(part, (file) => file.stat());
    return stats?.size ?? 0;
  }

  /** The whole lines within a range; the first is cut if the range starts inside it. Nothing if the file is gone. */
  async lines({ part, offset }: Position, length = BLOCK_BYTES): Promise<Buffer[] | undefined> {
    const read = await this.#withFile(part, (file) => file.read(Buffer.allocUnsafe(length), 0, length, offset));
    if (!read) return undefined;
    const block = read.buffer.subarray(0, read.bytesRead);
    const lines: Buffer[] = [];
    for (let start = 0; ;) {
      const end = block.indexOf(NEWLINE, start) + 1;
      if (end === 0) return lines;
      lines.push(block.subarray(start, end));
      start = end;
    }
  }

  #withFile<T>(part: number, use: (file: FileHandle) => Promise<T>): Promise<T | undefined> {
    const path = partPath(this.#folder, this.#attempt, part);
    return readLogFolder(this.#folder, async () => {
      const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK).catch(ifAbsent);
      return file && use(file).finally(() => file.close());
    });
  }
}

const bytesIn = (lines: Buffer[]): number => lines.reduce((sum, line) => sum + line.length, 0);

/** The records of a file from last to first, each with the position after it. */
async function* backwards(files: LogFiles, part: number): AsyncGenerator<{ endsLine: boolean; after: Position }> {
  for (let end = await files.size(part); end > 0;) {
    const start = Math.max(0, end - BLOCK_BYTES);
    const lines = (await files.lines({ part, offset: start }, end - start)) ?? [];
    const whole = start === 0 ? lines : lines.slice(1);
    if (whole.length === 0) return;
    end = start + bytesIn(lines);
    for (const line of whole.reverse()) {
      yield { endsLine: parseRecord(line).endsLine, after: { part, offset: end } };
      end -= line.length;
    }
  }
}

/** Where the last `count` lines begin, if there are more than that. An unfinished last line counts as one. */
async function findTail(files: LogFiles, parts: number[], count: number): Promise<Position | undefined> {
  let lines = 0;
  for (const part of parts.toReversed()) {
    for await (const { endsLine, after } of backwards(files, part)) {
      if ((endsLine || lines === 0) && lines++ === count) return after;
    }
  }
  return undefined;
}

/** Turns records into what the user asked for. A line has the time of its first record. */
function formatter({ timestamps, sinceTime }: LogOptions): (record: LogRecord) => Buffer[] {
  const since = sinceTime === undefined ? '' : logTime(sinceTime);
  let atLineStart = true;
  return ({ time, endsLine, text }) => {
    if (time < since) return [];
    const output = timestamps && atLineStart ? [Buffer.from(`${time} `), text] : [text];
    atLineStart = endsLine;
    return output;
  };
}

/** Gives the records from `at` to the present end, and moves `at` there. A file is complete once a later one exists. */
async function* readOn(files: LogFiles, at: Position): AsyncGenerator<LogRecord[]> {
  for (let parts = await files.parts(); ;) {
    const lines = await files.lines(at);
    if (lines?.length) {
      at.offset += bytesIn(lines);
      yield lines.map(parseRecord);
      continue;
    }
    if (lines === undefined) parts = await files.parts();
    const next = parts.find((part) => part > at.part);
    if (next === undefined) return;
    if (lines === undefined || next > at.part + 1)
      yield [{ time: logTime(new Date().toISOString()), endsLine: true, text: GAP }];
    Object.assign(at, { part: next, offset: 0 });
  }
}

async function* read(
  files: LogFiles,
  at: Position,
  options: LogOptions,
  isRunning: () => Promise<boolean>,
  left: AbortSignal,
): AsyncGenerator<Buffer> {
  const format = formatter(options);
  for (let waitMs = FOLLOW_MS.first; !left.aborted; waitMs = Math.min(waitMs * 2, FOLLOW_MS.longest)) {
    // Asked first, so that the last read comes after the last write.
    const more = options.follow && (await isRunning());
    for await (const records of readOn(files, at)) {
      waitMs = FOLLOW_MS.first;
      const output = Buffer.concat(records.flatMap(format));
      if (output.length > 0) yield output;
    }
    if (!more) return;
    await pause(waitMs, left);
  }
}

/** Streams one run's log from its folder, a block at a time. */
export async function openLog(
  folder: string,
  options: LogOptions,
  isRunning: () => Promise<boolean>,
): Promise<Readable> {
  const files = new LogFiles(folder, options.attempt);
  const parts = await files.parts();
  if (parts[0] === undefined)
    throw new ProviderError('NotFound', `there is no log of run ${options.attempt} of this container`);
  const tail = options.tailLines === undefined ? undefined : await findTail(files, parts, options.tailLines);
  const left = new AbortController();
  const chunks = read(files, tail ?? { part: parts[0], offset: 0 }, options, isRunning, left.signal);
  return new Readable({
    read() {
      chunks.next().then(
        (next) => this.push(next.done ? null : next.value),
        (error: Error) => this.destroy(error),
      );
    },
    destroy(error, done) {
      left.abort();
      done(error);
    },
  });
}
