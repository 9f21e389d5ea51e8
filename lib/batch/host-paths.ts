import type { Stats } from 'node:fs';
import { lstat, mkdir, realpath, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, isAbsolute, join, resolve } from 'node:path';
import { ProviderError, type ResolvedPod, type ResolvedVolume } from '../provider/index.js';
import { errnoOf, ifAbsent } from '../pod-dir/files.js';

const KINDS: Record<string, (info: Stats) => boolean> = {
  Directory: (info) => info.isDirectory(),
  File: (info) => info.isFile(),
  Socket: (info) => info.isSocket(),
  CharDevice: (info) => info.isCharacterDevice(),
  BlockDevice: (info) => info.isBlockDevice(),
};

const isWithin = (path: string, folder: string): boolean => path === folder || path.startsWith(join(folder, '/'));
const notAllowed = (message: string): Error => new ProviderError('Rejected', message, { reason: 'PathNotAllowed' });
const notMounted = (message: string): Error => new ProviderError('Waiting', message, { reason: 'FailedMount' });

/** Where a path leads, with symbolic links resolved, whether or not its last parts exist yet. A link that leads nowhere gives nothing. */
async function destinationOf(path: string): Promise<string | undefined> {
  try {
    return await realpath(path);
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT' || (await lstat(path).catch(ifAbsent))) return undefined;
    const parent = await destinationOf(dirname(path));
    return parent && join(parent, basename(path));
  }
}

async function destinationsOf(folders: string[]): Promise<string[]> {
  return (await Promise.all(folders.map((folder) => destinationOf(resolve(folder))))).filter(
    (each) => each !== undefined,
  );
}

/** Decides which paths of the shared file system pods may use. */
export class HostPaths {
  readonly #allowed: string[];
  readonly #own: string[];
  readonly #claims: Record<string, string>;

  /** `own` are the provider's own folders, which hold every pod's secrets and private images. `claims` is by `namespace/name`. */
  constructor(allowed: string[], own: string[], claims: Record<string, string>) {
    this.#allowed = allowed;
    this.#own = own;
    this.#claims = claims;
  }

  /** The real path of an allowed one. Any other is `Rejected`, in words that say nothing of what is there. */
  async check(path: string, what: string): Promise<string> {
    const real = isAbsolute(path) && !path.includes('\0') ? await destinationOf(resolve(path)) : undefined;
    if (real === undefined || !(await destinationsOf(this.#allowed)).some((folder) => isWithin(real, folder))) {
      const rule =
        this.#allowed.length === 0
          ? 'this site allows none (allowedFolders)'
          : `with links resolved, it must be under ${this.#allowed.join(' or ')}`;
      throw notAllowed(`${what} ${path} is not in an allowed folder: ${rule}`);
    }
    if ((await destinationsOf(this.#own)).some((folder) => isWithin(real, folder) || isWithin(folder, real))) {
      throw notAllowed(`${what} ${path} is not allowed: it overlaps the folder in which pods and images are kept`);
    }
    return real;
  }

  /** The same for a path that must exist, and is waited for until it does. */
  async existing(path: string, what: string): Promise<string> {
    const real = await this.check(path, what);
    if (!(await stat(real).catch(ifAbsent))) throw notMounted(`${what} ${path} does not exist`);
    return real;
  }

  /** By volume name, the real path of each hostPath and claim, made if its type asks for that. */
  async ofVolumes(pod: ResolvedPod): Promise<Record<string, string>> {
    const paths: [string, string][] = [];
    for (const volume of pod.volumes) {
      if (volume.kind === 'hostPath') paths.push([volume.name, await this.#prepare(volume)]);
      if (volume.kind === 'claim')
        paths.push([volume.name, await this.#prepare(this.#folderOf(pod.namespace, volume))]);
    }
    return Object.fromEntries(paths);
  }

  #folderOf(
    namespace: string,
    { name, claimName }: { name: string; claimName: string },
  ): Extract<ResolvedVolume, { kind: 'hostPath' }> {
    const key = `${namespace}/${claimName}`;
    const parent = this.#claims[`${namespace}/*`];
    const path = this.#claims[key] ?? (parent && /^\w[\w.-]*$/.test(claimName) ? join(parent, claimName) : undefined);
    if (path !== undefined) return { kind: 'hostPath', name, path, type: 'DirectoryOrCreate' };
    const message = `volume "${name}": this site has no folder for the persistentVolumeClaim ${key}; its operator can map one under "claims"`;
    throw new ProviderError('Rejected', message, { reason: 'ClaimNotMapped' });
  }

  async #prepare({ name, path, type }: Extract<ResolvedVolume, { kind: 'hostPath' }>): Promise<string> {
    const what = `volume "${name}": hostPath`;
    const real = await this.check(path, what);
    if (!(await stat(real).catch(ifAbsent))) {
      // With no type, a kubelet leaves it to the runtime, which makes a folder.
      if (type === 'DirectoryOrCreate' || type === '') await mkdir(real, { recursive: true, mode: 0o755 });
      if (type === 'FileOrCreate') await writeFile(real, '', { flag: 'a', mode: 0o644 }).catch(ifAbsent);
    }
    const kind = type.replace(/OrCreate$/, '');
    const info = await stat(real).catch(ifAbsent);
    if (info && (KINDS[kind]?.(info) ?? true)) return real;
    throw notMounted(
      `MountVolume.SetUp failed for volume "${name}" : hostPath type check failed: ${path} is not a ${kind.toLowerCase()}`,
    );
  }
}
