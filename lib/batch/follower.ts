import pLimit from 'p-limit';
import { messageOf } from '../common/logger.js';
import type { Logger } from '../provider/index.js';
import type { BatchSystem } from './batch-system.js';
import { JobQueue, type Listing, type QueueObserver } from './job-queue.js';
import type { PodJob } from './pod-job.js';

/** Runners push their statuses, so reading their directories is a fallback, and is spread over several intervals when there are many. */
const READS_PER_INTERVAL = 500;
const PARALLEL_READS = 8;

/** Keeps the pods that have a job up to date, from one shared query and their directories. */
export class Follower implements QueueObserver {
  readonly #system: BatchSystem;
  readonly #logger: Logger;
  readonly #afterQuery: (listing: Listing | undefined) => Promise<void>;
  readonly queue: JobQueue;
  /** Those read longest ago come first. */
  readonly #followed = new Set<PodJob>();
  readonly #limit = pLimit(PARALLEL_READS);

  constructor(
    system: BatchSystem,
    intervalMs: number,
    logger: Logger,
    closed: AbortSignal,
    afterQuery: (listing: Listing | undefined) => Promise<void>,
  ) {
    this.#system = system;
    this.#logger = logger;
    this.#afterQuery = afterQuery;
    this.queue = new JobQueue(system, intervalMs, this, logger, closed);
  }

  /** Call it whenever a pod changes. */
  track(job: PodJob): void {
    if (!job.needsPolling) return this.forget(job);
    this.#followed.add(job);
    this.queue.poll();
  }

  forget(job: PodJob): void {
    this.#followed.delete(job);
  }

  isInterested(): boolean {
    return this.#followed.size > 0;
  }

  async observe(listing: Listing | undefined): Promise<void> {
    const jobs = [...this.#followed];
    const moved = jobs.filter((job) => (listing !== undefined && job.takeListing(listing)) || job.hasJobEnded);
    const due = jobs.filter((job) => job.mayHaveStarted).slice(0, READS_PER_INTERVAL);
    for (const job of due) if (this.#followed.delete(job)) this.#followed.add(job);
    // A pod is judged only by a status that was read after its job had ended.
    const read = await this.#each([...new Set([...moved, ...due])], (job) =>
      job.hasJobEnded ? job.reload() : job.readStatus(),
    );
    await this.#recall(read.filter((job) => job.isForgotten));
    await this.#each(
      read.filter((job) => job.hasJobEnded && !job.isOver),
      (job) => job.conclude(),
    );
    await this.#afterQuery(listing);
  }

  /** Gives the pods for which the work succeeded. */
  async #each(jobs: PodJob[], work: (job: PodJob) => Promise<void>): Promise<PodJob[]> {
    const results = await Promise.all(
      jobs.map((job) =>
        this.#limit(work, job).then(
          () => [job],
          (error: unknown) => {
            job.warn('cannot use the directory of a pod', error);
            return [];
          },
        ),
      ),
    );
    return results.flat();
  }

  async #recall(jobs: PodJob[]): Promise<void> {
    const byDirectory = new Map(jobs.map((job) => [job.directory.path, job]));
    const asked: { id: string; directory: string; output: string }[] = [];
    await this.#each(jobs, async ({ id, directory, files }) => {
      if (id !== undefined) asked.push({ id, directory: directory.path, output: await files.readOutput() });
    });
    if (asked.length === 0) return;
    try {
      const found = await this.queue.call(async (signal) => (await this.#system.history?.(asked, signal)) ?? []);
      for (const job of found) if (job.state === 'ended') byDirectory.get(job.directory)?.takeJob(job);
    } catch (error) {
      this.#logger.warn('cannot learn how jobs ended', { error: messageOf(error) });
    }
  }
}
