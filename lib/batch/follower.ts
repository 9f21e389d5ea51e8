import { messageOf } from '../common/logger.js';
import { pause } from '../common/time.js';
import type { BatchJob } from './batch-system.js';
import { JobQueue, type Listing, type QueueObserver, type QueueSite } from './job-queue.js';
import { type Urgency, urgencyOf } from './job/next-step.js';
import type { PodJob } from './job/pod-job.js';

/** Runners push their statuses, so reading them is a fallback, spread over several rounds when there are many. */
const READS_PER_ROUND = { started: 500, queued: 100 };
const QUESTIONS_PER_ROUND = 20;
/** After so many questions that find no job gone, it is the listing that is wrong, and more would tell nothing. */
const FRUITLESS_QUESTIONS = 3;
/** A batch system may move all its estimates at once. The pods that start soonest are told first. */
const ESTIMATES = { count: 10, perMs: 30_000 };

const DIRECTORY_STEPS = ['withdraw', 'check-runner', 'conclude'];

/** Moves a member behind the others. */
function sendBack<T>(set: Set<T>, member: T): void {
  if (set.delete(member)) set.add(member);
}

/** Keeps the pods that have a job up to date, and has each one's next step taken. No pod waits for another. */
export class Follower implements QueueObserver {
  readonly queue: JobQueue;
  readonly #site: QueueSite;
  readonly #distribute: (listing: Listing | undefined) => Promise<void>;
  /** Those read longest ago come first. */
  readonly #followed = new Set<PodJob>();
  /** Those asked for longest ago come first. */
  readonly #missing = new Set<PodJob>();
  readonly #inDoubt = new Set<PodJob>();
  readonly #advancing = new Set<PodJob>();
  #isReading = false;
  #isInquiring = false;
  #estimates = { since: -Infinity, shown: 0 };

  /** `distribute` gives each pod its part of a listing. */
  constructor(site: QueueSite, distribute: (listing: Listing | undefined) => Promise<void>) {
    this.#site = site;
    this.#distribute = distribute;
    this.queue = new JobQueue(site, this);
  }

  /** Call it whenever a pod changes. */
  track(job: PodJob): void {
    const urgency = urgencyOf(job.state);
    if (urgency === 'never') return this.forget(job);
    const before = this.urgency();
    this.#followed.add(job);
    if (urgency === 'soon') this.#inDoubt.add(job);
    else this.#inDoubt.delete(job);
    if (job.step.do === 'find') this.#missing.add(job);
    else this.#missing.delete(job);
    if (this.urgency() !== before) this.queue.poll();
    if (!this.#isReading) void this.#keepReading();
  }

  forget(job: PodJob): void {
    for (const set of [this.#followed, this.#inDoubt, this.#missing]) set.delete(job);
  }

  urgency(): Urgency {
    if (this.#inDoubt.size > 0) return 'soon';
    return this.#followed.size > 0 ? 'routine' : 'never';
  }

  async observe(listing: Listing | undefined): Promise<void> {
    await this.#distribute(listing);
    if (!listing) return;
    this.#showEstimates();
    for (const job of this.#followed) {
      const { job: word, runner } = job.state;
      const hasJustStarted = word.is === 'listed' && word.job.state === 'running' && runner.is === 'absent';
      const hasJustGone = word.is === 'missing' && word.listings === 1 && runner.is === 'started';
      if (hasJustStarted || hasJustGone || DIRECTORY_STEPS.includes(job.step.do)) this.#advance(job);
    }
    if (!this.#isInquiring) void this.#inquire();
  }

  async #keepReading(): Promise<void> {
    const { pace, closed } = this.#site;
    this.#isReading = true;
    while (this.#followed.size > 0 && !closed.aborted) {
      await pause(pace.filesMs, closed);
      const left = { ...READS_PER_ROUND };
      for (const job of [...this.#followed]) {
        const kind = job.state.runner.is === 'absent' && job.state.job.is === 'listed' ? 'queued' : 'started';
        if (left[kind] <= 0 && !DIRECTORY_STEPS.includes(job.step.do)) continue;
        left[kind]--;
        sendBack(this.#followed, job);
        this.#advance(job);
      }
    }
    this.#isReading = false;
  }

  #advance(job: PodJob): void {
    if (this.#advancing.has(job) || this.#site.closed.aborted) return;
    this.#advancing.add(job);
    void job.advance().finally(() => this.#advancing.delete(job));
  }

  #showEstimates(): void {
    const now = performance.now();
    if (now - this.#estimates.since >= ESTIMATES.perMs) this.#estimates = { since: now, shown: 0 };
    const moved = [...this.#followed].filter((job) => job.betterEstimate !== undefined);
    const soonestFirst = moved.sort((a, b) => (a.betterEstimate ?? 0) - (b.betterEstimate ?? 0));
    for (const job of soonestFirst.slice(0, ESTIMATES.count - this.#estimates.shown)) {
      this.#estimates.shown++;
      job.showEstimate();
    }
  }

  /** Learns what became of the jobs that listings lack. */
  async #inquire(): Promise<void> {
    this.#isInquiring = true;
    let fruitless = 0;
    for (const job of [...this.#missing].slice(0, QUESTIONS_PER_ROUND)) {
      sendBack(this.#missing, job);
      if (!(await this.#find(job))) fruitless++;
      if (fruitless >= FRUITLESS_QUESTIONS) break;
    }
    await this.#recall();
    this.#isInquiring = false;
  }

  /** False if the job is still there, or there is no answer. */
  async #find(job: PodJob): Promise<boolean> {
    const { step } = job;
    const { system } = this.#site;
    if (step.do !== 'find' || !system.find) return true;
    const begunAt = performance.now();
    try {
      const found = await this.queue.call(async (signal) =>
        system.find?.({ id: step.id, directory: job.directory.path }, signal),
      );
      // A batch system that lost its state gives old ids to new jobs.
      const own = found && (found.directory === '' || found.directory.includes(job.ref.uid)) ? found : undefined;
      job.take({ saw: 'found', id: step.id, job: own, begunAt });
      job.cancelUnwanted(own ? [own] : [], begunAt);
      if (own?.state === 'ended') this.#advance(job);
      return !own || own.state === 'ended';
    } catch (error) {
      job.logger.debug('cannot ask for a job', { job: step.id, error: messageOf(error) });
      return false;
    }
  }

  async #recall(): Promise<void> {
    const forgotten = [...this.#followed].filter((job) => job.step.do === 'recall');
    const questions = await Promise.all(forgotten.map((job) => job.historyQuestion()));
    const asked = questions.filter((question) => question !== undefined);
    if (asked.length === 0) return;
    const begunAt = performance.now();
    const answers = await this.#history(asked);
    const askedIds = new Set(asked.map(({ id }) => id));
    for (const job of forgotten) {
      const { step, ref } = job;
      if (step.do !== 'recall' || !askedIds.has(step.id)) continue;
      const own = answers.find(({ id, directory }) => id === step.id && directory.includes(ref.uid));
      job.take({ saw: 'recalled', id: step.id, job: own, begunAt });
      this.#advance(job);
    }
  }

  async #history(asked: { id: string; directory: string; output: string }[]): Promise<BatchJob[]> {
    try {
      return await this.queue.call(async (signal) => (await this.#site.system.history?.(asked, signal)) ?? []);
    } catch (error) {
      this.#site.logger.warn('cannot learn how jobs ended', { error: messageOf(error) });
      return [];
    }
  }
}
