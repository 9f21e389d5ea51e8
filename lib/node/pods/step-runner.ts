import { backoffMs, LONGEST_TIMER_MS } from '../../common/time.js';
import { retryAfterMs } from '../kube/api-error.js';
import type { PodStep } from './next-step.js';

const RETRY = { firstMs: 250, longestMs: 15_000 };

type StepKind = PodStep['kind'];

export interface StepSource {
  next(now: number): PodStep;
  /** Hears that this step is next and no other is under way. Gives the time from which it is due. */
  prepare(step: PodStep): number;
  /** False, or an error, if it must be tried again. */
  perform(step: PodStep, signal: AbortSignal): Promise<boolean>;
  failed(step: PodStep, error: unknown, isRepeat: boolean): void;
}

/** Ending a pod cuts short whatever else is under way. A create goes on when its reports show that it worked. */
function outranks(next: StepKind, underWay: StepKind): boolean {
  if (next === underWay || underWay === 'release' || underWay === 'remove') return false;
  return underWay === 'tend' || next === 'stop' || next === 'release';
}

/**
 * Runs one pod's steps, one at a time. A failed step is not simply repeated: after a wait that grows, the next one is
 * chosen anew.
 */
export class StepRunner {
  readonly #source: StepSource;
  #current: { kind: StepKind; abort: AbortController; done: Promise<void> } | undefined;
  #retry: { kind: StepKind; failures: number; at: number } | undefined;
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(source: StepSource) {
    this.#source = source;
  }

  /** Starts the next step, or ends one that is no longer wanted. Every change of state leads here. */
  advance(): void {
    if (this.#stopped) return;
    clearTimeout(this.#timer);
    const now = Date.now();
    const step = this.#source.next(now);
    const until = 'until' in step && step.until > now ? step.until : Infinity;
    if (this.#current) {
      if (outranks(step.kind, this.#current.kind)) this.#current.abort.abort();
      return this.#wakeAt(until);
    }
    const firstDueAt = this.#source.prepare(step);
    const dueAt = this.#retry?.kind === step.kind ? this.#retry.at : firstDueAt;
    if (dueAt > now) return this.#wakeAt(Math.min(dueAt, until));
    const abort = new AbortController();
    const done = Promise.resolve().then(() => this.#attempt(step, abort.signal));
    this.#current = { kind: step.kind, abort, done };
    this.#wakeAt(until);
  }

  /** Ends the wait of a failed step of these kinds, since what it lacked may have come. */
  hurry(...kinds: StepKind[]): void {
    if (this.#retry && kinds.includes(this.#retry.kind)) this.#retry.at = 0;
    this.advance();
  }

  /** Gives up the step that is under way, whatever it is. */
  abandon(): void {
    this.#current?.abort.abort();
    this.advance();
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.#current?.abort.abort();
    await this.#current?.done;
  }

  #wakeAt(time: number): void {
    const waitMs = Math.min(time - Date.now(), LONGEST_TIMER_MS);
    this.#timer = time === Infinity ? undefined : setTimeout(() => this.advance(), waitMs);
  }

  async #attempt(step: PodStep, signal: AbortSignal): Promise<void> {
    const { kind } = step;
    const retry = { kind, failures: this.#retry?.kind === kind ? this.#retry.failures : 0, at: Infinity };
    this.#retry = retry;
    let succeeded = false;
    let askedMs = 0;
    try {
      signal.throwIfAborted();
      succeeded = await this.#source.perform(step, signal);
    } catch (error) {
      askedMs = retryAfterMs(error);
      if (!signal.aborted) this.#source.failed(step, error, retry.failures > 0);
    }
    retry.failures += 1;
    const waitMs = Math.max(askedMs, backoffMs(retry.failures, RETRY.firstMs, RETRY.longestMs));
    // A hurry during the attempt stands.
    retry.at = Math.min(retry.at, Date.now() + waitMs);
    if (succeeded || signal.aborted) this.#retry = undefined;
    this.#current = undefined;
    this.advance();
  }
}
