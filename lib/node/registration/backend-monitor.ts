import { messageWithCauses } from '../../common/logger.js';
import { checkNodeStatus } from '../../common/reports.js';
import { pause, withDeadline } from '../../common/time.js';
import { isQuantity } from '../../pod-spec/quantity.js';
import type { Logger, NodeStatus } from '../../provider/index.js';

const CHECK_MS = 3000;
const TIMEOUT_MS = 30_000;

export type StatusQuery = (signal: AbortSignal) => Promise<NodeStatus>;

function checked(answer: unknown): NodeStatus {
  const { capacity, problem } = checkNodeStatus(answer);
  for (const [name, amount] of Object.entries(capacity ?? {})) {
    if (!isQuantity(amount)) throw new Error(`the backend's capacity of ${name} must be a quantity, such as "200Gi"`);
  }
  return { capacity, problem: problem || undefined };
}

/** Asks for the backend's capacity and health every few seconds. */
export class BackendMonitor {
  readonly #ask: StatusQuery | undefined;
  readonly #logger: Logger;
  /** The last answer, with the last capacity that was given. */
  status: NodeStatus = {};

  constructor(ask: StatusQuery | undefined, logger: Logger) {
    this.#ask = ask;
    this.#logger = logger;
  }

  /** `onAnswer` hears of each answer, and whether the backend's health changed. */
  async run(signal: AbortSignal, onAnswer: (hasChanged: boolean) => void): Promise<void> {
    const ask = this.#ask;
    if (!ask) return onAnswer(false);
    this.status = { problem: 'the backend has not answered yet' };
    while (!signal.aborted) {
      const { problem, capacity } = await withDeadline(TIMEOUT_MS, signal, ask)
        .then(checked)
        .catch((error: unknown): NodeStatus => ({ problem: messageWithCauses(error) }));
      if (signal.aborted) break;
      const hasChanged = problem !== this.status.problem;
      if (hasChanged && problem !== undefined) {
        this.#logger.warn('the backend is unavailable, so no new pods are scheduled', { problem });
      }
      this.status = { problem, capacity: capacity ?? this.status.capacity };
      onAnswer(hasChanged);
      await pause(CHECK_MS, signal);
    }
    onAnswer(false);
  }
}
