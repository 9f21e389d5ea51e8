import { basename, join } from 'node:path';
import pLimit from 'p-limit';
import { messageOf } from '../common/logger.js';
import { withDeadline } from '../common/time.js';
import { ifDamaged } from '../pod-dir/files.js';
import type { RunnerStatus } from '../pod-dir/format.js';
import { isRemoved } from '../pod-dir/marker.js';
import { allContainers } from '../pod-spec/pods.js';
import { type Pod, type PodRef, type PodReport, ProviderError, type ResolvedPod } from '../provider/index.js';
import type { BatchJob } from './batch-system.js';
import type { Follower } from './follower.js';
import type { Listing } from './job-queue.js';
import type { JobSubmitter } from './job-submitter.js';
import { type JobSite, PodJob } from './job/pod-job.js';
import { jobIdOf } from './job/state.js';
import { ListedJobs } from './listed-jobs.js';
import { JobFiles, type Snapshot } from './store/job-files.js';
import type { PodStore } from './store/pod-store.js';
import { Tombstones } from './store/tombstones.js';

export interface OwnerSite extends JobSite {
  follower: Follower;
  submitter: JobSubmitter;
  closed: AbortSignal;
}

const PARALLEL_LOADS = 16;
/** How long a listing of pods waits for one whose directory is busy. */
const LOAD_MS = 15_000;

const portsOf = (pod: Pod | undefined): string[] =>
  (pod ? allContainers(pod) : [])
    .flatMap(({ ports = [] }) => ports)
    .map(({ containerPort, protocol = 'TCP' }) => `${containerPort}/${protocol}`);

/** The pods of one node of one cluster, which have a store to themselves. Other executors may be using it too. */
export class OwnerPods {
  readonly watchers = new Set<(report: PodReport) => void>();
  readonly #store: PodStore;
  readonly #site: OwnerSite;
  readonly #jobs = new Map<string, PodJob>();
  /** By UID: the last work in line on that pod's directory. */
  readonly #busy = new Map<string, Promise<unknown>>();
  /** By UID: why the pod cannot be read. */
  readonly #unreadable = new Map<string, string>();
  /** The ids of the jobs that `#cancelIfStray` is looking into. */
  readonly #suspects = new Set<string>();
  readonly #tombstones: Tombstones;
  readonly #listed: ListedJobs;

  constructor(store: PodStore, site: OwnerSite) {
    this.#store = store;
    this.#site = site;
    this.#tombstones = new Tombstones(join(store.path, '.deleted'));
    this.#listed = new ListedJobs(store, site.guard);
  }

