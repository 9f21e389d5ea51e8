import { randomUUID } from 'node:crypto';
import { mkdir, readdir, readFile, rename, rmdir, stat, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { errnoOf, writeAtomically } from '../../pod-dir/files.js';
import { removeTree } from '../../pod-dir/remove-tree.js';
import { DIGEST, sha256 } from './digest.js';
import { addHolder, countHolders } from './holders.js';
import { imageConfigSchema } from './image-config.js';
import { inspect } from './inspect.js';
import { IntegrityCheck, measure, measuresSchema } from './integrity.js';
import { checkFitsCache } from './limits.js';
import { platformSchema } from './manifest.js';
import { jsonOf } from './replies.js';
import { SharedWork } from './shared-work.js';
import { type PullFolders, WorkFolders } from './work-folders.js';

const VERSION = 1;
const IMAGE = 'image';
const RECORD = 'image.json';
const HOLDERS = 'holders';

const formatSchema = z.object({ version: z.number() });
const recordSchema = measuresSchema.extend({
  /** `registry/repository@digest`. */
  id: z.string(),
  config: imageConfigSchema,
  platform: platformSchema.optional(),
});

/** The content of an entry's `image.json`. */
type ImageRecord = z.infer<typeof recordSchema>;
export type CachedImage = ImageRecord & { path: string };
/** What a pull knows of the image that it made. */
export type BuiltImage = Pick<ImageRecord, 'id' | 'config' | 'platform'>;

/** For a step that another process on the same cache, or a purge, may have overtaken. */
const unless =
  (...codes: string[]) =>
  (error: unknown): undefined => {
    if (!codes.includes(errnoOf(error) ?? '')) throw error;
  };

/** A damaged file is as good as none, since all of the cache can be fetched again. */
async function readParsed<T>(file: string, schema: z.ZodType<T>): Promise<T | undefined> {
  const bytes = await readFile(file).catch(unless('ENOENT', 'ENOTDIR'));
  return bytes && schema.safeParse(jsonOf(bytes)).data;
}

/**
 * Converted images on the shared file system. Several processes may use one cache at once, without locks:
 * an entry appears by one rename, and its eviction begins by removing its `holders` folder,
 * which fails while a pod has a link in it.
 */
export class ImageCache {
  readonly #root: string;
  readonly #maxBytes: number;
  readonly #work: WorkFolders;
  readonly #integrity = new IntegrityCheck();
  readonly #checks = new SharedWork<ImageRecord | undefined>();
  #hasLooked = false;
  /** The first two as of this process's last look, which is at its first use and after each pull. */
  readonly counts = { cachedImages: 0, cachedBytes: 0, damagedImages: 0 };

  constructor(root: string, maxBytes: number) {
    this.#root = root;
    this.#maxBytes = maxBytes;
    this.#work = new WorkFolders(join(root, 'work'));
  }

  /** Creates the cache, or checks that this release can read it. */
  async open(): Promise<void> {
    const file = join(this.#root, 'format.json');
    const format = await readParsed(file, formatSchema);
    if (format && format.version !== VERSION) {
      const cause = `has format ${format.version}, and this release reads format ${VERSION}`;
      throw new Error(`the image cache ${this.#root} ${cause}: upgrade podferry`);
    }
    for (const folder of ['entries', 'grants', 'work']) {
      await mkdir(join(this.#root, folder), { recursive: true, mode: 0o700 });
    }
    if (!format) await writeAtomically(file, JSON.stringify({ version: VERSION }));
    if (!this.#hasLooked) await this.#list();
  }

  /** The digest that a registry last gave for `request`, which spells out a reference and the credential used. */
  async granted(request: string): Promise<string | undefined> {
    const text = await readFile(this.#grant(request), 'utf8').catch(unless('ENOENT'));
    return text && DIGEST.test(text) ? text : undefined;
  }

  async grant(request: string, digest: string): Promise<void> {
    if ((await this.granted(request)) !== digest) await writeAtomically(this.#grant(request), digest);
  }

  async has(key: string): Promise<boolean> {
    const entry = this.#entry(key);
    const holders = await stat(join(entry, HOLDERS)).catch(unless('ENOENT', 'ENOTDIR'));
    return holders !== undefined && (await this.#recordIfWhole(entry)) !== undefined;
  }

  /** Gives the image if it is there and whole, and keeps it from eviction for as long as the file `holder` exists. */
  async hold(key: string, holder: string, signal: AbortSignal): Promise<CachedImage | undefined> {
    const entry = this.#entry(key);
    if (!(await addHolder(join(entry, HOLDERS), holder))) return undefined;
    const record = await this.#checks.join(entry, () => this.#recordIfWhole(entry), signal);
    if (!record) return undefined;
    await utimes(join(entry, RECORD), new Date(), new Date());
    const path = join(entry, IMAGE);
    if (record.seal ?? record.content) return { ...record, path };
    // 0.1.0 recorded neither of these, but a SIF file that it made has them.
    const { volumes, stopSignal } = await inspect(path);
    return { ...record, config: { volumes, stopSignal, ...record.config }, path };
  }

  /** Adds an entry, or mends it. `build` makes `image` in the folder that it is given. */
  add(key: string, build: (folders: PullFolders) => Promise<BuiltImage>): Promise<void> {
    return this.#work.use(sha256(key), async (folders) => {
      const built = await build(folders);
      const image = join(folders.folder, IMAGE);
      const measures = await measure(image);
      checkFitsCache(measures.bytes, this.#maxBytes);
      const draft = join(folders.folder, 'entry');
      await mkdir(join(draft, HOLDERS), { recursive: true });
      await rename(image, join(draft, IMAGE));
      await writeAtomically(join(draft, RECORD), JSON.stringify({ ...built, ...measures } satisfies ImageRecord));
      const entry = this.#entry(key);
      await this.#makeRoom(measures.bytes, entry);
      await rename(draft, entry).catch(async (error: unknown) => {
        unless('ENOTEMPTY', 'EEXIST')(error);
        await this.#mend(entry, draft);
      });
      await this.#list();
    });
  }

  /** In place, so that queued jobs find the new image at the path they know, and their holds stay. */
  async #mend(entry: string, draft: string): Promise<void> {
    // A purge takes empty folders too, and an eviction may have been cut short.
    await mkdir(join(entry, HOLDERS)).catch(unless('EEXIST'));
    if (await this.#recordIfWhole(entry)) return;
    this.counts.damagedImages += 1;
    // Running containers may still read what is left of the old image, so it goes when the entry does.
    await rename(join(entry, IMAGE), join(entry, `damaged-${randomUUID()}`)).catch(unless('ENOENT'));
    await rename(join(draft, RECORD), join(entry, RECORD));
    await rename(join(draft, IMAGE), join(entry, IMAGE));
  }

  async #recordIfWhole(entry: string): Promise<ImageRecord | undefined> {
    const record = await readParsed(join(entry, RECORD), recordSchema);
    return record && (await this.#integrity.isWhole(join(entry, IMAGE), record)) ? record : undefined;
  }

  /** Each entry, the one unused for longest first. One whose record cannot be read has no size. */
  async #list(): Promise<{ path: string; bytes: number | undefined }[]> {
    this.#hasLooked = true;
    const entries = [];
    for (const name of await readdir(join(this.#root, 'entries'))) {
      const path = join(this.#root, 'entries', name);
      const record = await readParsed(join(path, RECORD), recordSchema).catch(() => undefined);
      const info = await stat(join(path, RECORD)).catch(() => undefined);
      entries.push({ path, bytes: record?.bytes, usedAt: info?.mtimeMs ?? 0 });
    }
    this.counts.cachedImages = entries.length;
    this.counts.cachedBytes = entries.reduce((sum, { bytes = 0 }) => sum + bytes, 0);
    return entries.sort((a, b) => a.usedAt - b.usedAt);
  }

  /** Evicts damaged entries, and those unused for longest. Those that pods hold stay, even past the limit. */
  async #makeRoom(needed: number, newEntry: string): Promise<void> {
    const others = (await this.#list()).filter(({ path }) => path !== newEntry);
    let excess = others.reduce((sum, { bytes = 0 }) => sum + bytes, needed) - this.#maxBytes;
    for (const { path, bytes } of others) {
      if (excess <= 0 && bytes !== undefined) continue;
      // An entry that cannot be evicted is no reason to fail another image's pull.
      if (await this.#evict(path).catch(() => false)) excess -= bytes ?? 0;
    }
  }

  async #evict(entry: string): Promise<boolean> {
    if ((await countHolders(join(entry, HOLDERS))) > 0) return false;
    await rmdir(join(entry, HOLDERS)).catch(unless('ENOENT'));
    const doomed = this.#work.unusedPath();
    await rename(entry, doomed).catch(unless('ENOENT'));
    await removeTree(doomed);
    return true;
  }

  #entry(key: string): string {
    return join(this.#root, 'entries', sha256(key));
  }

  #grant(request: string): string {
    return join(this.#root, 'grants', sha256(request));
  }
}
