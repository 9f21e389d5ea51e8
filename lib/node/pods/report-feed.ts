import { EventEmitter, once } from 'node:events';
import { messageWithCauses } from '../../common/logger.js';
import { Alarm, backoffMs, pause, untilAborted } from '../../common/time.js';
import { hasCode, type Logger, type PodRef } from '../../provider/index.js';
import type { ProviderCalls } from './provider-calls.js';

/** While reports are pushed, a list is needed only to find orphans and lost pods. */
const LIST_WHILE_WATCHING_MS = 30_000;
const LONGEST_RETRY_MS = 3000;

/** The provider's answer to a list. Its reports have not been checked. */
export interface ProviderListing {
  reports: unknown[];
  backend: string;
  /** When the list began. */
  listedAt: number;
  /** The pods of which there has been news since then. */
  outdated: ReadonlySet<string>;
}

export interface ReportSink {
  handedOverTo(backend: string): PodRef[];
  report(report: unknown, backend: string): void;
  listing(listing: ProviderListing): void;
  cannotList(problem: string): void;
}

/** Brings in a provider's reports: pushed if it can push, polled if it cannot, and listed now and then in any case. */
export class ReportFeed {
  readonly #calls: ProviderCalls;
  readonly #sink: ReportSink;
  readonly #pollMs: number;
  readonly #logger: Logger;
  readonly #alarm = new Alarm();
  readonly #lists = new EventEmitter();
  #watch: { backend: string; abort: AbortController } | undefined;
  /** Set while a list is under way. */
  #outdated: Set<string> | undefined;
  /** Why the last list failed, if it did. */
  problem: string | undefined;

  constructor(calls: ProviderCalls, sink: ReportSink, pollMs: number, logger: Logger) {
    this.#calls = calls;
    this.#sink = sink;
    this.#pollMs = pollMs;
    this.#logger = logger;
  }

  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => {
      this.#alarm.ring();
      this.#watch?.abort.abort();
    });
    await Promise.all([this.#poll(signal), this.#keepWatching(signal)]);
  }

  listSoon(): void {
    this.#alarm.ring();
  }

  /** Resolves once a list has succeeded or failed. */
  async nextList(signal: AbortSignal): Promise<void> {
    this.listSoon();
    await once(this.#lists, 'tried', { signal });
  }

  /** Says that a list which is under way may be out of date about a pod. */
  outdate(uid: string): void {
    this.#outdated?.add(uid);
  }

  async #poll(signal: AbortSignal): Promise<void> {
    let failures = 0;
    while (!signal.aborted) {
      const problem = await this.#list(signal).then(() => undefined, messageWithCauses);
      if (signal.aborted) return;
      this.#takeOutcome(problem);
      failures = problem === undefined ? 0 : failures + 1;
      const retryMs = backoffMs(failures, this.#pollMs, Math.max(this.#pollMs, LONGEST_RETRY_MS));
      await pause(failures > 0 ? retryMs : this.#pollMs, signal);
      if (failures === 0 && this.#watch) await this.#alarm.wait(LIST_WHILE_WATCHING_MS);
    }
  }

  #takeOutcome(problem: string | undefined): void {
    if (problem !== undefined) this.#sink.cannotList(problem);
    if (problem !== this.problem) {
      if (problem === undefined) this.#logger.info('the provider answers again');
      else this.#logger.warn("cannot list the provider's pods", { error: problem });
    }
    this.problem = problem;
    this.#lists.emit('tried');
  }

  async #list(signal: AbortSignal): Promise<void> {
    const calls = this.#calls;
    const [backend] = await Promise.all([calls.readBackend(signal), calls.readFeatures(signal)]);
    if (this.#watch && this.#watch.backend !== backend) this.#watch.abort.abort();
    const outdated = new Set<string>();
    const listedAt = Date.now();
    const handedOver = this.#sink.handedOverTo(backend);
    this.#outdated = outdated;
    try {
      const reports: unknown = await calls.call('listPods', signal, { backend }, (ctx) =>
        calls.provider.listPods({ ...ctx, handedOver }),
      );
      if (!Array.isArray(reports)) throw new Error('listPods must return an array of reports');
      this.#sink.listing({ reports, backend, listedAt, outdated });
    } finally {
      this.#outdated = undefined;
    }
  }

  async #keepWatching(signal: AbortSignal): Promise<void> {
    let failures = 0;
    while (this.#calls.provider.watchPods && !signal.aborted) {
      const began = Date.now();
      const isSupported = await this.#watchOnce(signal);
      this.listSoon();
      failures = Date.now() - began > LONGEST_RETRY_MS ? 1 : failures + 1;
      // An executor that cannot push today may be upgraded tomorrow.
      await pause(isSupported ? backoffMs(failures, 100, LONGEST_RETRY_MS) : LIST_WHILE_WATCHING_MS, signal);
    }
  }

  /** Resolves when the watch has ended, with false if the provider cannot push. */
  async #watchOnce(signal: AbortSignal): Promise<boolean> {
    const calls = this.#calls;
    const abort = new AbortController();
    try {
      // Without the features, a report cannot be turned into a status.
      const [backend] = await Promise.all([calls.readBackend(signal), calls.readFeatures(signal)]);
      signal.throwIfAborted();
      this.#watch = { backend, abort };
      const take = (report: unknown): void => {
        if (!abort.signal.aborted) this.#sink.report(report, backend);
      };
      const ctx = calls.context(abort.signal, { backend });
      await untilAborted(abort.signal, async () => calls.provider.watchPods?.(take, ctx));
    } catch (error) {
      if (hasCode(error, 'NotSupported')) return false;
      if (this.#watch && !abort.signal.aborted) calls.logFailure('watchPods', error);
    } finally {
      this.#watch = undefined;
    }
    // A watch breaks when its executor ends, and the next one may stand for another backend.
    if (!abort.signal.aborted) calls.backend = undefined;
    abort.abort();
    return true;
  }
}
