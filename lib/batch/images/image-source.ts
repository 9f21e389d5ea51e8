import { realpath } from 'node:fs/promises';
import { ProviderError } from '../../provider/index.js';
import type { PlannedImage } from '../../pod-dir/plan.js';
import { convertHere } from './convert.js';
import { inspect } from './inspect.js';
import { Puller, type PullRequest } from './puller.js';
import { canonical, parseReference } from './reference.js';

/** An image that is already on the shared file system. What is given here replaces what the image says of itself. */
export interface LocalImage {
  /** A SIF file or a folder. */
  path: string;
  entrypoint?: string[];
  cmd?: string[];
  env?: Record<string, string>;
  workingDir?: string;
}

/** Where images come from, and how those from registries are kept. */
export interface ImageOptions {
  /** By the name that pods use: a path, a `LocalImage`, or another reference to pull. */
  aliases?: Record<string, string | LocalImage>;
  /** The cache, on the shared file system. Default: `images` in the provider's directory. */
  directory?: string;
  /** Past this size, the images unused for longest are evicted. Default 200 GiB. */
  maxBytes?: number;
  /** `directory` is for compute nodes that cannot mount a SIF file. Default `sif`. */
  format?: 'sif' | 'directory';
  /** Of the compute nodes, as registries spell it: `amd64`, `arm64`. Default: this host's. */
  architecture?: string;
  /** Each `host[:port]` that is spoken to over plain HTTP, as loopback addresses always are. */
  insecureRegistries?: string[];
  /**
   * The Apptainer program that converts images on this host; default `apptainer`. Or a function that runs Apptainer
   * with these arguments in `folder`, as in a job, and throws its error output. It needs no network.
   */
  convert?: string | ((args: string[], folder: string, signal: AbortSignal) => Promise<void>);
}

export interface ImageRequest extends PullRequest {
  prefix: string;
  /** Gives the real path of an image that the pod names by path, if it may use it. */
  checkPath: (path: string) => Promise<string>;
}

const ARCHITECTURES: Record<string, string> = { x64: 'amd64', ppc64: 'ppc64le' };

function spelling(name: string): string {
  const reference = parseReference(name);
  return reference ? canonical(reference) : name;
}

async function describe({ path, entrypoint, cmd, env, workingDir }: LocalImage): Promise<PlannedImage> {
  const real = await realpath(path);
  const own = await inspect(real);
  return {
    ...own,
    path: real,
    id: real,
    ...((entrypoint ?? cmd) && { entrypoint: entrypoint ?? (own.native ? [] : own.entrypoint), cmd }),
    ...(env && { env: Object.entries(env).map((pair) => pair.join('=')), native: false }),
    ...(workingDir && { workingDir }),
  };
}

/** Turns the image that a container names into one on the shared file system: by alias, by path, or from a registry. */
export class ImageSource {
  readonly #aliases: Map<string, string | LocalImage>;
  readonly #puller: Puller;

  constructor(directory: string, options: ImageOptions) {
    const { maxBytes = 200 * 2 ** 30, format = 'sif', insecureRegistries = [], convert = 'apptainer' } = options;
    this.#aliases = new Map(Object.entries(options.aliases ?? {}).map(([name, target]) => [spelling(name), target]));
    this.#puller = new Puller({
      directory,
      maxBytes,
      format,
      insecureRegistries,
      architecture: options.architecture ?? ARCHITECTURES[process.arch] ?? process.arch,
      convert: typeof convert === 'string' ? (...call) => convertHere(convert, ...call) : convert,
    });
  }

  async get(name: string, request: ImageRequest): Promise<PlannedImage> {
    const alias = this.#aliases.get(spelling(name));
    if (typeof alias === 'object') return describe(alias);
    if (alias?.startsWith('/')) return describe({ path: alias });
    const full = alias ?? (/^(\/|\w+:\/\/)/.test(name) ? name : request.prefix + name);
    if (full.startsWith('/')) return describe({ path: await request.checkPath(full) });
    const reference = parseReference(full);
    if (!reference) {
      const message =
        'is neither an absolute path nor a reference like registry/name:tag, which may begin with docker:// or oras://';
      throw new ProviderError('Waiting', message, { reason: 'InvalidImageName' });
    }
    const { path, id, config } = await this.#puller.get(reference, request);
    return { ...config, path: await realpath(path), id };
  }
}
