import { basename, dirname } from 'node:path';
import { readMarker } from '../pod-dir/marker.js';
import type { BatchJob } from './batch-system.js';
import type { PodStore } from './store/pod-store.js';
import type { StorageGuard } from './store/storage-guard.js';

/** Tells which jobs of a listing are one store's, however the store's path was spelt when they were submitted. */
export class ListedJobs {
  readonly #store: PodStore;
  readonly #guard: StorageGuard;
  /** The paths that are known to lead to the store. */
  readonly #spellings: Set<string>;

  constructor(store: PodStore, guard: StorageGuard) {
    this.#store = store;
    this.#guard = guard;
    this.#spellings = new Set([store.path]);
  }

  /** By pod UID. A job under a path that no longer leads to the store counts only if its pod knows its id. */
  async byPod(jobs: BatchJob[], idOf: (uid: string) => string | undefined): Promise<Map<string, BatchJob[]>> {
    const alike = jobs.filter(({ directory }) => basename(dirname(directory)) === basename(this.#store.path));
    const folders = new Set(alike.map(({ directory }) => dirname(directory)));
    await Promise.all([...folders].map((folder) => this.#learn(folder)));
    const byPod = new Map<string, BatchJob[]>();
    for (const job of jobs) {
      const uid = basename(job.directory);
      if (!this.#spellings.has(dirname(job.directory)) && idOf(uid) !== job.id) continue;
      byPod.set(uid, [...(byPod.get(uid) ?? []), job]);
    }
    return byPod;
  }

  async #learn(folder: string): Promise<void> {
    if (this.#spellings.has(folder)) return;
    const marker = await this.#guard.read(folder, () => readMarker(folder)).catch(() => undefined);
    if (marker && marker.id === this.#store.identity.id) this.#spellings.add(folder);
  }
}
