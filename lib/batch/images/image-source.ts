import { realpath } from 'node:fs/promises';
import { ProviderError } from '../../provider/index.js';
import type { PlannedImage } from '../../pod-dir/plan.js';
import { Converter } from './convert.js';
import { inspect } from './inspect.js';
import { describePlatform, HOST_ARCHITECTURE, rankOf } from './platform.js';
import { type ImageStatistics, Puller, type PullRequest } from './puller.js';
import { canonical, isUnder, nameOf, parseReference, type Reference } from './reference.js';

/** An image that is already on the shared file system. What is given here replaces what it says of itself. */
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
  /** The most that one image's layers may unpack to. Default: 64 GiB, or `maxBytes` if that is less. */
  maxUnpackedBytes?: number;
  /** `directory` is for compute nodes that cannot mount a SIF file. Default `sif`. */
  format?: 'sif' | 'directory';
  /** Of the compute nodes, as registries spell it: `amd64`, `amd64/v3`, `arm64`. Default: this host's. */
  architecture?: string;
  /** Each `host[:port]` that is spoken to over plain HTTP, as loopback addresses always are. */
  insecureRegistries?: string[];
  /** Each `host[:port][/path]` from which pods may pull, with `*` for a label of the host. Default: any. */
  allowedRegistries?: string[];
  /** Where images are unpacked while this host converts them. Default: `APPTAINER_TMPDIR`, `TMPDIR` or /tmp. */
  tmpDirectory?: string;
  /**
   * The Apptainer program that converts images on this host; default `apptainer`. Or a function that runs Apptainer
   * with these arguments in `folder`, as in a job, and throws its error output. It needs no network.
   */
  convert?: string | ((args: string[], folder: string, signal: AbortSignal) => Promise<void>);
}

export interface ImageRequest extends Omit<PullRequest, 'architecture'> {
  prefix: string;
  /** Gives the real path of an image that the pod names by path, if it may use it. */
  checkPath: (path: string) => Promise<string>;
  /** Of this pod's compute nodes, where it is not that of the options. */
  architecture?: string;
  warn?: (warning: { reason: string; message: string }) => void;
}

const DEFAULT_MAX_BYTES = 200 * 2 ** 30;
const DEFAULT_MAX_UNPACKED_BYTES = 64 * 2 ** 30;
/** A path or a URL, to which no prefix is added. */
const WHOLE_NAME = /^(\/|\w+:\/\/)/;

const withPrefix = (name: string, prefix: string): string => (WHOLE_NAME.test(name) ? name : prefix + name);

function spelling(name: string): string {
  const reference = parseReference(name);
  return reference ? canonical(reference) : name;
}

function referenceIn(name: string): Reference {
  const reference = parseReference(name);
  if (reference) return reference;
  const message =
    'is neither an absolute path nor a reference like registry/name:tag, which may begin with docker:// or oras://';
  throw new ProviderError('Waiting', message, { reason: 'InvalidImageName' });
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

/** Turns the image that a container names into one on the shared file system: by alias, by path, or by a pull. */
export class ImageSource {
  readonly #directory: string;
  readonly #aliases: Map<string, string | LocalImage>;
  readonly #architecture: string;
  readonly #allowedRegistries: string[] | undefined;
  readonly #puller: Puller;

  constructor(directory: string, options: ImageOptions) {
    const { maxBytes = DEFAULT_MAX_BYTES, format = 'sif', insecureRegistries = [], convert = 'apptainer' } = options;
    const { maxUnpackedBytes = Math.min(maxBytes, DEFAULT_MAX_UNPACKED_BYTES) } = options;
    const converter = new Converter(convert, options.tmpDirectory);
    this.#directory = directory;
    this.#aliases = new Map(Object.entries(options.aliases ?? {}).map(([name, target]) => [spelling(name), target]));
    this.#architecture = options.architecture ?? HOST_ARCHITECTURE;
    this.#allowedRegistries = options.allowedRegistries;
    this.#puller = new Puller({ directory, maxBytes, maxUnpackedBytes, format, insecureRegistries, converter });
  }

  statistics(): ImageStatistics {
    return this.#puller.statistics();
  }

  /** The path that `get` would touch first. Undefined for one that the pod names, which `checkPath` sees first. */
  placeOf(name: string, prefix: string): string | undefined {
    const alias = this.#aliases.get(spelling(name));
    if (typeof alias === 'object') return alias.path;
    if (alias !== undefined) return alias.startsWith('/') ? alias : this.#directory;
    return withPrefix(name, prefix).startsWith('/') ? undefined : this.#directory;
  }

  async get(name: string, request: ImageRequest): Promise<PlannedImage> {
    const alias = this.#aliases.get(spelling(name));
    if (typeof alias === 'object') return describe(alias);
    if (alias?.startsWith('/')) return describe({ path: alias });
    if (alias !== undefined) return this.#pull(referenceIn(alias), request);
    const full = withPrefix(name, request.prefix);
    if (full.startsWith('/')) return describe({ path: await request.checkPath(full) });
    const reference = referenceIn(full);
    this.#checkAllowed(reference);
    return this.#pull(reference, request);
  }

  #checkAllowed(reference: Reference): void {
    const allowed = this.#allowedRegistries;
    if (!allowed || isUnder(reference, allowed)) return;
    const rule = allowed.length === 0 ? 'no registry' : `only ${allowed.join(', ')}`;
    throw new Error(`${nameOf(reference)} is not allowed: this site pulls from ${rule} (allowedRegistries)`);
  }

  async #pull(reference: Reference, request: ImageRequest): Promise<PlannedImage> {
    const architecture = request.architecture ?? this.#architecture;
    const { path, id, config, platform, content } = await this.#puller.get(reference, { ...request, architecture });
    // As on a kubelet it is still run, since the node may emulate the other, or the label be wrong.
    if (platform?.architecture && rankOf(platform, architecture) === undefined) {
      const built = `Image ${canonical(reference)} is built for ${describePlatform(platform)}`;
      const message = `${built}, and may not run on this pod's compute nodes, which are linux/${architecture}`;
      request.warn?.({ reason: 'ImagePlatformMismatch', message });
    }
    const counted = content && { content: { files: content.files, countedMs: Date.now() } };
    return { ...config, ...counted, path: await realpath(path), id };
  }
}
