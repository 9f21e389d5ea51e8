import { messageOf } from '../common/logger.js';
import { withDeadline } from '../common/time.js';
import type { NodeStatus } from '../provider/index.js';
import type { JobQueue, QueueSite } from './job-queue.js';

/** A batch system that is down takes long to say so, and the caller is given the last answer meanwhile. */
const PATIENCE_MS = 2000;

/** The capacity and health of a batch system, asked for seldom while all is well. */
export class Health {
  readonly #site: QueueSite;
  readonly #queue: JobQueue;
  #status: NodeStatus = {};
  #dueAt = 0;

  constructor(site: QueueSite, queue: JobQueue) {
    this.#site = site;
    this.#queue = queue;
  }

  async status(): Promise<NodeStatus> {
    if (performance.now() >= this.#dueAt) await withDeadline(PATIENCE_MS, undefined, () => this.#ask()).catch(() => {});
    return { ...this.#status, problem: this.#queue.problem ?? this.#status.problem };
  }

  async #ask(): Promise<void> {
    const { system, pace } = this.#site;
    this.#dueAt = Infinity;
    try {
      this.#status = { capacity: await this.#queue.call(async (signal) => system.capacity?.(signal)) };
      this.#dueAt = performance.now() + pace.capacityMs;
    } catch (error) {
      this.#status = { ...this.#status, problem: `${system.name} does not answer: ${messageOf(error)}` };
      this.#dueAt = performance.now() + pace.doubtMs;
    }
  }
}
