import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import { ProviderError, type PullCredential } from '../../provider/index.js';
import { type BuiltImage, type CachedImage, ImageCache } from './cache.js';
import type { Converter } from './convert.js';
import { download, type Downloaded } from './download.js';
import { fromOciDocument } from './image-config.js';
import { inspect } from './inspect.js';
import { UnusableImageError } from './limits.js';
import { HOST_ARCHITECTURE } from './platform.js';
import { canonical, credentialsFor, nameOf, type Reference } from './reference.js';
import { Repository } from './registry.js';
import { type Progress, SharedWork } from './shared-work.js';
import { Transport } from './transport.js';

/** Where and how images from registries are kept. */
export interface CacheSettings {
  directory: string;
  maxBytes: number;
  maxUnpackedBytes: number;
  format: 'sif' | 'directory';
  insecureRegistries: string[];
  converter: Converter;
}

/** What one pod asks of one image. */
export interface PullRequest {
  policy: string;
  credentials: PullCredential[];
  architecture: string;
  /** A file whose existence keeps the image in the cache. */
  holder: string;
  signal: AbortSignal;
  /** Called before the registry is asked, and then as the pull goes on. */
  progress: Progress;
}

/** Counts since this process began, but for the last two, which describe the cache. */
export interface ImageStatistics {
  pulls: number;
  failedPulls: number;
  cacheHits: number;
  downloadedBytes: number;
  damagedImages: number;
  cachedImages: number;
  cachedBytes: number;
}

type Credential = PullCredential | undefined;

/** One image of a registry, and a credential that may read it. */
interface Granted {
  reference: Reference;
  credential: Credential;
  digest: string;
}

/** Converting is heavy, and a login node is shared. */
const PARALLEL_PULLS = 2;
/** Another process can evict a new entry before it is held. */
const MOST_PULLS_IN_A_ROW = 3;

const grantKey = (reference: Reference, credential: Credential): string =>
  JSON.stringify([canonical(reference), credential?.username, credential?.password]);

/**
 * Brings images from registries into the cache. Each is served only to pods whose credential,
 * or lack of one, the registry has accepted.
 */
export class Puller {
  readonly #settings: CacheSettings;
  readonly #cache: ImageCache;
  readonly #transport = new Transport();
  readonly #lookUps = new SharedWork<string>();
  readonly #pulls = new SharedWork<void>();
  readonly #limit = pLimit(PARALLEL_PULLS);
  /** By key, so that an image that is too large is not downloaded again at each back-off. */
  readonly #unusable = new LRUCache<string, Error>({ max: 1000 });
  readonly #counts = { pulls: 0, failedPulls: 0, cacheHits: 0, downloadedBytes: 0 };

  constructor(settings: CacheSettings) {
    this.#settings = settings;
    this.#cache = new ImageCache(settings.directory, settings.maxBytes);
  }

  statistics(): ImageStatistics {
    return { ...this.#counts, ...this.#cache.counts };
  }

  async get(reference: Reference, request: PullRequest): Promise<CachedImage> {
    await this.#cache.open();
    const credentials = credentialsFor(reference, request.credentials);
    if (request.policy !== 'Always') {
      const present = await this.#present(reference, [...credentials, undefined], request);
      if (present) return present;
    }
    if (request.policy === 'Never') {
      throw new ProviderError('Waiting', 'is not present with pull policy of Never', { reason: 'ErrImageNeverPull' });
    }
    request.progress('waiting for the registry, or for other pulls');
    const granted = await this.#lookUp(reference, credentials, request.signal);
    const image = (await this.#hit(reference, granted.digest, request)) ?? (await this.#fetch(granted, request));
    const { credential, digest } = granted;
    await this.#cache.grant(grantKey(reference, credential), digest);
    await this.#cache.grant(grantKey({ ...reference, digest }, credential), digest);
    return image;
  }

  async #present(
    reference: Reference,
    credentials: Credential[],
    request: PullRequest,
  ): Promise<CachedImage | undefined> {
    for (const credential of credentials) {
      const digest = await this.#cache.granted(grantKey(reference, credential));
      const image = digest && (await this.#hit(reference, digest, request));
      if (image) return image;
    }
    return undefined;
  }

  async #hit(reference: Reference, digest: string, request: PullRequest): Promise<CachedImage | undefined> {
    const key = this.#key(reference, digest, request.architecture);
    const image = await this.#cache.hold(key, request.holder, request.signal);
    if (image) this.#counts.cacheHits += 1;
    return image;
  }

  /** Tries each credential in turn, or none if there is none. */
  async #lookUp(reference: Reference, [credential, ...others]: Credential[], signal: AbortSignal): Promise<Granted> {
    const resolve = (own: AbortSignal): Promise<string> =>
      this.#countingFailure(this.#repository(reference, credential).resolve(own), own);
    try {
      const digest = await this.#lookUps.join(grantKey(reference, credential), resolve, signal);
      return { reference, credential, digest };
    } catch (error) {
      if (others.length === 0) throw error;
      return this.#lookUp(reference, others, signal);
    }
  }

