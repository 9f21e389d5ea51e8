import { LONGEST_TIMER_MS, withDeadline } from '../common/time.js';

/** Lets callers wait for something to become true of an object that says when it has changed. */
export class Conditions {
  readonly #waiting = new Set<() => void>();

  /** Throws if the signal aborts or the time runs out first. */
  async until(isMet: () => boolean, signal: AbortSignal, ms = LONGEST_TIMER_MS): Promise<void> {
    if (isMet()) return;
    let look = (): void => undefined;
    const met = new Promise<void>((resolve) => {
      look = () => {
        if (isMet()) resolve();
      };
    });
    this.#waiting.add(look);
    try {
      await withDeadline(ms, signal, () => met);
    } finally {
      this.#waiting.delete(look);
    }
  }

  check(): void {
    for (const look of this.#waiting) look();
  }
}
