import { stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import pLimit from 'p-limit';
import { messageOf } from '../common/logger.js';
import { type PodRef, type PodReport, ProviderError, type ResolvedPod } from '../provider/index.js';
import { ifAbsent, revalidate } from '../pod-dir/files.js';
import type { RunnerStatus } from '../pod-dir/format.js';
import { PodStore } from './store/pod-store.js';
import type { BatchJob } from './batch-system.js';
import type { Follower } from './follower.js';
import type { JobSubmitter } from './job-submitter.js';
import { type JobSite, PodJob } from './pod-job.js';
import { Tombstones } from './tombstones.js';

export interface OwnerSite extends JobSite {
  follower: Follower;
  launcher: JobSubmitter;
  closed: AbortSignal;
}

const PARALLEL_LOADS = 16;
/** How long to look out for the job of a deleted pod whose submission had no answer. */
const LATE_JOB_MS = 60_000;

/** The pods of one node of one cluster, which have a folder to themselves. Other executors may be using it too. */
export class OwnerPods {
  readonly #site: OwnerSite;
  readonly store: PodStore;
  readonly watchers = new Set<(report: PodReport) => void>();
  readonly #jobs = new Map<string, PodJob>();
  readonly #turns = new Map<string, Promise<unknown>>();
  readonly #tombstones: Tombstones;
  #listener: { close(): Promise<void> } | undefined;

  constructor(folder: string, site: OwnerSite) {
    this.#site = site;
    this.store = new PodStore(folder);
    this.#tombstones = new Tombstones(join(folder, '.deleted'));
  }

  get jobs(): PodJob[] {
    return [...this.#jobs.values()];
  }

  async open(address: string | undefined): Promise<void> {
    // An executor that died may have left the job of a deleted pod behind.
    if (await this.#tombstones.any()) this.#site.queue.poll(0);
    this.#listener = await this.store.watch((uid, status) => this.#onStatus(uid, status), { address });
  }

  async close(): Promise<void> {
    for (const job of this.jobs) job.launch.abort();
    await this.#listener?.close();
  }

  async find(uid: string): Promise<PodJob | undefined> {
    return this.#jobs.get(uid) ?? this.#inTurn(uid, () => this.#load(uid));
  }

  /** Catches up with what other executors have made and removed. Gives the UIDs of the pods that cannot be read. */
  async rescan(): Promise<Set<string>> {
    const known = this.jobs;
    const stored = new Set(await this.store.list());
    for (const job of known) if (!stored.has(job.ref.uid) && !this.#turns.has(job.ref.uid)) this.#drop(job);
    const unreadable = new Set<string>();
    const limit = pLimit(PARALLEL_LOADS);
    await Promise.all(
      [...stored]
        .filter((uid) => !this.#jobs.has(uid))
        .map((uid) =>
          limit(() => this.find(uid)).catch((error: unknown) => {
            this.#site.logger.error('cannot read the directory of a pod', { uid, error: messageOf(error) });
            unreadable.add(uid);
          }),
        ),
    );
    await this.#tombstones.prune();
    return unreadable;
  }

  /** Stores the pod and begins its launch, unless it is there already. */
  create(pod: ResolvedPod): Promise<{ job: PodJob; created: boolean }> {
    return this.#inTurn(pod.uid, async () => {
      const { directory, created } = this.#jobs.has(pod.uid)
        ? { directory: undefined, created: false }
        : await this.store.create(pod);
      // Looked for after storing, so that a deletion by another executor either sees the pod or is seen here.
      const isDeleted = await this.#tombstones.has(pod.uid);
      if (isDeleted && created) await directory?.remove();
      const job = isDeleted ? undefined : created ? this.#add(this.#newJob(pod), pod) : await this.#load(pod.uid);
      if (!job) throw new ProviderError('Rejected', 'the pod has been deleted');
      return { job, created };
    });
  }

  /** Returns once nothing of the pod can run, and its directory is gone. */
  async delete(uid: string, signal: AbortSignal): Promise<void> {
    await this.#tombstones.add(uid);
    const job = await this.#inTurn(uid, () => this.#load(uid));
    if (!job) return;
    job.launch.abort();
    // On a full disk this fails, and cancelling has to do.
    await job.stop(0).catch((error: unknown) => job.warn('cannot stop a pod', error));
    await job.submitting?.catch(() => undefined);
    if (job.mayRun) await this.#cancel(job, signal);
    await this.#inTurn(uid, async () => {
      await job.directory.remove();
      this.#drop(job);
    });
  }

  /** Cancels the jobs in one pod directory that no pod wants: the pod is gone, or has ended and a duplicate is still queued. */
  async cancelStrays(directory: string, jobs: BatchJob[]): Promise<void> {
    const pod = this.#jobs.get(basename(directory));
    const strays = jobs.filter(({ state }) =>
      pod ? state === 'queued' && pod.isOver && !pod.needsPolling : state !== 'ended',
    );
    if (strays.length === 0) return;
    if (!pod) await revalidate(this.store.path);
    if (pod || !(await stat(directory).catch(ifAbsent))) for (const { id } of strays) this.#site.queue.cancelSoon(id);
  }

  async #cancel(job: PodJob, signal: AbortSignal): Promise<void> {
    const { queue, systemName } = this.#site;
    if (job.id === undefined) {
      await queue.nextListing(signal);
      queue.poll(LATE_JOB_MS);
    }
    if (job.id === undefined) return;
    await queue.cancel(job.id).catch((error: unknown) => {
      throw new Error(`cannot cancel ${systemName} job ${job.id}: ${messageOf(error)}`, { cause: error });
    });
    // A job whose runner has not started can no longer run the pod. Any other is waited for.
    if (!(await job.directory.preventStart().catch(() => false))) await job.conditions.until(() => !job.mayRun, signal);
  }

  #onStatus(uid: string, status: RunnerStatus): void {
    this.find(uid)
      .then((job) => job?.takeStatus(status))
      .catch((error: unknown) =>
        this.#site.logger.warn('cannot take the status of a pod', { uid, error: messageOf(error) }),
      );
  }

  async #load(uid: string): Promise<PodJob | undefined> {
    if (this.#jobs.has(uid)) return this.#jobs.get(uid);
    const record = await this.store.open(uid).record();
    if (!record) return undefined;
    const job = this.#newJob(record);
    await job.reload();
    return this.#add(job);
  }

  #newJob({ uid, namespace, name }: PodRef): PodJob {
    return new PodJob({ uid, namespace, name }, this.store.open(uid), this.#site, (job) => {
      if (this.#jobs.get(uid) !== job) return;
      this.#site.follower.track(job);
      for (const report of this.watchers) report(job.report());
    });
  }

  #add(job: PodJob, fresh?: ResolvedPod): PodJob {
    this.#site.closed.throwIfAborted();
    this.#jobs.set(job.ref.uid, job);
    job.changed();
    void this.#site.launcher.launch(job, fresh);
    return job;
  }

  #drop(job: PodJob): void {
    job.launch.abort();
    this.#site.follower.forget(job);
    if (this.#jobs.get(job.ref.uid) === job) this.#jobs.delete(job.ref.uid);
  }

  /** Storing, loading and removing one pod take turns. */
  #inTurn<T>(uid: string, work: () => Promise<T>): Promise<T> {
    const turn = (this.#turns.get(uid) ?? Promise.resolve()).then(work, work).finally(() => {
      if (this.#turns.get(uid) === turn) this.#turns.delete(uid);
    });
    this.#turns.set(uid, turn);
    return turn;
  }
}