  async #fetch(granted: Granted, { architecture, holder, signal, progress }: PullRequest): Promise<CachedImage> {
    const key = this.#key(granted.reference, granted.digest, architecture);
    const pull = (own: AbortSignal, tell: Progress): Promise<void> =>
      this.#countingFailure(
        this.#limit(() => this.#pull(granted, architecture, own, tell)),
        own,
      );
    for (let pulls = 0; pulls < MOST_PULLS_IN_A_ROW; pulls += 1) {
      await this.#pulls.join(key, pull, signal, progress);
      const image = await this.#cache.hold(key, holder, signal);
      if (image) return image;
    }
    throw new Error(`it is removed from the cache ${this.#settings.directory}, or damaged, as soon as it is pulled`);
  }

  async #pull(granted: Granted, architecture: string, signal: AbortSignal, progress: Progress): Promise<void> {
    const { reference, credential, digest } = granted;
    const key = this.#key(reference, digest, architecture);
    signal.throwIfAborted();
    if (await this.#cache.has(key)) return;
    const known = this.#unusable.get(key);
    if (known) throw known;
    const repository = this.#repository(reference, credential);
    const onArrival = (bytes: number): void => {
      this.#counts.downloadedBytes += bytes;
    };
    const request = {
      repository,
      digest,
      architecture,
      maxBytes: this.#settings.maxBytes,
      signal,
      progress,
      onArrival,
    };
    try {
      await this.#cache.add(key, async ({ folder, blobs }) => {
        const downloaded = await download({ ...request, blobs });
        progress('converting');
        return { id: `${nameOf(reference)}@${digest}`, ...(await this.#convert(downloaded, folder, signal)) };
      });
    } catch (error) {
      if (error instanceof UnusableImageError) this.#unusable.set(key, error);
      throw error;
    }
    this.#counts.pulls += 1;
  }

  async #convert(downloaded: Downloaded, folder: string, signal: AbortSignal): Promise<Omit<BuiltImage, 'id'>> {
    const { converter, format, maxUnpackedBytes } = this.#settings;
    if ('sif' in downloaded) {
      const config = await inspect(downloaded.sif);
      if (format === 'sif') await rename(downloaded.sif, join(folder, 'image'));
      else await converter.unpack(downloaded.sif, folder, maxUnpackedBytes, signal);
      return { config };
    }
    const { layers, platform } = downloaded;
    const config = fromOciDocument(downloaded.config);
    const architecture = platform.architecture ?? HOST_ARCHITECTURE;
    // Loaded late, since most starts of an executor convert nothing.
    const { writeLayout } = await import('./layout.js');
    await writeLayout(join(folder, 'layout'), { layers, architecture, maxUnpackedBytes, signal });
    await converter.build('oci:layout', format, folder, signal);
    return { config, platform };
  }

  async #countingFailure<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
    try {
      return await work;
    } catch (error) {
      if (!signal.aborted) this.#counts.failedPulls += 1;
      throw error;
    }
  }

  /** With the repository in it, so that no registry can lay claim to another's image by naming its digest. */
  #key(reference: Reference, digest: string, architecture: string): string {
    return `${nameOf(reference)}@${digest} ${architecture} ${this.#settings.format}`;
  }

  #repository(reference: Reference, credential: Credential): Repository {
    const isInsecure = this.#settings.insecureRegistries.includes(reference.registry);
    return new Repository(this.#transport, reference, credential, isInsecure);
  }
}
