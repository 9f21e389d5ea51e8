import { messageOf } from '../../common/logger.js';
import { backoffMs, pause, withDeadline } from '../../common/time.js';
import { hasEnded } from '../../pod-spec/pods.js';
import type { Pod } from '../../provider/index.js';
import { hasStatus, isPassing } from '../kube/api-error.js';
import { objectPath, slim } from '../kube/objects.js';
import { warning } from './notices.js';
import type { PodServices } from './pod-tools.js';
import type { PodWorker } from './worker.js';

type Toleration = NonNullable<Pod['spec']['tolerations']>[number];

/** What Kubernetes puts on a Node whose Lease has run out. */
const OUTAGE_TAINTS = ['node.kubernetes.io/unreachable', 'node.kubernetes.io/not-ready'];
/** A pod that ends sooner costs no request. */
const LIFT_AFTER_MS = 40_000;
const CHECK_MS = 5000;
/** Before a clean stop, which has 20 s in all. */
const LAST_LIFT = { limitMs: 10_000, tries: 4, pauseMs: 250 };
/** The right may be granted later, and an API server that has just started refuses for a moment what it allows. */
const AFTER_REFUSAL = { firstMs: 10_000, longestMs: 600_000 };

function tolerates({ key, effect, operator, value }: Toleration, taint: string): boolean {
  return (!key || key === taint) && (!effect || effect === 'NoExecute') && (operator === 'Exists' || !value);
}

/** The tolerations with which an outage of any length evicts nothing, or undefined if the pod has such. */
export function liftedTolerations(present: Toleration[] = []): Toleration[] | undefined {
  const isLimited = ({ key = '', tolerationSeconds }: Toleration): boolean =>
    OUTAGE_TAINTS.includes(key) && tolerationSeconds !== undefined;
  const lifted = present.map((each) => (isLimited(each) ? { ...each, tolerationSeconds: undefined } : each));
  // Eviction goes by the first match. One for all taints keeps its limit for the others.
  const uncovered = OUTAGE_TAINTS.filter((taint) => {
    const first = lifted.find((toleration) => tolerates(toleration, taint));
    return !first || first.tolerationSeconds !== undefined;
  });
  if (uncovered.length === 0 && !present.some(isLimited)) return undefined;
  return [...uncovered.map((key) => ({ key, operator: 'Exists', effect: 'NoExecute' })), ...lifted];
}

export interface TolerationLifterOptions extends Pick<PodServices, 'client' | 'calls' | 'events'> {
  workers: ReadonlyMap<string, PodWorker>;
  liftsTolerations(): boolean;
  signal: AbortSignal;
}

/** Kubernetes evicts the pods of a silent node after five minutes, though here they run on. This prevents it. */
export class TolerationLifter {
  readonly #options: TolerationLifterOptions;
  /** The pods that need nothing, or are being patched. */
  readonly #settled = new WeakSet<PodWorker>();
  readonly #refusals = new WeakMap<PodWorker, { count: number; retryAt: number }>();

  constructor(options: TolerationLifterOptions) {
    this.#options = options;
  }

  async run(): Promise<void> {
    const { signal } = this.#options;
    const isDue = (worker: PodWorker): boolean => {
      const { handedOverAt = Infinity } = worker.state;
      return (this.#refusals.get(worker)?.retryAt ?? handedOverAt + LIFT_AFTER_MS) <= Date.now();
    };
    while (!signal.aborted) {
      const due = this.#exposed().filter(isDue);
      await Promise.all(due.map((worker) => this.#lift(worker)));
      await pause(CHECK_MS, signal);
    }
  }

  /** Does what it can in a few seconds, for pods of any age. */
  async liftAll(): Promise<void> {
    const { signal } = this.#options;
    const finish = async (worker: PodWorker): Promise<void> => {
      for (let tries = 0; tries < LAST_LIFT.tries && !signal.aborted; tries++) {
        await worker.written();
        if (await this.#lift(worker)) return worker.writeNow();
        await pause(LAST_LIFT.pauseMs, signal);
      }
    };
    const work = (): Promise<unknown> => Promise.all(this.#exposed().map(finish));
    await withDeadline(LAST_LIFT.limitMs, signal, work).catch(() => undefined);
  }

  /** The pods that may have work at the backend, and have not been seen to. */
  #exposed(): PodWorker[] {
    if (!this.#options.liftsTolerations()) return [];
    const isExposed = (worker: PodWorker): boolean => {
      const { pod, gone, isElsewhere, backend } = worker.state;
      const isLive = !gone && !hasEnded(pod) && !pod.metadata.deletionTimestamp;
      return isLive && backend !== undefined && !isElsewhere && !this.#settled.has(worker);
    };
    return [...this.#options.workers.values()].filter(isExposed);
  }

  /** False if another try may work at once. */
  async #lift(worker: PodWorker): Promise<boolean> {
    const { client, calls, signal } = this.#options;
    const { pod } = worker.state;
    const { namespace, name, uid, resourceVersion } = pod.metadata;
    const tolerations = liftedTolerations(pod.spec.tolerations);
    this.#settled.add(worker);
    if (!tolerations) return true;
    try {
      await calls.mayAct(signal);
      // Tolerations are one list, so the version keeps what someone else has just added.
      const patch = { metadata: { uid, resourceVersion }, spec: { tolerations } };
      const path = objectPath('pods', namespace, name);
      worker.takePod(slim(await client.patch<Pod>(path, patch, { signal, priority: 'background' })));
    } catch (error) {
      this.#settled.delete(worker);
      if (isPassing(error) || hasStatus(error, 401, 404, 409)) return false;
      this.#takeRefusal(worker, error);
    }
    return true;
  }

  #takeRefusal(worker: PodWorker, error: unknown): void {
    const count = (this.#refusals.get(worker)?.count ?? 0) + 1;
    const retryAt = Date.now() + backoffMs(count, AFTER_REFUSAL.firstMs, AFTER_REFUSAL.longestMs);
    this.#refusals.set(worker, { count, retryAt });
    if (count > 1) return;
    const message =
      "If the node's process is down for some minutes, Kubernetes will evict this pod and so end its work. " +
      `Give the pod tolerations for ${OUTAGE_TAINTS.join(' and ')} without tolerationSeconds; ` +
      `the node could not: ${messageOf(error)}`;
    this.#options.events.onPod(worker.state.pod, warning('EvictableDuringOutage', message));
  }
}
