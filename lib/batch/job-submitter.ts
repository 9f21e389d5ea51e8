import { setMaxListeners } from 'node:events';
import { messageOf } from '../common/logger.js';
import { retry } from '../common/retry.js';
import { pause } from '../common/time.js';
import { isDiskFull, uniqueSuffix } from '../pod-dir/files.js';
import type { RunPlan } from '../pod-dir/plan.js';
import { findProviderError, hasCode, type PodUpdate, type ResolvedPod } from '../provider/index.js';
import type { BatchSystem, JobSettings, Submission } from './batch-system.js';
import type { HostPaths } from './host-paths.js';
import { ImageEdits } from './image-edits.js';
import type { JobQueue } from './job-queue.js';
import type { PodJob } from './job/pod-job.js';
import type { Pace } from './options.js';
import type { PodImages } from './pod-images.js';

export interface SubmitterSite {
  system: BatchSystem;
  queue: JobQueue;
  pace: Pace;
  paths: HostPaths;
  images: PodImages | undefined;
  /** The machines on which other pods hold a port that this one declares. */
  hostsToAvoid(job: PodJob): string[];
}

/** How long a submission by another process is given to arrive. A later one makes a duplicate that runs nothing. */
const FOREIGN_SUBMISSION_MS = 15_000;
const RETRY = { firstMs: 1000, maxMs: 30_000 };
const DISK_ERRORS = /\b(ENOSPC|EDQUOT|EFBIG|EIO|EROFS|ESTALE|ENOTCONN)\b/;

/** Takes a stored pod to a submitted job: paths, images, plan, submission. It can begin anew at any point. */
export class JobSubmitter {
  readonly #site: SubmitterSite;
  /** Marks the submissions of this process. */
  readonly #mark = JSON.stringify(uniqueSuffix());
  readonly #launches = new WeakMap<PodJob, AbortController>();
  readonly #edits = new WeakMap<PodJob, ImageEdits>();
  /** The pods whose plans may lack an image, once they have a job. */
  readonly #edited = new WeakSet<PodJob>();

  constructor(site: SubmitterSite) {
    this.#site = site;
  }

  /** Call it when a pod is added. `fresh` is the pod itself if this process has just stored it. */
  adopt(job: PodJob, fresh: ResolvedPod | undefined): void {
    if (!fresh) this.#edited.add(job);
    this.track(job, fresh);
  }

  /** Call it whenever a pod changes. */
  track(job: PodJob, fresh?: ResolvedPod): void {
    const launch = this.#launches.get(job);
    if (job.step.do === 'submit' && !job.signal.aborted) {
      if (!launch) void this.#launch(job, fresh);
      return;
    }
    this.#launches.delete(job);
    launch?.abort();
    if (job.signal.aborted) return;
    if (this.#edited.delete(job)) this.#editsOf(job)?.catchUp();
    this.#editsOf(job)?.replaceMissing();
  }

  /** Call it once an update is stored. */
  noteUpdate(job: PodJob, update: PodUpdate): void {
    this.#site.images?.noteUpdate(job, update);
    if (update.containers.length > 0 || update.ephemeralContainers?.length) this.#edited.add(job);
    this.track(job);
  }

  #editsOf(job: PodJob): ImageEdits | undefined {
    const { system, images } = this.#site;
    if (images && !this.#edits.has(job)) this.#edits.set(job, new ImageEdits(job, system, images));
    return this.#edits.get(job);
  }

  /** Never throws: what goes wrong shows on the pod. */
  async #launch(job: PodJob, fresh: ResolvedPod | undefined): Promise<void> {
    const launch = new AbortController();
    const { signal } = launch;
    setMaxListeners(0, signal);
    this.#launches.set(job, launch);
    let isPlanned = false;
    let failures = 0;
    const attempt = async (): Promise<void> => {
      while (!signal.aborted) {
        // A pod can be large, so it is not kept between tries.
        const given = fresh;
        fresh = undefined;
        if (!given) await this.#settleEarlierSubmission(job, signal);
        if (!isPlanned) await this.#plan(job, given ?? (await this.#read(job)), signal);
        isPlanned = true;
        await this.#site.queue.submit(failures, () => this.#submit(job, given, signal), signal);
      }
    };
    const onFailure = async (error: unknown, count: number): Promise<void> => {
      failures = count;
      await this.#show(job, error).catch((cause: unknown) => job.warn('cannot fail a pod', cause));
    };
    // A compute node that has lost the shared disk is given time: by default 10, 20 and 40 s.
    const replaced = job.state.retired.length;
    if (replaced > 0) await pause(this.#site.pace.filesMs * 2 ** replaced, signal);
    await retry(attempt, { ...RETRY, signal, onFailure }).catch(() => undefined);
  }

  async #show(job: PodJob, error: unknown): Promise<void> {
    const known = findProviderError(error);
    const message = messageOf(error);
    const isOfDisk = isDiskFull(error) || DISK_ERRORS.test(message);
    const reason = known?.reason ?? (isOfDisk ? 'StorageUnavailable' : 'SubmissionFailed');
    if (known?.code !== 'Rejected') return job.showObstacle({ reason, message });
    job.logger.info('pod refused', { reason, detail: message });
    await job.endUnstarted({ reason, message }).catch((cause: unknown) => {
      job.showObstacle({ reason, message });
      throw cause;
    });
  }

