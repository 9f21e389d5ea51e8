import { EventEmitter, once } from 'node:events';
import pLimit from 'p-limit';
import { messageOf } from '../../common/logger.js';
import { retry } from '../../common/retry.js';
import { withDeadline } from '../../common/time.js';
import { LineCutter } from './line-cutter.js';
import { OutputBuffer } from './output-buffer.js';
import { RotatingFile } from './rotating-file.js';

/** While the disk keeps up, a container waits for it once this much is buffered, and nothing is lost. */
const HIGH_WATER_BYTES = 128 * 1024;
/** A container waits no longer for one step of the disk. From then on the buffer takes its output. */
const STALL_MS = 2000;
/** The end of a run is reported without the end of its log, if one step of the disk takes longer than this. */
const END_STALL_MS = 5000;
const BLOCK_BYTES = 256 * 1024;
const SYNC_MS = 1000;

/** Logs that hang take at most so many of Node's threads. */
export const LOG_THREADS = 6;
const onLogThread = pLimit(LOG_THREADS);

/** Where and how one run's log is kept. */
export interface LogWriterOptions {
  folder: string;
  attempt: number;
  rotateBytes: number;
  /** How much output is kept while the disk takes none. */
  bufferBytes: number;
  /** Hears, in a sentence, that the log is behind or incomplete. */
  onTrouble(message: string): void;
}

/** Writes the log of one run of a container through a bounded buffer, so that the disk never holds the container up. */
export class LogWriter {
  readonly #options: LogWriterOptions;
  readonly #file: RotatingFile;
  readonly #buffer: OutputBuffer;
  readonly #cutters: LineCutter[] = [];
  readonly #progress = new EventEmitter().setMaxListeners(0);
  readonly #abandoned = new AbortController();
  /** Settles when the steps so far are done. It never rejects. */
  #steps: Promise<void> = Promise.resolve();
  #waitingSteps = 0;
  #stepStartMs = 0;
  #block: Buffer | undefined;
  #isDraining = false;
  #isDropping = false;
  #isSynced = true;
  #syncTimer: NodeJS.Timeout | undefined;

  constructor(options: LogWriterOptions) {
    this.#options = options;
    this.#file = new RotatingFile(options.folder, options.attempt, options.rotateBytes);
    this.#buffer = new OutputBuffer(Math.max(options.bufferBytes, 2 * HIGH_WATER_BYTES));
  }

  /** The size of the log's newest file. */
  get size(): number {
    return this.#file.size;
  }

  /** Makes the empty log. Like `close`, it does not wait for a disk that stalls. */
  async open(): Promise<void> {
    this.#enqueue(() => this.#untilDone(() => this.#file.create()));
    await this.#waitUntil(() => this.#waitingSteps === 0, STALL_MS);
  }

  /** A way in for one stream, whose lines stay whole among those of others. It resolves when more may be given. */
  stream(): (chunk: Buffer) => Promise<unknown> {
    const cutter = new LineCutter((text) => this.#add(text));
    this.#cutters.push(cutter);
    return (chunk) => {
      cutter.write(chunk);
      return this.#waitUntil(() => this.#buffer.bytes < HIGH_WATER_BYTES, STALL_MS);
    };
  }

  /** Tells whether the whole log is written. If not, the writing goes on. */
  async close(): Promise<boolean> {
    for (const cutter of this.#cutters) cutter.end();
    this.#enqueue(async () => {
      this.#block = undefined;
      await onLogThread(() => this.#file.close()).catch((error: unknown) => this.#tellFailure(error));
    });
    const isWhole = await this.#waitUntil(() => this.#waitingSteps === 0, END_STALL_MS);
    if (!isWhole) this.#options.onTrouble('The end of the log is not written yet, because the disk does not take it');
    return isWhole;
  }

  /** Resolves once all that was given so far is on the disk, however long that takes. */
  async synced(): Promise<void> {
    await this.#steps;
    clearTimeout(this.#syncTimer);
    await this.#sync();
  }

  /** Gives up what is not written yet. */
  abandon(): void {
    this.#abandoned.abort();
    this.#buffer.clear();
  }

  #add(text: Buffer): void {
    if (this.#buffer.add(text) && !this.#isDropping) {
      this.#isDropping = true;
      this.#options.onTrouble('Output is being lost, because the log cannot be written and its buffer is full');
    }
    if (this.#isDraining) return;
    this.#isDraining = true;
    this.#enqueue(() => this.#drain());
  }

  async #drain(): Promise<void> {
    this.#block ??= Buffer.allocUnsafe(BLOCK_BYTES);
    while (this.#buffer.bytes > 0) {
      const records = this.#buffer.take(this.#block);
      await this.#untilDone(() => this.#file.append(records));
      this.#isSynced = false;
      this.#syncSoon();
      this.#progress.emit('step');
    }
    this.#isDraining = false;
    this.#isDropping = false;
  }

  #enqueue(step: () => Promise<void>): void {
    if (this.#waitingSteps === 0) this.#stepStartMs = performance.now();
    this.#waitingSteps += 1;
    this.#steps = this.#steps.then(step).then(() => {
      this.#waitingSteps -= 1;
      this.#progress.emit('step');
    });
  }

  /** Repeats a step until the disk takes it, or the log is abandoned. */
  async #untilDone(step: () => Promise<void>): Promise<void> {
    const onFailure = (error: unknown, failures: number): void => {
      if (failures === 1) this.#tellFailure(error);
    };
    const options = { firstMs: 200, maxMs: 1000, signal: this.#abandoned.signal, onFailure };
    await retry(() => onLogThread(step), options).catch(() => undefined);
    this.#stepStartMs = performance.now();
  }

  /** Waits for a condition for as long as no step of the disk takes `stallMs`, and tells whether it was met. */
  async #waitUntil(isMet: () => boolean, stallMs: number): Promise<boolean> {
    while (!isMet()) {
      const leftMs = this.#stepStartMs + stallMs - performance.now();
      if (leftMs <= 0) return false;
      const step = withDeadline(leftMs, undefined, (signal) => once(this.#progress, 'step', { signal }));
      await step.catch(() => undefined);
    }
    return true;
  }

  #syncSoon(): void {
    this.#syncTimer ??= setTimeout(() => {
      void this.#sync().then(() => {
        this.#syncTimer = undefined;
        if (!this.#isSynced) this.#syncSoon();
      });
    }, SYNC_MS).unref();
  }

  /** What keeps a file from being synced also shows when it is next written or closed. */
  async #sync(): Promise<void> {
    if (this.#isSynced) return;
    this.#isSynced = true;
    await onLogThread(() => this.#file.sync()).catch(() => undefined);
  }

  #tellFailure(error: unknown): void {
    this.#options.onTrouble(`The log cannot be written at present: ${messageOf(error)}`);
  }
}
