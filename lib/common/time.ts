import { once } from 'node:events';

/** Node fires a longer timer at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Waits, and returns early without throwing when the signal aborts. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const finish = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', finish);
      resolve();
    };
    const timer = setTimeout(finish, Math.min(ms, LONGEST_TIMER_MS));
    signal?.addEventListener('abort', finish);
  });
}

/**
 * The wait after so many failures in a row: it doubles up to `maxMs`, less up to a quarter so that callers spread out.
 */
export function backoffMs(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(maxMs, firstMs * 2 ** Math.max(0, failures - 1)) * (1 - Math.random() / 4);
}

/** RFC 3339 in whole seconds, which is how the API server keeps times. */
export const wholeSeconds = (time: number | string): string => `${new Date(time).toISOString().slice(0, 19)}Z`;

/**
 * Runs `work` with a signal that aborts with `parent` or after `ms`, and stops waiting then even if the work ignores
 * it. AbortSignal.any would do part of this, but on Node 20 it leaks through a long-lived parent.
 */
export function withDeadline<T>(
  ms: number,
  parent: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    parent?.throwIfAborted();
    const own = new AbortController();
    const release = (): void => {
      clearTimeout(timer);
      parent?.removeEventListener('abort', onParentAbort);
    };
    const abort = (reason: Error): void => {
      release();
      reject(reason);
      own.abort(reason);
    };
    const onParentAbort = (): void => abort(parent?.reason as Error);
    const timer = setTimeout(() => abort(new Error(`no answer within ${ms / 1000} s`)), Math.min(ms, LONGEST_TIMER_MS));
    parent?.addEventListener('abort', onParentAbort);
    (async () => work(own.signal))().finally(release).then(resolve, reject);
  });
}

/** Stops waiting when the signal aborts, even if the work goes on. A function is not called once it has aborted. */
export function untilAborted<T>(signal: AbortSignal, work: Promise<T> | (() => Promise<T>)): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    const abort = (): void => reject(signal.reason as Error);
    if (signal.aborted) abort();
    if (signal.aborted && typeof work === 'function') return;
    signal.addEventListener('abort', abort, { once: true });
    const outcome = async (): Promise<T> => (typeof work === 'function' ? work() : work);
    outcome()
      .finally(() => signal.removeEventListener('abort', abort))
      .then(resolve, reject);
  });
}

/** Resolves once the signal has aborted. */
export async function whenAborted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort');
}

/** A wait that someone else can cut short. A ring while nobody waits ends the next wait at once. */
export class Alarm {
  #rung = new AbortController();

  ring(): void {
    this.#rung.abort();
  }

  async wait(ms: number): Promise<void> {
    await pause(ms, this.#rung.signal);
    if (this.#rung.signal.aborted) this.#rung = new AbortController();
  }
}
