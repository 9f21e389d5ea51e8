import pLimit from 'p-limit';
import { messageOf } from '../common/logger.js';
import { backoffMs, pause, withDeadline } from '../common/time.js';
import { hasCode, type Logger } from '../provider/index.js';
import { type BatchJob, type BatchSystem, CALL_MS } from './batch-system.js';
import { Conditions } from './conditions.js';

/** One answer of the batch system. */
export interface Listing {
  /** By `performance.now()`. It says nothing of what happened later. */
  begunAt: number;
  byDirectory: Map<string, BatchJob[]>;
}

export interface QueueObserver {
  /** Whether any pod needs the batch system to be asked. */
  isInterested(): boolean;
  /** Called after each query, without a listing if it failed. */
  observe(listing: Listing | undefined): Promise<void>;
}

const PARALLEL_SUBMISSIONS = 4;
const LONGEST_RETRY_PAUSE_MS = 10_000;
const CANCEL_BATCH = 500;
const CANCEL_GATHER_MS = 50;

/** Keeps the load on a batch system low: one query per interval, a few submissions at a time, and cancels in batches. */
export class JobQueue {
  readonly #system: BatchSystem;
  readonly #intervalMs: number;
  readonly #observer: QueueObserver;
  readonly #logger: Logger;
  readonly #closed: AbortSignal;
  /** Why the last query failed, while it did. */
  problem: string | undefined;
  readonly #conditions = new Conditions();
  readonly #firstTries = pLimit(PARALLEL_SUBMISSIONS);
  readonly #retries = pLimit(1);
  readonly #cancels = pLimit(1);
  #failedRetries = 0;
  #gathering: { ids: Set<string>; sent: Promise<void> } | undefined;
  #polling: Promise<void> | undefined;
  #askedAt = -Infinity;
  #answeredFor = -Infinity;
  #wantedFrom = -Infinity;

  constructor(system: BatchSystem, intervalMs: number, observer: QueueObserver, logger: Logger, closed: AbortSignal) {
    this.#system = system;
    this.#intervalMs = intervalMs;
    this.#observer = observer;
    this.#logger = logger;
    this.#closed = closed;
  }

  /** Polls for as long as the observer is interested, and until a query that begins `forMs` from now has been answered. */
  poll(forMs?: number): void {
    if (forMs !== undefined) this.#wantedFrom = Math.max(this.#wantedFrom, performance.now() + forMs);
    this.#polling ??= this.#keepPolling();
  }

  /** Waits until a query that begins from now on has been answered and observed. */
  nextListing(signal: AbortSignal): Promise<void> {
    const now = performance.now();
    this.poll(0);
    return this.#conditions.until(() => this.#answeredFor >= now, signal);
  }

  /** Runs a submission in its turn. Retries share one lane that slows down as they fail, so a full queue is not hammered. */
  async submit(isRetry: boolean, work: () => Promise<void>, signal: AbortSignal): Promise<void> {
    const attempt = async (): Promise<void> => {
      if (this.problem !== undefined) await this.nextListing(signal);
      signal.throwIfAborted();
      await work();
    };
    if (!isRetry) return this.#firstTries(attempt);
    return this.#retries(async () => {
      if (this.#failedRetries > 0) await pause(backoffMs(this.#failedRetries, 250, LONGEST_RETRY_PAUSE_MS), signal);
      await attempt().catch((error: unknown) => {
        if (!signal.aborted && !hasCode(error, 'Rejected')) this.#failedRetries++;
        throw error;
      });
      this.#failedRetries = 0;
    });
  }

  cancel(id: string): Promise<void> {
    if (!this.#gathering || this.#gathering.ids.size >= CANCEL_BATCH) {
      const ids = new Set<string>();
      const sent = this.#cancels(async () => {
        await pause(CANCEL_GATHER_MS);
        if (this.#gathering?.ids === ids) this.#gathering = undefined;
        await this.call((signal) => this.#system.cancel([...ids], signal));
      });
      this.#gathering = { ids, sent };
    }
    this.#gathering.ids.add(id);
    return this.#gathering.sent;
  }

  /** If this fails, the next query finds the job again. */
  cancelSoon(id: string): void {
    this.cancel(id).catch((error: unknown) => {
      this.#logger.warn('cannot cancel a job', { job: id, error: messageOf(error) });
      this.poll(0);
    });
  }

  call<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return withDeadline(CALL_MS, this.#closed, work);
  }

  /** Resolves once polling has stopped, after `closed` has aborted. */
  async idle(): Promise<void> {
    await this.#polling;
  }

  async #keepPolling(): Promise<void> {
    for (;;) {
      await pause(Math.max(0, this.#askedAt + this.#intervalMs - performance.now()), this.#closed);
      if (this.#closed.aborted || !(this.#observer.isInterested() || this.#answeredFor < this.#wantedFrom)) break;
      const listing = await this.#list();
      await this.#observer
        .observe(listing)
        .catch((error: unknown) => this.#logger.error('cannot follow jobs', { error: messageOf(error) }));
      this.#answeredFor = listing?.begunAt ?? this.#answeredFor;
      this.#conditions.check();
    }
    this.problem = this.#polling = undefined;
  }

  async #list(): Promise<Listing | undefined> {
    const listing: Listing = { begunAt: (this.#askedAt = performance.now()), byDirectory: new Map() };
    try {
      for (const job of await this.call((signal) => this.#system.list(signal))) {
        const others = listing.byDirectory.get(job.directory);
        if (others) others.push(job);
        else listing.byDirectory.set(job.directory, [job]);
      }
      if (this.problem !== undefined) this.#logger.info('the batch system answers again');
      this.problem = undefined;
      return listing;
    } catch (error) {
      if (this.problem === undefined && !this.#closed.aborted)
        this.#logger.warn('cannot list jobs', { error: messageOf(error) });
      this.problem = `${this.#system.name} does not answer: ${messageOf(error)}`;
      return undefined;
    }
  }
}
