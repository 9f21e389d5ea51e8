import { randomBytes, randomUUID } from 'node:crypto';
import { mkdir, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import type { ResolvedPod } from '../../provider/index.js';
import { type WatchOptions, listenForStatus } from '../control/status-listener.js';
import { errnoOf, ifAbsent, uniqueSuffix, writeOnce } from '../../pod-dir/files.js';
import { MARKER, MARKER_VERSION } from '../../pod-dir/marker.js';
import {
  FILES,
  FORMAT_VERSION,
  type PodRecord,
  type RunnerStatus,
  WATCHERS,
  encode,
  fileName,
} from '../../pod-dir/format.js';
import { PodDirectory, removeLeftovers } from './pod-directory.js';

async function fill(draft: string, { pod, ...resolved }: ResolvedPod): Promise<void> {
  const { uid, namespace, name } = resolved;
  const record: PodRecord = { version: FORMAT_VERSION, uid, namespace, name, createdAt: new Date().toISOString(), pod };
  const write = (file: string, text: string): Promise<void> => writeFile(join(draft, file), text, { mode: 0o600 });
  await mkdir(join(draft, FILES.updates), { recursive: true, mode: 0o700 });
  await Promise.all([
    write(FILES.record, encode(record)),
    write(FILES.resolved, encode(resolved)),
    write(FILES.key, randomBytes(32).toString('hex')),
  ]);
}

/** A folder of pod directories, one per UID, on a file system that executor and compute nodes share. Several executors may use it at once. */
export class PodStore {
  readonly path: string;
  /** Statuses that a runner sent but could not write, as on a full disk. */
  readonly #unsaved = new Map<string, RunnerStatus>();

  /** Touches nothing. The folder is made, with mode 0700, when it is first needed. */
  constructor(path: string) {
    this.path = resolve(path);
  }

  /** The handle on a pod's directory, which need not exist. Handles are cheap and hold nothing open. */
  open(uid: string): PodDirectory {
    return new PodDirectory(join(this.path, fileName(uid)), this.#unsaved);
  }

  /** Stores a pod, whole or not at all. If its directory exists it is left as it is, and `created` is false. */
  async create(pod: ResolvedPod): Promise<{ directory: PodDirectory; created: boolean }> {
    const directory = this.open(pod.uid);
    const draft = join(this.path, `.new-${uniqueSuffix()}`);
    try {
      await fill(draft, pod);
      await writeOnce(join(this.path, MARKER), JSON.stringify({ version: MARKER_VERSION, id: randomUUID() }));
      await rename(draft, directory.path);
      return { directory, created: true };
    } catch (error) {
      await rm(draft, { recursive: true, force: true });
      if (errnoOf(error) === 'ENOTEMPTY' || errnoOf(error) === 'EEXIST') return { directory, created: false };
      throw error;
    }
  }

  /** The UIDs of the stored pods; names that begin with a dot are not pods. It also clears what a crash left half made or half removed. */
  async list(): Promise<string[]> {
    const entries = (await readdir(this.path, { withFileTypes: true }).catch(ifAbsent)) ?? [];
    const names = entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name);
    await removeLeftovers(this.path, names);
    return names.filter((name) => !name.startsWith('.'));
  }

  /**
   * Has runners send each new status here, until the result is closed. Statuses of one pod may repeat or come late, so go by `revision`.
   * A runner that cannot reach this host sends nothing, so poll `PodDirectory.status` as well.
   */
  watch(
    onStatus: (uid: string, status: RunnerStatus) => void,
    options: WatchOptions = {},
  ): Promise<{ close(): Promise<void> }> {
    return listenForStatus(join(this.path, WATCHERS), options, ({ uid, status, saved }) => {
      if (saved) this.#unsaved.delete(uid);
      else this.#unsaved.set(uid, status);
      onStatus(uid, status);
    });
  }
}
