import { isDeepStrictEqual } from 'node:util';
import { messageOf } from './logger.js';
import { pause } from './time.js';

/** Settings that come from files which may be replaced, such as a certificate and its key. */
export interface Reloadable<T> {
  /** What is in use now. */
  initial: T;
  /** Called at each change. If it throws, the old settings stay. */
  apply(settings: T): void;
  /** Called once for each new reason why the old settings stay. */
  onProblem(message: string): void;
}

/** Gives a function that takes the settings anew from `load`, which may throw, and applies them if they differ. */
export function reloaderOf<T>(source: Reloadable<T>): (load: () => T) => void {
  let current = source.initial;
  let lastProblem: string | undefined;
  return (load) => {
    try {
      const latest = load();
      if (!isDeepStrictEqual(latest, current)) source.apply(latest);
      current = latest;
      lastProblem = undefined;
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== lastProblem) source.onProblem(problem);
      lastProblem = problem;
    }
  };
}

/** Keeps settings current until the signal aborts. */
export async function keepReloading<T>(
  source: Reloadable<T> & { everyMs: number; load(): T | Promise<T> },
  signal: AbortSignal,
): Promise<void> {
  const reload = reloaderOf(source);
  for (;;) {
    await pause(source.everyMs, signal);
    if (signal.aborted) return;
    const [outcome] = await Promise.allSettled([(async () => source.load())()]);
    reload(() => {
      if (outcome.status === 'rejected') throw outcome.reason;
      return outcome.value;
    });
  }
}
