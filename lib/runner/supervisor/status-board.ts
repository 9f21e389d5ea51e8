import { isDeepStrictEqual } from 'node:util';
import type { ContainerReport, Failure, PodEvent } from '../../provider/index.js';
import type { RunnerStatus } from '../../pod-dir/format.js';

const KEPT_EVENTS = 50;
const EVENT_CHARACTERS = 1024;
/** The same event is passed on so many times at once, and after that once in a while. */
const REPEATS = { burst: 5, everyMs: 60_000, remembered: 200 };

/** Holds what the runner says of its pod, and publishes each change. Those that come meanwhile go out together. */
export class StatusBoard {
  readonly #publish: (status: RunnerStatus) => Promise<void>;
  #status: RunnerStatus = { revision: 0, done: false, containers: [] };
  #sequence = 0;
  #publishing: Promise<void> | undefined;
  readonly #repeats = new Map<string, { count: number; at: number }>();

  /** `publish` must not reject. */
  constructor(publish: (status: RunnerStatus) => Promise<void>) {
    this.#publish = publish;
  }

  get status(): RunnerStatus {
    return this.#status;
  }

  set(change: Partial<RunnerStatus>): void {
    this.#status = { ...this.#status, ...change, revision: this.#status.revision + 1 };
    this.#publishing ??= this.#publishAll();
  }

  container(report: ContainerReport): void {
    const { containers } = this.#status;
    if (containers.some((known) => isDeepStrictEqual(known, report))) return;
    this.set({ containers: [...containers.filter(({ name }) => name !== report.name), report] });
  }

  /** The first failure is the cause of any that follow. */
  fail(failure: Failure): void {
    if (!this.#status.failure && !this.#status.done) this.set({ failure });
  }

  event(event: PodEvent): void {
    const kind = `${event.container} ${event.reason} ${event.message.slice(0, 16)}`;
    if (this.#status.done || this.#isTooFrequent(kind)) return;
    const numbered = { ...event, message: event.message.slice(0, EVENT_CHARACTERS), sequence: ++this.#sequence };
    this.set({ events: [...(this.#status.events ?? []), numbered].slice(-KEPT_EVENTS) });
  }

  /** Resolves once all changes so far are published. */
  async flush(): Promise<void> {
    await this.#publishing;
  }

  #isTooFrequent(key: string): boolean {
    const { count, at } = this.#repeats.get(key) ?? { count: 0, at: 0 };
    if (count >= REPEATS.burst && Date.now() - at < REPEATS.everyMs) return true;
    if (this.#repeats.size >= REPEATS.remembered) this.#repeats.clear();
    this.#repeats.set(key, { count: count + 1, at: Date.now() });
    return false;
  }

  async #publishAll(): Promise<void> {
    await new Promise((resolve) => setImmediate(resolve));
    let published: RunnerStatus | undefined;
    while (published !== this.#status) {
      published = this.#status;
      await this.#publish(published);
    }
    this.#publishing = undefined;
  }
}
