import { messageOf } from '../common/logger.js';
import { withDeadline } from '../common/time.js';
import type { NodeStatus } from '../provider/index.js';
import type { BatchSystem } from './batch-system.js';
import type { JobQueue } from './job-queue.js';

/** A batch system that is down takes long to say so, and the caller is given the last answer meanwhile. */
const PATIENCE_MS = 2000;
const INTERVALS_WHILE_WELL = 6;

/** The capacity and health of a batch system, asked for seldom while all is well. */
export class Health {
  readonly #system: BatchSystem;
  readonly #queue: JobQueue;
  readonly #intervalMs: number;
  #status: NodeStatus = {};
  #dueAt = 0;
  #asking: Promise<void> | undefined;

  constructor(system: BatchSystem, queue: JobQueue, intervalMs: number) {
    this.#system = system;
    this.#queue = queue;
    this.#intervalMs = intervalMs;
  }

  async status(): Promise<NodeStatus> {
    if (!this.#asking && performance.now() >= this.#dueAt) {
      const asking = (this.#asking = this.#ask().finally(() => (this.#asking = undefined)));
      await withDeadline(PATIENCE_MS, undefined, () => asking).catch(() => undefined);
    }
    return { ...this.#status, problem: this.#queue.problem ?? this.#status.problem };
  }

  async #ask(): Promise<void> {
    try {
      this.#status = { capacity: await this.#queue.call(async (signal) => this.#system.capacity?.(signal)) };
    } catch (error) {
      this.#status = { ...this.#status, problem: `${this.#system.name} does not answer: ${messageOf(error)}` };
    }
    this.#dueAt =
      performance.now() + this.#intervalMs * (this.#status.problem === undefined ? INTERVALS_WHILE_WELL : 1);
  }
}
