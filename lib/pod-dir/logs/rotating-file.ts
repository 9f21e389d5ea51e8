import { constants } from 'node:fs';
import { type FileHandle, open, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { makeFolder } from '../files.js';
import { KEPT_RUNS, listParts, partPath } from './format.js';

const KEPT_PARTS = 5;

/** The files of one run's log. Call it one step at a time; a step that fails can be repeated. */
export class RotatingFile {
  readonly #folder: string;
  readonly #attempt: number;
  readonly #rotateBytes: number;
  #file: FileHandle | undefined;
  #part = 0;
  #size = 0;
  #isTorn = false;

  constructor(folder: string, attempt: number, rotateBytes: number) {
    this.#folder = folder;
    this.#attempt = attempt;
    this.#rotateBytes = rotateBytes;
  }

  /** The size of the newest file. */
  get size(): number {
    return this.#size;
  }

  /** Makes the empty log, and removes that of an old run. */
  async create(): Promise<void> {
    await makeFolder(dirname(this.#folder));
    await makeFolder(this.#folder);
    const old = this.#attempt - KEPT_RUNS;
    for (const part of old < 0 ? [] : await listParts(this.#folder, old)) {
      await rm(partPath(this.#folder, old, part), { force: true });
    }
    await this.#open();
  }

  async append(records: Buffer): Promise<void> {
    if (this.#size >= this.#rotateBytes) await this.#rotate();
    try {
      const file = await this.#open();
      // Half a record would spoil the next.
      if (this.#isTorn && (await file.stat()).size > this.#size) await file.truncate(this.#size);
      await file.appendFile(records);
      this.#size += records.length;
      this.#isTorn = false;
    } catch (error) {
      this.#isTorn = true;
      // A stale handle stays stale, so the next try opens the file by its path.
      await this.close().catch(() => undefined);
      throw error;
    }
  }

  /** Has what was appended on the disk, where other hosts see it. It may run beside the other steps. */
  async sync(): Promise<void> {
    const file = await open(this.#path(this.#part), constants.O_RDONLY | constants.O_NONBLOCK);
    await file.datasync().finally(() => file.close());
  }

  async close(): Promise<void> {
    const file = this.#file;
    this.#file = undefined;
    await file?.close();
  }

  #path(part: number): string {
    return partPath(this.#folder, this.#attempt, part);
  }

  async #open(): Promise<FileHandle> {
    this.#file ??= await open(this.#path(this.#part), 'a', 0o600);
    return this.#file;
  }

  async #rotate(): Promise<void> {
    await this.close();
    await rm(this.#path(this.#part + 1 - KEPT_PARTS), { force: true });
    this.#part += 1;
    this.#size = 0;
  }
}
