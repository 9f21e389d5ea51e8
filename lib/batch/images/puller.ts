import { readFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { ProviderError, type PullCredential } from '../../provider/index.js';
import { type CachedImage, ImageCache } from './cache.js';
import { download, type Downloaded } from './download.js';
import { fromOci, type ImageConfig, inspect, type OciConfig } from './inspect.js';
import { canonical, credentialsFor, nameOf, type Reference } from './reference.js';
import { Repository } from './registry.js';
import { SharedWork } from './shared-work.js';

/** Where and how images from registries are kept. */
export interface CacheSettings {
  directory: string;
  maxBytes: number;
  format: 'sif' | 'directory';
  architecture: string;
  insecureRegistries: string[];
  convert: (args: string[], folder: string, signal: AbortSignal) => Promise<void>;
}

/** What one pod asks of one image. */
export interface PullRequest {
  policy: string;
  credentials: PullCredential[];
  /** A file whose existence keeps the image in the cache. */
  holder: string;
  signal: AbortSignal;
  /** Called before the registry is asked, and then as the pull goes on. */
  progress: (text: string) => void;
}

type Login = PullCredential | undefined;
type Held = CachedImage & { path: string };

/** Converting is heavy, and a login node is shared. */
const PARALLEL_PULLS = 2;

const grantKey = (reference: Reference, login: Login): string =>
  JSON.stringify([canonical(reference), login?.username, login?.password]);

/** Brings images from registries into the cache, and serves each only to pods whose login, or lack of one, the registry has accepted. */
export class Puller {
  readonly #options: CacheSettings;
  readonly #cache: ImageCache;
  readonly #lookUps = new SharedWork<string>();
  readonly #pulls = new SharedWork<void>();
  readonly #limit = pLimit(PARALLEL_PULLS);

  constructor(options: CacheSettings) {
    this.#options = options;
    this.#cache = new ImageCache(options.directory, options.maxBytes);
  }

  async get(reference: Reference, request: PullRequest): Promise<Held> {
    await this.#cache.open();
    const logins = credentialsFor(reference, request.credentials);
    const present =
      request.policy === 'Always' ? undefined : await this.#present(reference, [...logins, undefined], request.holder);
    if (present) return present;
    if (request.policy === 'Never') {
      throw new ProviderError('Waiting', 'is not present with pull policy of Never', { reason: 'ErrImageNeverPull' });
    }
    request.progress('waiting for the registry, or for other pulls');
    const { login, digest } = await this.#lookUp(reference, logins.length > 0 ? logins : [undefined], request.signal);
    const key = this.#key(reference, digest);
    let image = await this.#cache.hold(key, request.holder);
    while (!image) {
      await this.#pulls.join(
        key,
        (signal, progress) => this.#pull(reference, login, digest, signal, progress),
        request.signal,
        request.progress,
      );
      image = await this.#cache.hold(key, request.holder);
    }
    await this.#cache.grant(grantKey(reference, login), digest);
    await this.#cache.grant(grantKey({ ...reference, digest }, login), digest);
    return image;
  }

  async #present(reference: Reference, logins: Login[], holder: string): Promise<Held | undefined> {
    for (const login of logins) {
      const digest = await this.#cache.granted(grantKey(reference, login));
      const image = digest && (await this.#cache.hold(this.#key(reference, digest), holder));
      if (image) return image;
    }
    return undefined;
  }

  async #lookUp(
    reference: Reference,
    [login, ...others]: Login[],
    signal: AbortSignal,
  ): Promise<{ login: Login; digest: string }> {
    try {
      const digest = await this.#lookUps.join(
        grantKey(reference, login),
        (own) => this.#repository(reference, login).resolve(own),
        signal,
      );
      return { login, digest };
    } catch (error) {
      if (others.length === 0) throw error;
      return this.#lookUp(reference, others, signal);
    }
  }

  #pull(
    reference: Reference,
    login: Login,
    digest: string,
    signal: AbortSignal,
    progress: (text: string) => void,
  ): Promise<void> {
    const { architecture, maxBytes } = this.#options;
    const key = this.#key(reference, digest);
    return this.#limit(async () => {
      if (await this.#cache.has(key)) return;
      await this.#cache.add(key, `${nameOf(reference)}@${digest}`, async (folder) => {
        const repository = this.#repository(reference, login);
        const downloaded = await download({ repository, digest, folder, architecture, maxBytes, signal, progress });
        progress('converting');
        return this.#convert(downloaded, folder, signal);
      });
    });
  }

  async #convert(downloaded: Downloaded, folder: string, signal: AbortSignal): Promise<ImageConfig> {
    const unpack = this.#options.format === 'directory';
    const build = (source: string): Promise<void> =>
      this.#options.convert(
        ['build', '--disable-cache', ...(unpack ? ['--sandbox', '--fix-perms'] : []), 'image', source],
        folder,
        signal,
      );
    if ('layout' in downloaded) {
      await build(`oci:${downloaded.layout}`);
      return fromOci(
        (JSON.parse(await readFile(join(folder, downloaded.config), 'utf8')) as { config?: OciConfig }).config ?? {},
      );
    }
    const config = await inspect(join(folder, downloaded.sif));
    await (unpack ? build(downloaded.sif) : rename(join(folder, downloaded.sif), join(folder, 'image')));
    return config;
  }

  /** With the repository in it, so that no registry can lay claim to another's image by naming its digest. */
  #key(reference: Reference, digest: string): string {
    return `${nameOf(reference)}@${digest} ${this.#options.architecture} ${this.#options.format}`;
  }

  #repository(reference: Reference, login: Login): Repository {
    return new Repository(reference, login, this.#options.insecureRegistries.includes(reference.registry));
  }
}
