import pLimit from 'p-limit';
import { retry } from '../../common/retry.js';

const PARALLEL_STEPS = 8;
const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 30_000;

interface Steps<T> {
  /** Reads the object anew, and does what its present state asks for. */
  step(object: T): Promise<void>;
  onFailure(object: T, error: unknown): void;
}

/** Runs one step at a time for each object, until it succeeds, and once more if the object changed meanwhile. */
export class Reconciler<T extends { metadata: { uid: string } }> {
  readonly #steps: Steps<T>;
  readonly #signal: AbortSignal;
  readonly #limit = pLimit(PARALLEL_STEPS);
  /** By UID. */
  readonly #running = new Map<string, Promise<void>>();
  readonly #due = new Set<string>();

  constructor(steps: Steps<T>, signal: AbortSignal) {
    this.#steps = steps;
    this.#signal = signal;
  }

  wake(object: T): void {
    const { uid } = object.metadata;
    if (this.#signal.aborted) return;
    this.#due.add(uid);
    if (!this.#running.has(uid)) this.#running.set(uid, this.#run(object));
  }

  /** Resolves soon after the signal has aborted. */
  async idle(): Promise<void> {
    await Promise.all(this.#running.values());
  }

  async #run(object: T): Promise<void> {
    const { uid } = object.metadata;
    const signal = this.#signal;
    while (this.#due.delete(uid) && !signal.aborted) {
      // Only the abort ends the retries.
      await retry(() => this.#limit(() => this.#steps.step(object)), {
        firstMs: FIRST_RETRY_MS,
        maxMs: LONGEST_RETRY_MS,
        signal,
        onFailure: (error) => this.#steps.onFailure(object, error),
      }).catch(() => undefined);
    }
    this.#running.delete(uid);
  }
}
