import { messageOf } from '../common/logger.js';
import { backoffMs, pause } from '../common/time.js';
import { findProviderError, type ResolvedPod } from '../provider/index.js';
import type { ImageSource } from './images/image-source.js';
import type { RunPlan } from '../pod-dir/plan.js';
import { uniqueSuffix } from '../pod-dir/files.js';
import type { BatchSystem, Submission } from './batch-system.js';
import type { HostPaths } from './host-paths.js';
import type { JobQueue } from './job-queue.js';
import { pullImages } from './pod-images.js';
import type { PodJob } from './pod-job.js';

/** How long a submission begun by another process, alive or dead, is given to arrive. A later one makes a duplicate that runs nothing. */
const FOREIGN_SUBMISSION_MS = 15_000;
const LONGEST_BACKOFF_MS = 30_000;

/** Takes a stored pod to a submitted job: paths, images, plan, submission. It can begin anew at any point, as after a crash. */
export class JobSubmitter {
  readonly #system: BatchSystem;
  readonly #queue: JobQueue;
  readonly #paths: HostPaths;
  readonly #images: ImageSource | undefined;
  /** Marks the submissions of this process. */
  readonly #mark = uniqueSuffix();

  constructor(system: BatchSystem, queue: JobQueue, paths: HostPaths, images: ImageSource | undefined) {
    this.#system = system;
    this.#queue = queue;
    this.#paths = paths;
    this.#images = images;
  }

  /** Never throws: what goes wrong shows on the pod. `fresh` is the pod itself if this process has just stored it. */
  async launch(job: PodJob, fresh?: ResolvedPod): Promise<void> {
    const { signal } = job.launch;
    let planned: ResolvedPod | undefined;
    for (let failures = 0; !signal.aborted; fresh = undefined) {
      try {
        if (!fresh) await this.#findEarlierJob(job);
        const pod = (planned ??= await this.#plan(job, fresh));
        await this.#queue.submit(failures > 0, () => this.#submit(job, pod), signal);
      } catch (error) {
        if (!signal.aborted)
          await this.#show(job, error).catch((cause: unknown) => job.warn('cannot fail a pod', cause));
        await pause(backoffMs(++failures, 1000, LONGEST_BACKOFF_MS), signal);
      }
    }
  }

  async #show(job: PodJob, error: unknown): Promise<void> {
    const known = findProviderError(error);
    const cause = { reason: known?.reason ?? 'SubmissionFailed', message: messageOf(error) };
    job.wait(cause);
    if (known?.code === 'Rejected') await job.endUnstarted(cause);
  }

  /** Returns only if no earlier submission made a job. Otherwise the launch is aborted, as it is when a query finds that job. */
  async #findEarlierJob(job: PodJob): Promise<void> {
    const { signal } = job.launch;
    await job.reload();
    const mark = await job.files.submission();
    if (mark !== undefined) {
      if (mark !== this.#mark) await this.#awaitForeignSubmission(job);
      signal.throwIfAborted();
      // Twice: a controller that wakes up may answer a query before a submission that had been waiting longer.
      await this.#queue.nextListing(signal);
      await this.#queue.nextListing(signal);
      await job.reload();
      if (await job.directory.claimant()) await job.submitted(undefined);
      if (!signal.aborted) await job.files.forgetSubmission(mark);
    }
    signal.throwIfAborted();
  }

  /** Counted from when it was begun: a wait that began anew with each process would never end for one that keeps being killed. */
  async #awaitForeignSubmission(job: PodJob): Promise<void> {
    const { signal } = job.launch;
    if (signal.aborted) return;
    job.wait({
      reason: 'SubmissionInDoubt',
      message: `Waiting to see whether a submission by another process has made a ${this.#system.name} job`,
    });
    const ageMs = await job.files.submissionAgeMs();
    if (ageMs < FOREIGN_SUBMISSION_MS) await pause(FOREIGN_SUBMISSION_MS - ageMs, signal);
  }

  async #plan(job: PodJob, fresh: ResolvedPod | undefined): Promise<ResolvedPod> {
    const pod = fresh ?? (await job.directory.resolved());
    if (!pod) throw new Error(`the pod's files are missing from ${job.directory.path}`);
    const { apptainer, imagePrefix = '', ...settings } = this.#system.settings?.(pod) ?? {};
    delete settings.warnings;
    delete settings.architecture;
    const hostPaths = await this.#paths.ofVolumes(pod);
    let launcher: RunPlan['launcher'] = { kind: 'host' };
    if (this.#images) {
      const binds = await Promise.all(
        (apptainer?.binds ?? []).map(async (bind) => ({
          ...bind,
          source: await this.#paths.existing(bind.source, 'bind'),
        })),
      );
      job.wait(undefined);
      const images = await pullImages(job, pod, {
        source: this.#images,
        prefix: imagePrefix,
        checkPath: (path) => this.#paths.check(path, 'image'),
      });
      launcher = { ...apptainer, kind: 'apptainer', binds, images };
    }
    await job.directory.writePlan({ ...settings, launcher, hostPaths });
    return pod;
  }

  async #submit(job: PodJob, pod: ResolvedPod): Promise<void> {
    const { directory, files } = job;
    const submission: Submission = {
      pod,
      directory: directory.path,
      outputFile: files.output,
      avoidHosts: [],
      command: (node) => directory.runnerCommand(node),
    };
    if (!(await files.beginSubmission(this.#mark)) || job.launch.signal.aborted) return;
    // The pod's deletion does not cut this short: it is better to learn the id, and cancel the job.
    await job.submit(this.#queue.call((signal) => this.#system.submit(submission, signal)));
  }
}
