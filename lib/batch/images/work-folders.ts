import { randomUUID } from 'node:crypto';
import { mkdir, readdir, rename, stat, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent } from '../../pod-dir/files.js';
import { removeTree } from '../../pod-dir/remove-tree.js';
import { UnusableImageError } from './limits.js';

/** Longer than any pull: an older work folder was left by a process that died. */
const ABANDONED_MS = 24 * 3600_000;
const KEPT_PREFIX = 'blobs-';
/** Of how many failed pulls the downloads are kept. */
const MOST_KEPT = 8;

/** Where one pull works. */
export interface PullFolders {
  /** Holds nothing but `blobs`. */
  folder: string;
  /** With what the last try for the same image had downloaded. */
  blobs: string;
}

/** The cache's `work` folder. Downloads pass from one try to the next by renames, so only one process ever has them. */
export class WorkFolders {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root;
  }

  unusedPath(): string {
    return join(this.#root, randomUUID());
  }

  /** `name` stands for the image. */
  async use(name: string, work: (folders: PullFolders) => Promise<void>): Promise<void> {
    const folder = this.unusedPath();
    const blobs = join(folder, 'blobs');
    const kept = join(this.#root, KEPT_PREFIX + name);
    await mkdir(blobs, { recursive: true });
    try {
      await rename(kept, blobs).catch(ifAbsent);
      await this.#tidy();
      await work({ folder, blobs });
    } catch (error) {
      // Losing them costs only time, and the pull's own error is the one to show.
      if (!(error instanceof UnusableImageError)) await this.#keep(blobs, kept).catch(() => undefined);
      throw error;
    } finally {
      await removeTree(folder);
    }
  }

  async #keep(blobs: string, kept: string): Promise<void> {
    if ((await readdir(blobs)).length === 0) return;
    await utimes(blobs, new Date(), new Date());
    await rename(blobs, kept);
  }

  async #tidy(): Promise<void> {
    const found: { path: string; isKept: boolean; ageMs: number }[] = [];
    for (const name of await readdir(this.#root)) {
      const path = join(this.#root, name);
      const info = await stat(path).catch(ifAbsent);
      if (info) found.push({ path, isKept: name.startsWith(KEPT_PREFIX), ageMs: Date.now() - info.mtimeMs });
    }
    const kept = found.filter(({ isKept }) => isKept).sort((a, b) => a.ageMs - b.ageMs);
    const doomed = [...kept.slice(MOST_KEPT), ...found.filter(({ ageMs }) => ageMs > ABANDONED_MS)];
    // What cannot be removed is no reason to fail another image's pull.
    for (const { path } of doomed) await removeTree(path).catch(() => undefined);
  }
}
