import pLimit from 'p-limit';
import PQueue from 'p-queue';
import { messageOf } from '../common/logger.js';
import { Alarm, backoffMs, pause, withDeadline } from '../common/time.js';
import { hasCode, type Logger } from '../provider/index.js';
import { type BatchJob, type BatchSystem, CALL_MS } from './batch-system.js';
import { Conditions } from './conditions.js';
import type { Urgency } from './job/next-step.js';
import type { Pace } from './options.js';

/** One answer of the batch system. It may lack jobs. */
export interface Listing {
  /** By `performance.now()`. It says nothing of what happened later. */
  begunAt: number;
  jobs: BatchJob[];
}

export interface QueueObserver {
  /** How soon the pods need the batch system to be asked. */
  urgency(): Urgency;
  /** Called after each query, without a listing if it failed. */
  observe(listing: Listing | undefined): Promise<void>;
}

export interface QueueSite {
  system: BatchSystem;
  pace: Pace;
  logger: Logger;
  closed: AbortSignal;
}

const PARALLEL_SUBMISSIONS = 4;
const LONGEST_RETRY_PAUSE_MS = 10_000;
/** Pods that have failed to submit this often take turns in order, behind all that have failed less. */
const FAILURES_TO_QUEUE_LAST = 3;
const CANCEL_BATCH = 500;
const CANCEL_GATHER_MS = 50;
/** How long to look out for a job that should not exist, and that one listing may have left out. */
const LOOKOUT_MS = 60_000;
/** One failed query is not worth a status write for each waiting pod. */
const FAILURES_FOR_OUTAGE = 2;

/** Keeps the load on a batch system low: one query for all pods, a few submissions at a time, cancels in batches. */
export class JobQueue {
  readonly #site: QueueSite;
  readonly #observer: QueueObserver;
  readonly #conditions = new Conditions();
  readonly #alarm = new Alarm();
  readonly #firstTries = pLimit(PARALLEL_SUBMISSIONS);
  readonly #retries = new PQueue({ concurrency: 1 });
  readonly #cancels = pLimit(1);
  #failure: { message: string; count: number } | undefined;
  #failedRetries = 0;
  #gathering: { ids: Set<string>; sent: Promise<void> } | undefined;
  #polling: Promise<void> | undefined;
  #askedAt = -Infinity;
  #answeredFor = -Infinity;
  /** A listing is wanted that begins no sooner than this: soon, and at the routine pace. */
  #wantedFrom = -Infinity;
  #lookoutUntil = -Infinity;

  constructor(site: QueueSite, observer: QueueObserver) {
    this.#site = site;
    this.#observer = observer;
    site.closed.addEventListener('abort', () => this.#alarm.ring(), { once: true });
  }

  /** Why the last query failed, while it did. */
  get problem(): string | undefined {
    return this.#failure?.message;
  }

  /** The same, once it has lasted long enough to tell the pods. */
  get outage(): string | undefined {
    return this.#failure && this.#failure.count >= FAILURES_FOR_OUTAGE ? this.#failure.message : undefined;
  }

  /** Call it when the observer's urgency has risen. */
  poll(): void {
    this.#alarm.ring();
    this.#polling ??= this.#keepPolling();
  }

  /** Has a query begin soon. */
  askSoon(): void {
    this.#wantedFrom = performance.now();
    this.poll();
  }

  /** Keeps routine queries going for a while, though no pod may need them. */
  lookOut(): void {
    this.#lookoutUntil = performance.now() + LOOKOUT_MS;
    this.poll();
  }

  /** Waits until a query that begins from now on has been answered and observed. */
  nextListing(signal: AbortSignal): Promise<void> {
    const now = performance.now();
    this.askSoon();
    return this.#conditions.until(() => this.#answeredFor >= now, signal);
  }

  /** Runs a submission in its turn. Retries go one by one and slow down as they fail, to spare a full queue. */
  async submit(failures: number, work: () => Promise<void>, signal: AbortSignal): Promise<void> {
    const attempt = async (): Promise<void> => {
      signal.throwIfAborted();
      if (this.#failure) await this.nextListing(signal);
      await work();
    };
    if (failures === 0) return this.#firstTries(attempt);
    const retry = async (): Promise<void> => {
      if (this.#failedRetries > 0) await pause(backoffMs(this.#failedRetries, 250, LONGEST_RETRY_PAUSE_MS), signal);
      try {
        await attempt();
        this.#failedRetries = 0;
      } catch (error) {
        if (!signal.aborted && !hasCode(error, 'Rejected')) this.#failedRetries++;
        throw error;
      }
    };
    await this.#retries.add(retry, { priority: -Math.min(failures, FAILURES_TO_QUEUE_LAST) });
  }

  cancel(id: string): Promise<void> {
    if (!this.#gathering || this.#gathering.ids.size >= CANCEL_BATCH) {
      const ids = new Set<string>();
      const sent = this.#cancels(async () => {
        await pause(CANCEL_GATHER_MS);
        if (this.#gathering?.ids === ids) this.#gathering = undefined;
        await this.call((signal) => this.#site.system.cancel([...ids], signal));
      });
      this.#gathering = { ids, sent };
    }
    this.#gathering.ids.add(id);
    return this.#gathering.sent;
  }

  /** If this fails, the next query finds the job again. */
  cancelSoon(id: string): void {
    this.cancel(id).catch((error: unknown) => {
      if (this.#site.closed.aborted) return;
      this.#site.logger.warn('cannot cancel a job', { job: id, error: messageOf(error) });
      this.askSoon();
      this.lookOut();
    });
  }

  call<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return withDeadline(CALL_MS, this.#site.closed, work);
  }

  /** Resolves once polling has stopped, after `closed` has aborted. */
  async idle(): Promise<void> {
    await this.#polling;
  }

  /** The interval before the next query, if one is needed. */
  #intervalMs(): number | undefined {
    const { doubtMs, routineMs } = this.#site.pace;
    const urgency = this.#observer.urgency();
    if (urgency === 'soon' || this.#answeredFor < this.#wantedFrom) return doubtMs;
    if (urgency === 'never' && this.#answeredFor >= this.#lookoutUntil) return undefined;
    return this.#failure ? doubtMs : routineMs;
  }

  async #keepPolling(): Promise<void> {
    const { closed, logger } = this.#site;
    await pause(0, closed);
    for (let ms = this.#intervalMs(); ms !== undefined && !closed.aborted; ms = this.#intervalMs()) {
      const leftMs = this.#askedAt + ms - performance.now();
      if (leftMs > 0) {
        await this.#alarm.wait(leftMs);
        continue;
      }
      const listing = await this.#list();
      if (closed.aborted) break;
      await this.#observer
        .observe(listing)
        .catch((error: unknown) => logger.error('cannot follow jobs', { error: messageOf(error) }));
      this.#answeredFor = listing?.begunAt ?? this.#answeredFor;
      this.#conditions.check();
    }
    this.#failure = undefined;
    this.#polling = undefined;
  }

  async #list(): Promise<Listing | undefined> {
    const { system, logger, closed } = this.#site;
    const begunAt = performance.now();
    this.#askedAt = begunAt;
    try {
      const jobs = await this.call((signal) => system.list(signal));
      if (this.#failure) logger.info('the batch system answers again');
      this.#failure = undefined;
      return { begunAt, jobs };
    } catch (error) {
      if (!this.#failure && !closed.aborted) logger.warn('cannot list jobs', { error: messageOf(error) });
      const message = `${system.name} does not answer: ${messageOf(error)}`;
      this.#failure = { message, count: (this.#failure?.count ?? 0) + 1 };
      return undefined;
    }
  }
}