  get jobs(): PodJob[] {
    return [...this.#jobs.values()];
  }

  /** An executor that died may have left the job of a deleted pod behind. */
  async lookForStrays(): Promise<void> {
    if (!(await this.#tombstones.any())) return;
    this.#site.queue.askSoon();
    this.#site.queue.lookOut();
  }

  close(): void {
    for (const job of this.jobs) this.#drop(job);
  }

  /** With more than a UID, even a pod whose record is damaged is found. */
  async find(pod: PodRef | string): Promise<PodJob | undefined> {
    const [uid, ref] = typeof pod === 'string' ? [pod] : [pod.uid, pod];
    return this.#jobs.get(uid) ?? this.#exclusively(uid, () => this.#load(uid, ref));
  }

  /** Catches up with what other executors have made and removed. Gives why each pod cannot be read that cannot. */
  async rescan(expected: PodRef[] = []): Promise<ReadonlyMap<string, string>> {
    const known = this.jobs;
    const stored = new Set(await this.#store.list());
    for (const job of known.filter(({ ref }) => !stored.has(ref.uid))) await this.#dropIfRemoved(job);
    for (const uid of this.#unreadable.keys()) if (!stored.has(uid)) this.#unreadable.delete(uid);
    const refs = new Map(expected.map((ref) => [ref.uid, ref]));
    const limit = pLimit(PARALLEL_LOADS);
    // A folder's listing can lack names too, so an expected pod is looked for by its own.
    const unloaded = [...new Set([...stored, ...refs.keys()])].filter((uid) => !this.#jobs.has(uid));
    await Promise.all(unloaded.map((uid) => limit(() => this.#tryToLoad(uid, refs.get(uid)))));
    await this.#tombstones.prune().catch(() => undefined);
    return this.#unreadable;
  }

  /** Stores the pod and begins its launch, unless it is there already. */
  create(pod: ResolvedPod): Promise<{ job: PodJob; created: boolean }> {
    return this.#exclusively(pod.uid, async () => {
      const created = !this.#jobs.has(pod.uid) && (await this.#store.create(pod)).created;
      // Looked for after storing, so that a deletion by another executor either sees the pod or is seen here.
      const isDeleted = await this.#tombstones.has(pod.uid);
      if (isDeleted && created) await this.#store.open(pod.uid).remove();
      if (!isDeleted && created) return { job: this.#add(pod, pod.pod, { fresh: pod }), created };
      const job = isDeleted ? undefined : await this.#load(pod.uid, pod);
      if (!job) throw new ProviderError('Rejected', 'the pod has been deleted');
      return { job, created };
    });
  }

  /** Returns once nothing of the pod can run, and its directory is gone. */
  async delete(pod: PodRef, signal: AbortSignal): Promise<void> {
    await this.#tombstones.add(pod.uid);
    const job = await this.#exclusively(pod.uid, () => this.#load(pod.uid, pod));
    // If its directory was removed by hand, its job is still there.
    if (!job) return this.#site.queue.lookOut();
    await job.kill(signal);
    await this.#exclusively(pod.uid, async () => {
      await job.directory.remove();
      this.#drop(job);
    });
    job.logger.info('pod removed');
  }

  takeStatus(uid: string, status: RunnerStatus): void {
    this.find(uid)
      .then((job) => job?.take({ saw: 'status', status, at: performance.now() }))
      .catch((error: unknown) => {
        this.#site.logger.warn('cannot take the status of a pod', { uid, error: messageOf(error) });
      });
  }

  /** Gives each pod its part of a listing, and cancels the jobs that no pod wants. */
  async takeListing({ jobs, begunAt }: Listing): Promise<void> {
    const idOf = (uid: string): string | undefined => {
      const job = this.#jobs.get(uid);
      return job && jobIdOf(job.state);
    };
    // So that an outage is noticed while no node calls: it explains the jobs that then fail to start.
    if (this.#jobs.size > 0) this.#store.identity.check().catch(() => undefined);
    const byPod = await this.#listed.byPod(jobs, idOf);
    const canFind = this.#site.system.find !== undefined;
    for (const job of this.jobs) {
      const own = byPod.get(job.ref.uid) ?? [];
      byPod.delete(job.ref.uid);
      if (job.step.do !== 'rest') job.take({ saw: 'listing', jobs: own, begunAt, canFind });
      job.cancelUnwanted(own, begunAt);
    }
    for (const job of [...byPod.values()].flat()) if (job.state !== 'ended') void this.#cancelIfStray(job);
  }

  /** Only a tombstone shows that the job is this store's: one that is away may have had the same path. */
  async #cancelIfStray({ id, directory }: BatchJob): Promise<void> {
    const { guard, queue, logger } = this.#site;
    const storeId = this.#store.identity.id;
    const look = async (): Promise<boolean> =>
      (await this.#tombstones.has(basename(directory))) && isRemoved(directory, storeId);
    // On a slow disk, a look for each listing would crowd out the reads that pods wait for.
    if (storeId === undefined || this.#suspects.has(id)) return;
    this.#suspects.add(id);
    const isStray = await guard.read(directory, look).catch(() => false);
    this.#suspects.delete(id);
    if (!isStray) return;
    logger.info('cancelling a job whose pod is gone', { job: id });
    queue.cancelSoon(id);
  }

  async #dropIfRemoved(job: PodJob): Promise<void> {
    if (this.#busy.has(job.ref.uid) || !(await isRemoved(job.directory.path, this.#store.identity.id))) return;
    this.#drop(job);
    if (job.step.do === 'rest') return;
    await this.#tombstones.add(job.ref.uid);
    this.#site.queue.askSoon();
    this.#site.queue.lookOut();
  }

  async #tryToLoad(uid: string, ref: PodRef | undefined): Promise<void> {
    try {
      await withDeadline(LOAD_MS, undefined, () => this.find(ref ?? uid));
      this.#unreadable.delete(uid);
    } catch (cause) {
      const error = messageOf(cause);
      if (this.#unreadable.get(uid) !== error) this.#site.logger.error('cannot read a pod', { uid, error });
      this.#unreadable.set(uid, error);
    }
  }

  async #load(uid: string, known: PodRef | undefined): Promise<PodJob | undefined> {
    if (this.#jobs.has(uid)) return this.#jobs.get(uid);
    const directory = this.#store.open(uid);
    const found = await this.#site.guard.read(directory.path, async () => {
      if (!(await directory.exists())) return undefined;
      const record = await directory.record().catch(ifDamaged);
      return { record, snapshot: await new JobFiles(directory).snapshot() };
    });
    if (!found) return undefined;
    const ref = found.record ?? known;
    if (!ref) throw new Error(`the record in ${directory.path} is missing or damaged`);
    return this.#add(ref, ref.pod, { snapshot: found.snapshot });
  }

  #add(
    { uid, namespace, name }: PodRef,
    pod: Pod | undefined,
    { fresh, snapshot }: { fresh?: ResolvedPod; snapshot?: Snapshot },
  ): PodJob {
    this.#site.closed.throwIfAborted();
    const job = new PodJob(
      {
        ref: { uid, namespace, name },
        directory: this.#store.open(uid),
        ports: portsOf(pod),
        snapshot,
        onChange: this.#onChange,
      },
      this.#site,
    );
    this.#jobs.set(uid, job);
    this.#unreadable.delete(uid);
    if (fresh) job.logger.info('pod accepted');
    this.#site.submitter.adopt(job, fresh);
    job.changed();
    return job;
  }

  readonly #onChange = (job: PodJob, isNews: boolean): void => {
    if (this.#jobs.get(job.ref.uid) !== job) return;
    this.#site.follower.track(job);
    this.#site.submitter.track(job);
    if (isNews) for (const report of this.watchers) report(job.report());
  };

  #drop(job: PodJob): void {
    job.release();
    this.#site.submitter.track(job);
    this.#site.follower.forget(job);
    if (this.#jobs.get(job.ref.uid) === job) this.#jobs.delete(job.ref.uid);
  }

  /** Storing, loading and removing one pod never overlap. */
  #exclusively<T>(uid: string, work: () => Promise<T>): Promise<T> {
    const earlier = this.#busy.get(uid) ?? Promise.resolve();
    const result = earlier.then(work, work).finally(() => {
      if (this.#busy.get(uid) === result) this.#busy.delete(uid);
    });
    this.#busy.set(uid, result);
    return result;
  }
}
