import { lstat, open } from 'node:fs/promises';
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import { errnoOf } from '../../pod-dir/files.js';
import { filesIn } from '../../pod-dir/list-files.js';
import { digestOfFile } from './digest.js';
import { inspect } from './inspect.js';

/** What an image was like when it entered the cache. Entries made by 0.1.0 have only `bytes`. */
export const measuresSchema = z.object({
  bytes: z.number(),
  /** Of a folder: all in it but folders, whose own sizes depend on the file system. */
  content: z.object({ files: z.number(), bytes: z.number() }).optional(),
  /** Of a file. */
  seal: z.object({ digest: z.string(), modifiedMs: z.number() }).optional(),
});
export type Measures = z.infer<typeof measuresSchema>;

/** A folder that takes longer than this to walk is not walked for each pod. */
const QUICK_WALK_MS = 5000;
const TRUSTED_MS = 600_000;

async function contentOf(folder: string): Promise<{ files: number; bytes: number }> {
  const total = { files: 0, bytes: 0 };
  for await (const path of filesIn(folder)) {
    total.bytes += (await lstat(path)).size;
    total.files += 1;
  }
  return total;
}

/** Measures a new image. A file is also synced, so that a crash cannot leave it at full size with holes. */
export async function measure(image: string): Promise<Measures> {
  if ((await lstat(image)).isDirectory()) {
    const content = await contentOf(image);
    return { bytes: content.bytes, content };
  }
  const file = await open(image);
  await file.sync().finally(() => file.close());
  const { size, mtimeMs } = await lstat(image);
  return { bytes: size, seal: { digest: await digestOfFile(image), modifiedMs: mtimeMs } };
}

/** Tells whether a cached image is still as it was made. Scratch file systems purge single files, without notice. */
export class IntegrityCheck {
  /** The files, each with its time of change, whose digest was found right. */
  readonly #hashed = new LRUCache<string, true>({ max: 1000 });
  readonly #walked = new LRUCache<string, true>({ max: 1000, ttl: TRUSTED_MS });

  /** Throws where the file system gives no answer either way. */
  async isWhole(image: string, measures: Measures): Promise<boolean> {
    try {
      const info = await lstat(image);
      if (info.isDirectory()) return await this.#isWholeFolder(image, measures);
      return info.size === measures.bytes && (await this.#isWholeFile(image, info.mtimeMs, measures));
    } catch (error) {
      if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ENOTDIR') return false;
      throw error;
    }
  }

  async #isWholeFile(image: string, modifiedMs: number, { seal }: Measures): Promise<boolean> {
    if (!seal) {
      return inspect(image).then(
        () => true,
        (error: unknown) => (errnoOf(error) ? Promise.reject(error as Error) : false),
      );
    }
    const state = `${image} ${modifiedMs}`;
    if (modifiedMs === seal.modifiedMs || this.#hashed.has(state)) return true;
    if ((await digestOfFile(image)) !== seal.digest) return false;
    this.#hashed.set(state, true);
    return true;
  }

  async #isWholeFolder(image: string, { content = { files: 1, bytes: 1 } }: Measures): Promise<boolean> {
    if (this.#walked.has(image)) return true;
    const begunAt = performance.now();
    const found = await contentOf(image);
    if (found.files < content.files || found.bytes < content.bytes) return false;
    if (performance.now() - begunAt > QUICK_WALK_MS) this.#walked.set(image, true);
    return true;
  }
}
