import { readdir, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent, makeFolder } from '../../pod-dir/files.js';
import { fileName } from '../../pod-dir/format.js';

/** Far longer than any call that was in flight when its pod was deleted. */
const KEPT_MS = 3600_000;
const PRUNED_EVERY_MS = KEPT_MS / 4;

/** Remembers deleted pods for an hour, for all executors, so that a late `createPod` cannot bring one back. */
export class Tombstones {
  readonly #folder: string;
  /** Those that could not be written, as on a full disk. */
  readonly #unwritten = new Map<string, number>();
  #prunedAt = 0;

  constructor(folder: string) {
    this.#folder = folder;
  }

  async add(uid: string): Promise<void> {
    const file = join(this.#folder, fileName(uid));
    await makeFolder(this.#folder)
      .then(() => writeFile(file, ''))
      .catch(() => this.#unwritten.set(uid, Date.now()));
  }

  async has(uid: string): Promise<boolean> {
    return this.#unwritten.has(uid) || (await stat(join(this.#folder, fileName(uid))).catch(ifAbsent)) !== undefined;
  }

  async any(): Promise<boolean> {
    return (await this.#names()).length > 0;
  }

  /** Cheap to call often. */
  async prune(): Promise<void> {
    const now = Date.now();
    if (now - this.#prunedAt < PRUNED_EVERY_MS) return;
    this.#prunedAt = now;
    for (const [uid, time] of this.#unwritten) if (now - time > KEPT_MS) this.#unwritten.delete(uid);
    for (const file of (await this.#names()).map((name) => join(this.#folder, name))) {
      const info = await stat(file).catch(ifAbsent);
      if (info && now - info.mtimeMs > KEPT_MS) await rm(file, { force: true });
    }
  }

  async #names(): Promise<string[]> {
    return (await readdir(this.#folder).catch(ifAbsent)) ?? [];
  }
}
