import { randomBytes } from 'node:crypto';
import type { Dirent } from 'node:fs';
import { readdir, rename, rm, stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { errnoOf, ifAbsent, makeFolder, syncFolder, uniqueSuffix, writeNew } from '../../pod-dir/files.js';
import {
  encode,
  fileName,
  FILES,
  FORMAT_VERSION,
  type PodRecord,
  type RunnerStatus,
  WATCHERS,
} from '../../pod-dir/format.js';
import { lookInStore } from '../../pod-dir/marker.js';
import { removeTree } from '../../pod-dir/remove-tree.js';
import type { Owner, ResolvedPod } from '../../provider/index.js';
import { listenForStatus, type WatchOptions } from '../control/status-listener.js';
import { PodDirectory, type StoreShare } from './pod-directory.js';
import { RunnerCopy } from './runner-copy.js';
import { StoreIdentity } from './store-identity.js';

const ABANDONED_AFTER_MS = 10 * 60_000;

async function fill(draft: string, { pod, ...resolved }: ResolvedPod, store: string): Promise<void> {
  const { uid, namespace, name } = resolved;
  const createdAt = new Date().toISOString();
  const record: PodRecord = { version: FORMAT_VERSION, uid, namespace, name, createdAt, pod, store };
  const write = (file: string, text: string): Promise<void> => writeNew(join(draft, file), text, { sync: true });
  for (const folder of ['.', FILES.secret, FILES.updates]) await makeFolder(join(draft, folder));
  const results = await Promise.allSettled([
    write(FILES.record, encode(record)),
    write(FILES.resolved, encode(resolved)),
    write(FILES.key, randomBytes(32).toString('hex')),
  ]);
  for (const result of results) if (result.status === 'rejected') throw result.reason;
}

/** A folder of pod directories, one per UID, on the shared file system. Several executors may use it at once. */
export class PodStore {
  readonly path: string;
  readonly identity: StoreIdentity;
  readonly #share: StoreShare;

  /** Touches nothing. The folder is made, with mode 0700, for the first pod. */
  constructor(path: string, owner?: Owner) {
    this.path = resolve(path);
    this.identity = new StoreIdentity(this.path, owner);
    this.#share = { identity: this.identity, runner: new RunnerCopy(this.path), unsaved: new Map() };
  }

  /** The handle on a pod's directory, which need not exist. Handles are cheap and hold nothing open. */
  open(uid: string): PodDirectory {
    return new PodDirectory(join(this.path, fileName(uid)), this.#share);
  }

  /** Stores a pod, whole or not at all. If its directory exists it is left as it is, and `created` is false. */
  async create(pod: ResolvedPod): Promise<{ directory: PodDirectory; created: boolean }> {
    const directory = this.open(pod.uid);
    const id = await this.identity.establish();
    const draft = join(this.path, `.new-${uniqueSuffix()}`);
    try {
      await fill(draft, pod, id);
      await rename(draft, directory.path);
      await syncFolder(this.path);
      return { directory, created: true };
    } catch (error) {
      await rm(draft, { recursive: true, force: true });
      if (errnoOf(error) === 'ENOTEMPTY' || errnoOf(error) === 'EEXIST') return { directory, created: false };
      throw error;
    }
  }

  /** The UIDs of the stored pods. It throws if the store is away, and clears what a crash left half made. */
  async list(): Promise<string[]> {
    const read = (): Promise<Dirent[] | undefined> => readdir(this.path, { withFileTypes: true }).catch(ifAbsent);
    const entries = (await lookInStore(this.path, this.identity.id, read)) ?? [];
    const names = entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name);
    for (const name of names.filter((each) => /^\.(new|old)-/.test(each))) await this.#removeIfAbandoned(name);
    return names.filter((name) => !name.startsWith('.'));
  }

  /**
   * Has runners send each new status here, until the result is closed. Statuses of one pod may repeat or come late, so
   * go by `revision`. A runner that cannot reach this host sends nothing, so poll `PodDirectory.status` as well.
   */
  watch(
    onStatus: (uid: string, status: RunnerStatus) => void,
    options: WatchOptions = {},
  ): Promise<{ close(): Promise<void> }> {
    return listenForStatus(join(this.path, WATCHERS), options, ({ uid, status, saved }) => {
      if (saved) this.#share.unsaved.delete(uid);
      else this.#share.unsaved.set(uid, status);
      onStatus(uid, status);
    });
  }

  async #removeIfAbandoned(name: string): Promise<void> {
    const path = join(this.path, name);
    const found = await stat(path).catch(ifAbsent);
    if (found && Date.now() - found.ctimeMs > ABANDONED_AFTER_MS) await removeTree(path).catch(() => undefined);
  }
}
