import { rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import type { FilesVolume, Mount, ResolvedContainer, ResolvedVolume } from '../../provider/index.js';
import { CannotCreate, type HostMount } from '../process/launcher.js';
import { fileName } from '../../pod-dir/format.js';
import { makeFolder } from './folders.js';
import { makeInside, statRealPath } from './inside.js';
import { ProjectedFolder, writeFiles } from './projected-folder.js';

/** Where each kind of volume is kept on the host. */
export interface VolumePlaces {
  files: string;
  disk: string;
  memory: string;
  hostPaths: Record<string, string>;
}

/** A volume that cannot be given to a container yet, in the kubelet's words. */
export const mountFailure = (volume: string, cause: string): CannotCreate =>
  new CannotCreate('ContainerCreating', `MountVolume.SetUp failed for volume "${volume}" : ${cause}`, 'FailedMount');

/** The host's side of a pod's volumes. */
export class Volumes {
  readonly #places: VolumePlaces;
  readonly #projected = new Map<string, ProjectedFolder>();

  constructor(places: VolumePlaces) {
    this.#places = places;
  }

  /** Brings a volume's files up to date, under running containers too, and gives its folder. */
  project({ name, files }: FilesVolume): string {
    const folder = this.#projected.get(name) ?? new ProjectedFolder(join(this.#places.files, fileName(name)));
    this.#projected.set(name, folder);
    makeFolder(this.#places.files);
    folder.write(files);
    return folder.path;
  }

  /** Where an `emptyDir` is, once a container has mounted it. */
  emptyDirPath({ name, memory }: { name: string; memory?: boolean }): string {
    return join(memory ? this.#places.memory : this.#places.disk, fileName(name));
  }

  /** Makes all that the container's next run mounts. Throws `CannotCreate` if it has to wait. */
  mountsFor(container: ResolvedContainer, volumes: ResolvedVolume[]): HostMount[] {
    const snapshots = join(this.#places.files, `.${fileName(container.name)}`);
    rmSync(snapshots, { recursive: true, force: true });
    return container.mounts.map((mount) => {
      const volume = volumes.find(({ name }) => name === mount.volume);
      if (!volume) throw mountFailure(mount.volume, 'the pod has no such volume');
      const root = this.#rootOf(volume, mount.subPath ? snapshots : undefined);
      return {
        source: mount.subPath ? subPathOf(root, mount, container.name) : root,
        destination: mount.path,
        readOnly: mount.readOnly || volume.kind === 'files',
        isOwn: volume.kind === 'files' || (volume.kind === 'emptyDir' && !mount.subPath),
      };
    });
  }

  #rootOf(volume: ResolvedVolume, snapshots: string | undefined): string {
    try {
      if (volume.kind === 'files') return this.#filesRoot(volume, snapshots);
      if (volume.kind === 'emptyDir') {
        const folder = this.emptyDirPath(volume);
        makeFolder(dirname(folder));
        return makeFolder(folder, 0o777);
      }
      const path = this.#places.hostPaths[volume.name];
      if (path === undefined) throw new Error('the provider gave no host path for it');
      statRealPath(path);
      return path;
    } catch (error) {
      throw mountFailure(volume.name, messageOf(error));
    }
  }

  /** A subPath never changes, so it comes from a copy of its own. */
  #filesRoot(volume: FilesVolume, snapshots: string | undefined): string {
    const expired = volume.files.find(
      ({ expiresAt }) => expiresAt !== undefined && Date.parse(expiresAt) <= Date.now(),
    );
    if (expired)
      throw new Error(
        `the token in ${expired.path} expired at ${expired.expiresAt}; waiting for the node to send a new one`,
      );
    if (snapshots === undefined) return this.project(volume);
    makeFolder(this.#places.files);
    makeFolder(snapshots);
    return writeFiles(join(snapshots, `${volume.name}.`), volume.files);
  }
}

function subPathOf(root: string, { volume, subPath = '' }: Mount, container: string): string {
  try {
    return makeInside(root, subPath, { create: 'folder', mode: statSync(root).mode & 0o7777 });
  } catch (error) {
    const failure = `failed to prepare subPath for volumeMount "${volume}" of container "${container}"`;
    throw new CannotCreate('CreateContainerConfigError', `${failure}: ${messageOf(error)}`);
  }
}
