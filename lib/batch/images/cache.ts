import { randomUUID } from 'node:crypto';
import { lstat, mkdir, readdir, readFile, rename, rm, rmdir, stat, symlink, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf } from '../../pod-dir/files.js';
import { mebibytes } from './download.js';
import type { ImageConfig } from './inspect.js';
import { sha256 } from './registry.js';

/** The content of an entry's `image.json`. */
export interface CachedImage {
  /** `registry/repository@digest`. */
  id: string;
  bytes: number;
  config: ImageConfig;
}

const VERSION = 1;
/** Longer than any pull: an older work folder was left by a process that died. */
const ABANDONED_MS = 24 * 3600_000;
const TIDY_EVERY_MS = 3600_000;

/** For a step that another process on the same cache may have overtaken. */
const unless =
  (...codes: string[]) =>
  (error: unknown): undefined => {
    if (!codes.includes(errnoOf(error) ?? '')) throw error;
  };

async function sizeOf(path: string): Promise<number> {
  const info = await lstat(path);
  let bytes = info.size;
  if (info.isDirectory()) for (const name of await readdir(path)) bytes += await sizeOf(join(path, name));
  return bytes;
}

async function dropDeadLinks(folder: string): Promise<void> {
  for (const link of ((await readdir(folder).catch(unless('ENOENT'))) ?? []).map((name) => join(folder, name))) {
    if (!(await stat(link).catch(unless('ENOENT')))) await rm(link, { force: true });
  }
}

/**
 * Converted images on the shared file system. Several processes may use one cache at once, without locks: an entry appears by one rename,
 * and its eviction begins by removing its `holders` folder, which fails while a pod has a link in it.
 */
export class ImageCache {
  readonly #root: string;
  readonly #maxBytes: number;
  /** By entry: when the links of ended pods were last removed. */
  readonly #tidiedAt = new Map<string, number>();

  constructor(root: string, maxBytes: number) {
    this.#root = root;
    this.#maxBytes = maxBytes;
  }

  /** Creates the cache, or checks that this release can read it. */
  async open(): Promise<void> {
    const file = join(this.#root, 'format.json');
    const text = await readFile(file, 'utf8').catch(unless('ENOENT'));
    const { version } = text === undefined ? { version: VERSION } : (JSON.parse(text) as { version: unknown });
    if (version !== VERSION) {
      throw new Error(
        `the image cache ${this.#root} has format ${String(version)}, and this release reads format ${VERSION}: upgrade podferry`,
      );
    }
    for (const folder of ['entries', 'grants', 'work'])
      await mkdir(join(this.#root, folder), { recursive: true, mode: 0o700 });
    if (text === undefined) await this.#write(file, JSON.stringify({ version }));
  }

  /** The digest that a registry last gave for `request`, which spells out a reference and the login that was used. */
  granted(request: string): Promise<string | undefined> {
    return readFile(join(this.#root, 'grants', sha256(request)), 'utf8').catch(unless('ENOENT'));
  }

  async grant(request: string, digest: string): Promise<void> {
    if ((await this.granted(request)) !== digest)
      await this.#write(join(this.#root, 'grants', sha256(request)), digest);
  }

  async has(key: string): Promise<boolean> {
    return (await stat(join(this.#entry(key), 'holders')).catch(unless('ENOENT'))) !== undefined;
  }

  /** Gives the entry, if there is one, and keeps it from eviction for as long as the file `holder` exists. */
  async hold(key: string, holder: string): Promise<(CachedImage & { path: string }) | undefined> {
    const entry = this.#entry(key);
    try {
      await symlink(holder, join(entry, 'holders', sha256(holder))).catch(unless('EEXIST'));
    } catch (error) {
      return unless('ENOENT')(error);
    }
    if (Date.now() - (this.#tidiedAt.get(entry) ?? 0) > TIDY_EVERY_MS) {
      this.#tidiedAt.set(entry, Date.now());
      await dropDeadLinks(join(entry, 'holders'));
    }
    await utimes(join(entry, 'image.json'), new Date(), new Date());
    return { ...(await this.#describe(entry)), path: join(entry, 'image') };
  }

  /** Adds an entry. `build` makes `image` in the empty folder that it is given. */
  async add(key: string, id: string, build: (folder: string) => Promise<ImageConfig>): Promise<void> {
    const work = join(this.#root, 'work', randomUUID());
    const entry = join(work, 'entry');
    await mkdir(join(entry, 'holders'), { recursive: true });
    try {
      const config = await build(work);
      const bytes = await sizeOf(join(work, 'image'));
      if (bytes > this.#maxBytes)
        throw new Error(
          `the image has ${mebibytes(bytes)}, more than the image cache's limit of ${mebibytes(this.#maxBytes)}`,
        );
      await rename(join(work, 'image'), join(entry, 'image'));
      await writeFile(join(entry, 'image.json'), JSON.stringify({ id, bytes, config } satisfies CachedImage));
      await this.#makeRoom(bytes);
      await rename(entry, this.#entry(key)).catch(unless('ENOTEMPTY', 'EEXIST'));
      // Mends an entry whose eviction was cut short.
      await mkdir(join(this.#entry(key), 'holders')).catch(unless('EEXIST'));
    } finally {
      await rm(work, { recursive: true, force: true, maxRetries: 3 });
    }
  }

  /** Evicts the images unused for longest. Those that pods hold stay, even past the limit. */
  async #makeRoom(bytes: number): Promise<void> {
    await this.#removeAbandonedWork();
    const found = await Promise.all(
      (await readdir(join(this.#root, 'entries'))).map(async (name) => {
        const path = join(this.#root, 'entries', name);
        const [image, info] =
          (await Promise.all([this.#describe(path), stat(join(path, 'image.json'))]).catch(
            unless('ENOENT', 'ENOTDIR'),
          )) ?? [];
        return image && info ? [{ path, bytes: image.bytes, usedAt: info.mtimeMs }] : [];
      }),
    );
    const entries = found.flat().sort((a, b) => a.usedAt - b.usedAt);
    let excess = entries.reduce((sum, entry) => sum + entry.bytes, bytes) - this.#maxBytes;
    for (const entry of entries) if (excess > 0 && (await this.#evict(entry.path))) excess -= entry.bytes;
  }

  async #evict(entry: string): Promise<boolean> {
    const holders = join(entry, 'holders');
    await dropDeadLinks(holders);
    if (
      await rmdir(holders).then(
        () => false,
        (error) => errnoOf(error) !== 'ENOENT',
      )
    )
      return false;
    this.#tidiedAt.delete(entry);
    const doomed = join(this.#root, 'work', randomUUID());
    await rename(entry, doomed).catch(unless('ENOENT'));
    await rm(doomed, { recursive: true, force: true });
    return true;
  }

  async #removeAbandonedWork(): Promise<void> {
    for (const name of await readdir(join(this.#root, 'work'))) {
      const path = join(this.#root, 'work', name);
      const info = await stat(path).catch(unless('ENOENT'));
      if (info && Date.now() - info.mtimeMs > ABANDONED_MS) await rm(path, { recursive: true, force: true });
    }
  }

  #entry(key: string): string {
    return join(this.#root, 'entries', sha256(key));
  }

  async #describe(entry: string): Promise<CachedImage> {
    return JSON.parse(await readFile(join(entry, 'image.json'), 'utf8')) as CachedImage;
  }

  async #write(file: string, text: string): Promise<void> {
    const draft = join(this.#root, 'work', randomUUID());
    await writeFile(draft, text, { mode: 0o600 });
    await rename(draft, file);
  }
}
