/**
 * The order in which waiting calls go out. `lease` never waits; `finish` completes work that was begun, so it goes
 * before `work`.
 */
export type Priority = 'lease' | 'finish' | 'work' | 'background';

/** Bounds the calls in flight. */
export class Slots {
  readonly #size: number;
  #inFlight = 0;
  #lastBusyAt = 0;
  readonly #waiting = { finish: new Set<() => void>(), work: new Set<() => void>(), background: new Set<() => void>() };

  constructor(size: number) {
    this.#size = size;
  }

  /** For how long no call for a pod has been waiting or made. */
  quietForMs(): number {
    return this.#waiting.finish.size + this.#waiting.work.size > 0 ? 0 : performance.now() - this.#lastBusyAt;
  }

  /** Whether any call is waiting. */
  isBackedUp(): boolean {
    return Object.values(this.#waiting).some(({ size }) => size > 0);
  }

  async run<T>(priority: Priority, signal: AbortSignal | undefined, call: () => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    if (priority === 'lease') return call();
    if (this.#inFlight < this.#size) this.#inFlight += 1;
    else await this.#queue(this.#waiting[priority], signal);
    try {
      if (priority !== 'background') this.#lastBusyAt = performance.now();
      return await call();
    } finally {
      const { finish, work, background } = this.#waiting;
      const [next] = [finish, work, background].find((queue) => queue.size > 0) ?? [];
      if (next) next();
      else this.#inFlight -= 1;
    }
  }

  #queue(queue: Set<() => void>, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        queue.delete(admit);
        reject(signal?.reason as Error);
      };
      const admit = (): void => {
        queue.delete(admit);
        signal?.removeEventListener('abort', leave);
        resolve();
      };
      queue.add(admit);
      signal?.addEventListener('abort', leave, { once: true });
    });
  }
}
