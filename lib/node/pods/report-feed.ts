import { messageOf } from '../../common/logger.js';
import { Alarm, backoffMs, pause } from '../../common/time.js';
import { hasCode, type Logger, type PodRef, type PodReport } from '../../provider/index.js';
import type { ProviderCalls } from './provider-calls.js';

/** While reports are pushed, a list is needed only to find orphans and lost pods. */
const LIST_WHILE_WATCHING_MS = 30_000;
const LONGEST_RETRY_MS = 3000;
const STATES = ['waiting', 'running', 'terminated'];

export interface ReportSink {
  handedOver(): PodRef[];
  report(report: PodReport): void;
  /** The provider's whole answer to a list that began at `listedAt`. Pods with newer news than that are named in `newer`. */
  listing(reports: PodReport[], newer: ReadonlySet<string>, listedAt: number): void;
}

/** Plain JavaScript providers get no help from the types. */
function checked(report: PodReport): PodReport {
  const { uid, name, namespace, containers } = (report as PodReport | undefined) ?? {};
  const isState = (state: unknown): boolean =>
    Object.entries(state ?? {}).filter(([key, value]) => STATES.includes(key) && value).length === 1;
  if (
    uid &&
    name &&
    namespace &&
    Array.isArray(containers) &&
    containers.every((container) => isState(container.state))
  )
    return report;
  throw new Error(
    `the report of the pod ${namespace}/${name} needs uid, namespace, name and containers, each with a state: ${STATES.join(', ')}`,
  );
}

/** Brings in the provider's reports: pushed if it can push, polled if it cannot, and listed now and then in either case. */
export class ReportFeed {
  readonly #calls: ProviderCalls;
  readonly #sink: ReportSink;
  readonly #pollMs: number;
  readonly #logger: Logger;
  /** Why the last list failed, if it did. */
  problem: string | undefined;
  #isWatching = false;
  readonly #alarm = new Alarm();
  /** Set while a list is under way. */
  #newer: Set<string> | undefined;

  constructor(calls: ProviderCalls, sink: ReportSink, pollMs: number, logger: Logger) {
    this.#calls = calls;
    this.#sink = sink;
    this.#pollMs = pollMs;
    this.#logger = logger;
  }

  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => this.#alarm.ring());
    await Promise.all([this.#poll(signal), this.#watch(signal)]);
  }

  listSoon(): void {
    this.#alarm.ring();
  }

  /** Says that a list which is under way may be out of date about a pod. */
  outdate(uid: string): void {
    this.#newer?.add(uid);
  }

  async #poll(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted;) {
      try {
        await this.#list(signal);
        if (this.problem !== undefined) this.#logger.info('the provider answers again');
        this.problem = undefined;
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        if (this.problem !== messageOf(error))
          this.#logger.warn("cannot list the provider's pods", { error: messageOf(error) });
        this.problem = messageOf(error);
        failures += 1;
      }
      await pause(
        failures > 0 ? backoffMs(failures, this.#pollMs, Math.max(this.#pollMs, LONGEST_RETRY_MS)) : this.#pollMs,
        signal,
      );
      if (failures === 0 && this.#isWatching) await this.#alarm.wait(LIST_WHILE_WATCHING_MS);
    }
  }

  async #list(signal: AbortSignal): Promise<void> {
    const calls = this.#calls;
    const sink = this.#sink;
    await calls.readFeatures(signal);
    const newer = (this.#newer = new Set());
    const listedAt = Date.now();
    try {
      const reports = await calls.call('listPods', signal, undefined, (ctx) =>
        calls.provider.listPods({ ...ctx, handedOver: sink.handedOver() }),
      );
      if (!Array.isArray(reports)) throw new Error('listPods must return an array of reports');
      sink.listing(reports.map(checked), newer, listedAt);
    } finally {
      this.#newer = undefined;
    }
  }

  #take(report: PodReport): void {
    try {
      this.outdate(checked(report).uid);
      this.#sink.report(report);
    } catch (error) {
      this.#logger.error('the provider pushed a report that cannot be used', { error: messageOf(error) });
    }
  }

  async #watch(signal: AbortSignal): Promise<void> {
    const calls = this.#calls;
    const stopped = new Promise((resolve) => signal.addEventListener('abort', resolve));
    for (let failures = 1; calls.provider.watchPods && !signal.aborted; failures += 1) {
      const began = Date.now();
      let unsupported = false;
      try {
        // Without the features, a report cannot be turned into a status.
        if (!calls.features) await calls.readFeatures(signal);
        this.#isWatching = true;
        await Promise.race([calls.provider.watchPods((report) => this.#take(report), calls.context(signal)), stopped]);
      } catch (error) {
        unsupported = hasCode(error, 'NotSupported');
        this.#logger.debug("the provider's watch broke", { error: messageOf(error) });
      }
      this.#isWatching = false;
      this.listSoon();
      if (Date.now() - began > LONGEST_RETRY_MS) failures = 1;
      // An executor that cannot push today may be upgraded tomorrow.
      await pause(unsupported ? LIST_WHILE_WATCHING_MS : backoffMs(failures, 100, LONGEST_RETRY_MS), signal);
    }
  }
}
