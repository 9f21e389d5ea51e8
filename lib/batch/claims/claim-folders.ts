import { lstat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import pLimit from 'p-limit';
import { messageOf } from '../../common/logger.js';
import { ifAbsent } from '../../pod-dir/files.js';
import {
  type CreatedVolume,
  findProviderError,
  type Owner,
  ProviderError,
  type ResolvedPod,
  type ResolvedVolume,
  type VolumeRef,
  type VolumeRequest,
} from '../../provider/index.js';
import { VolumeStore } from './volume-store.js';

type ClaimVolume = Extract<ResolvedVolume, { kind: 'claim' }>;

/** The provider's settings that concern claims. */
export interface ClaimSettings {
  directory: string;
  volumesDirectory?: string;
  /** By `namespace/name` or `namespace/*`. */
  claims: Record<string, string>;
}

/** What one pod brings to the search for a claim's folder. */
export interface ClaimUse {
  /** A file that exists until the pod can no longer run. */
  holder: string;
  /** Treats a path as a hostPath of that type: checks it, makes it if the type says so, and gives the real path. */
  prepare: (path: string, type: string) => Promise<string>;
}

function notMounted(volume: string, cause: string): ProviderError {
  const message = `MountVolume.SetUp failed for volume "${volume}" : ${cause}`;
  return new ProviderError('Waiting', message, { reason: 'FailedMount' });
}

const isRefused = (error: unknown): boolean => findProviderError(error)?.reason === 'PathNotAllowed';

/** Finds the folder behind each claim, and makes and removes those of provisioned volumes. */
export class ClaimFolders {
  readonly #mapped: Record<string, string>;
  readonly #volumes: VolumeStore | undefined;
  /** Should a mapped folder hang, it takes only one of Node's few threads. */
  readonly #inTurn = pLimit(1);

  constructor({ directory, volumesDirectory, claims }: ClaimSettings) {
    this.#mapped = claims;
    if (volumesDirectory === undefined) return;
    this.#volumes = new VolumeStore({ directory: resolve(directory), volumesDirectory: resolve(volumesDirectory) });
  }

  async create(claim: VolumeRequest, owner: Owner): Promise<CreatedVolume> {
    return this.#store().create(claim, owner);
  }

  async delete(volume: VolumeRef, owner: Owner): Promise<void> {
    return this.#store().delete(volume, owner);
  }

  /** A stored pod is never told of a later binding, so one that needs it is turned away until then. */
  checkBound({ namespace, volumes }: ResolvedPod): void {
    for (const volume of volumes) {
      if (volume.kind !== 'claim' || volume.source?.kind !== 'unbound') continue;
      const mapped = this.#named(namespace, volume) ?? this.#inNamespaceFolder(namespace, volume);
      if (mapped === undefined) throw notMounted(volume.name, volume.source.message);
    }
  }

  /** The real path of a claim's folder. docs/storage.md gives the order in which it is sought. */
  async pathOf(namespace: string, volume: ClaimVolume, { holder, prepare }: ClaimUse): Promise<string> {
    const { name, claimName, source } = volume;
    const named = this.#named(namespace, volume);
    if (named !== undefined) return prepare(named, 'DirectoryOrCreate');
    if (source?.kind === 'created') return this.#hold(name, source.handle, holder);
    const byName = this.#inNamespaceFolder(namespace, volume);
    if (source?.kind === 'path') return this.#ofBoundPath(source.path, byName, prepare);
    if (byName !== undefined) return prepare(byName, 'DirectoryOrCreate');
    const message =
      `volume "${name}": this site has no folder for the persistentVolumeClaim ${namespace}/${claimName}; ` +
      'use the StorageClass of this node, or have its operator map one under "claims"';
    throw new ProviderError('Rejected', message, { reason: 'ClaimNotMapped' });
  }

  close(): Promise<void> {
    this.#volumes?.close();
    return Promise.resolve();
  }

  async #hold(volume: string, handle: string, holder: string): Promise<string> {
    try {
      return await this.#store().hold(handle, holder);
    } catch (error) {
      throw notMounted(volume, messageOf(error));
    }
  }

  /** Beside `namespace/*`, the volume may be a dummy that only lets the claim bind. */
  async #ofBoundPath(path: string, byName: string | undefined, prepare: ClaimUse['prepare']): Promise<string> {
    if (byName === undefined) return prepare(path, 'Directory');
    if (await this.#inTurn(() => lstat(byName)).catch(ifAbsent)) return prepare(byName, 'Directory');
    try {
      return await prepare(path, 'Directory');
    } catch (error) {
      if (!isRefused(error)) throw error;
    }
    return prepare(byName, 'DirectoryOrCreate');
  }

  #named(namespace: string, { claimName }: ClaimVolume): string | undefined {
    return this.#mapped[`${namespace}/${claimName}`];
  }

  #inNamespaceFolder(namespace: string, { claimName }: ClaimVolume): string | undefined {
    const parent = this.#mapped[`${namespace}/*`];
    return parent && /^\w[\w.-]*$/.test(claimName) ? join(parent, claimName) : undefined;
  }

  #store(): VolumeStore {
    if (this.#volumes) return this.#volumes;
    throw new ProviderError(
      'NotSupported',
      'this site has no folder for volumes: its operator can set volumesDirectory',
    );
  }
}