  async #read(job: PodJob): Promise<ResolvedPod> {
    const pod = await job.directory.resolved();
    if (!pod) throw new Error(`the pod's files are missing from ${job.directory.path}`);
    return pod;
  }

  /** Returns only if no earlier submission made a job. Otherwise the launch is aborted. */
  async #settleEarlierSubmission(job: PodJob, signal: AbortSignal): Promise<void> {
    const { mark } = await job.reload();
    signal.throwIfAborted();
    if (mark !== undefined) {
      if (mark !== this.#mark) await this.#awaitForeignSubmission(job, signal);
      // Twice: a controller that wakes up may answer a query before a submission that had been waiting longer.
      await this.#site.queue.nextListing(signal);
      await this.#site.queue.nextListing(signal);
      await job.reload();
      signal.throwIfAborted();
      await job.files.forgetSubmission(mark);
    }
    job.take({ saw: 'no-job-made' });
    signal.throwIfAborted();
  }

  /** Counted from when it was begun, since a wait that began anew with each process might never end. */
  async #awaitForeignSubmission(job: PodJob, signal: AbortSignal): Promise<void> {
    const message = `Waiting to see whether a submission by another process has made a ${this.#site.system.name} job`;
    job.showObstacle({ reason: 'SubmissionInDoubt', message });
    const ageMs = await job.files.submissionAgeMs();
    if (ageMs < FOREIGN_SUBMISSION_MS) await pause(FOREIGN_SUBMISSION_MS - ageMs, signal);
    signal.throwIfAborted();
  }

  async #plan(job: PodJob, pod: ResolvedPod, signal: AbortSignal): Promise<void> {
    const { system, paths } = this.#site;
    const settings = system.settings?.(pod) ?? {};
    const { env, passEnv, scratch, logBytes, address, portWaitSeconds, ranks, endTimeCommand } = settings;
    paths.addScratch(scratch);
    const hostPaths = await paths.ofVolumes(pod, job.directory.holder);
    const launcher = await this.#launcherFor(job, pod, settings, signal);
    const site = { env, passEnv, scratch, logBytes, address, portWaitSeconds, ranks, endTimeCommand };
    signal.throwIfAborted();
    await job.directory.writePlan({ ...site, launcher, hostPaths });
  }

  async #launcherFor(
    job: PodJob,
    pod: ResolvedPod,
    settings: JobSettings,
    signal: AbortSignal,
  ): Promise<RunPlan['launcher']> {
    const { paths, images } = this.#site;
    if (!images) return { kind: 'host' };
    const binds = [];
    for (const bind of settings.apptainer?.binds ?? []) {
      binds.push({ ...bind, source: await paths.existing(bind.source, 'bind') });
    }
    job.showObstacle(undefined);
    const pull = async ({ name }: { name: string }) =>
      [name, await images.pull({ job, pod, container: name, settings, mayReject: true, signal })] as const;
    const pulled = await Promise.all([...pod.initContainers, ...pod.containers].map(pull));
    return { ...settings.apptainer, kind: 'apptainer', binds, images: Object.fromEntries(pulled) };
  }

  async #submit(job: PodJob, given: ResolvedPod | undefined, signal: AbortSignal): Promise<void> {
    const { directory, files } = job;
    const pod = given ?? (await this.#read(job));
    const runner = await directory.storedRunner();
    if (!(await files.beginSubmission(this.#mark)) || signal.aborted) return;
    job.take({ saw: 'submission-begin' });
    try {
      const id = await this.#call({
        pod,
        directory: directory.path,
        outputFile: files.output,
        command: (node) => directory.runnerCommand(node, runner),
        avoidHosts: pod.network?.mode === 'cluster' ? [] : this.#site.hostsToAvoid(job),
      });
      // First, so that whoever sees the id in a report can count on the next executor knowing it.
      await job.saveJobId(id);
      job.take({ saw: 'submitted', id, at: performance.now() });
      if (job.state.ending && job.state.runner.is === 'absent') this.#site.queue.cancelSoon(id);
    } catch (error) {
      const isRefusal = hasCode(error, 'Rejected') || hasCode(error, 'Waiting');
      if (isRefusal) await files.forgetSubmission(this.#mark).catch(() => undefined);
      job.take({ saw: isRefusal ? 'no-job-made' : 'submission-unanswered' });
      throw error;
    }
  }

  /** The pod's deletion does not cut this short: it is better to learn the id, and cancel the job. */
  async #call(submission: Submission): Promise<string> {
    const { system, queue } = this.#site;
    try {
      return await queue.call((signal) => system.submit(submission, signal));
    } catch (error) {
      if (submission.avoidHosts.length === 0 || !hasCode(error, 'Rejected')) throw error;
      // No other machine may fit. The runner then waits for the port, and says so.
      return this.#call({ ...submission, avoidHosts: [] });
    }
  }
}
