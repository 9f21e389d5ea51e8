import { type FileHandle, mkdir, open, rm } from 'node:fs/promises';
import { listParts, partPath } from './format.js';

const RECORD_BYTES = 16 * 1024;
const KEPT_PARTS = 5;
const KEPT_RUNS = 3;
/** How long the start of a line waits for its end. */
const PARTIAL_MS = 500;

/** Cuts one output stream into records. Text is handled as latin1, which keeps every byte. */
class LineCutter {
  readonly #append: (records: string) => Promise<void>;
  #rest = '';
  #timer: NodeJS.Timeout | undefined;

  constructor(append: (records: string) => Promise<void>) {
    this.#append = append;
  }

  write(chunk: Buffer): Promise<void> {
    const time = now();
    const lines = (this.#rest + chunk.toString('latin1')).split('\n');
    this.#rest = lines.pop() ?? '';
    const written = this.#append(lines.map((line) => records(time, line, 'F')).join(''));
    if (lines.length > 0) this.#cancelTimer();
    if (this.#rest.length >= RECORD_BYTES) return this.flush();
    if (this.#rest !== '') this.#timer ??= setTimeout(() => void this.flush(), PARTIAL_MS);
    return written;
  }

  flush(): Promise<void> {
    const rest = this.#rest;
    this.#rest = '';
    this.#cancelTimer();
    return this.#append(rest === '' ? '' : records(now(), rest, 'P'));
  }

  #cancelTimer(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}

const now = (): string => `${new Date().toISOString().slice(0, -1)}000000Z`;

function records(time: string, text: string, lastTag: 'F' | 'P'): string {
  if (text.length <= RECORD_BYTES) return `${time} ${lastTag} ${text}\n`;
  return `${time} P ${text.slice(0, RECORD_BYTES)}\n${records(time, text.slice(RECORD_BYTES), lastTag)}`;
}

/** Writes the log of one run of a container. Output that cannot be written is dropped and reported: it never ends the container. */
export class LogWriter {
  readonly #folder: string;
  readonly #attempt: number;
  readonly #rotateBytes: number;
  readonly #onFailure: (error: unknown) => void;
  readonly #cutters: LineCutter[] = [];
  #file: FileHandle | undefined;
  #part = 0;
  #size = 0;
  #failing = false;
  #queue: Promise<void> = Promise.resolve();

  constructor(folder: string, attempt: number, rotateBytes: number, onFailure: (error: unknown) => void) {
    this.#folder = folder;
    this.#attempt = attempt;
    this.#rotateBytes = rotateBytes;
    this.#onFailure = onFailure;
  }

  /** Makes the empty log, and removes that of an old run. */
  open(): Promise<void> {
    return this.#enqueue(async () => {
      const old = this.#attempt - KEPT_RUNS;
      for (const part of old < 0 ? [] : await listParts(this.#folder, old))
        await rm(partPath(this.#folder, old, part), { force: true });
      await this.#currentFile();
    });
  }

  /** A way in for one stream, whose lines stay whole among those of others. It resolves when more may be given. */
  stream(): (chunk: Buffer) => Promise<void> {
    const cutter = new LineCutter((text) =>
      text === '' ? this.#queue : this.#enqueue(() => this.#append(Buffer.from(text, 'latin1'))),
    );
    this.#cutters.push(cutter);
    return (chunk) => cutter.write(chunk);
  }

  async close(): Promise<void> {
    await Promise.all(this.#cutters.map((cutter) => cutter.flush()));
    await this.#enqueue(async () => this.#file?.close());
  }

  #enqueue(step: () => Promise<void>): Promise<void> {
    this.#queue = this.#queue.then(step).then(
      () => void (this.#failing = false),
      (error: unknown) => {
        if (!this.#failing) this.#onFailure(error);
        this.#failing = true;
      },
    );
    return this.#queue;
  }

  async #currentFile(): Promise<FileHandle> {
    if (this.#file) return this.#file;
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    this.#file = await open(partPath(this.#folder, this.#attempt, this.#part), 'a', 0o600);
    return this.#file;
  }

  async #append(data: Buffer): Promise<void> {
    if (this.#size >= this.#rotateBytes) await this.#rotate();
    const file = await this.#currentFile();
    try {
      await file.appendFile(data);
      this.#size += data.length;
    } catch (error) {
      // Half a record would spoil the next, so that goes to a new file if this one cannot be cut back.
      await file.truncate(this.#size).catch(() => (this.#size = this.#rotateBytes));
      throw error;
    }
  }

  async #rotate(): Promise<void> {
    const full = this.#file;
    this.#file = undefined;
    this.#size = 0;
    this.#part += 1;
    await full?.close();
    await rm(partPath(this.#folder, this.#attempt, this.#part - KEPT_PARTS), { force: true });
  }
}
