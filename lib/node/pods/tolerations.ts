import { messageOf } from '../../common/logger.js';
import { pause, withDeadline } from '../../common/time.js';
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
const LAST_LIFT_MS = 3000;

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
  /** The pods that need nothing, are being patched, or were refused. */
  readonly #settled = new WeakSet<PodWorker>();

  constructor(options: TolerationLifterOptions) {
    this.#options = options;
  }

  async run(): Promise<void> {
    const { signal } = this.#options;
    while (!signal.aborted) {
      await this.#liftOlderThan(LIFT_AFTER_MS);
      await pause(CHECK_MS, signal);
    }
  }

  /** Does what it can in a few seconds, for pods of any age. */
  async liftAll(): Promise<void> {
    const work = async (): Promise<void> => {
      const workers = await this.#liftOlderThan(0);
      await Promise.all(workers.map((worker) => worker.writeNow()));
    };
    await withDeadline(LAST_LIFT_MS, this.#options.signal, work).catch(() => undefined);
  }

  async #liftOlderThan(ageMs: number): Promise<PodWorker[]> {
    if (!this.#options.liftsTolerations()) return [];
    const isDue = (worker: PodWorker): boolean => {
      const { pod, gone, isElsewhere, handedOverAt = Infinity } = worker.state;
      const isLive = !gone && !hasEnded(pod) && !pod.metadata.deletionTimestamp;
      return !this.#settled.has(worker) && isLive && !isElsewhere && handedOverAt + ageMs <= Date.now();
    };
    const due = [...this.#options.workers.values()].filter(isDue);
    await Promise.all(due.map((worker) => this.#lift(worker)));
    return due;
  }

  async #lift(worker: PodWorker): Promise<void> {
    const { client, calls, events, signal } = this.#options;
    const { pod } = worker.state;
    const { namespace, name, uid, resourceVersion } = pod.metadata;
    const tolerations = liftedTolerations(pod.spec.tolerations);
    this.#settled.add(worker);
    if (!tolerations) return;
    try {
      await calls.mayAct(signal);
      // Tolerations are one list, so the version keeps what someone else has just added.
      const patch = { metadata: { uid, resourceVersion }, spec: { tolerations } };
      const path = objectPath('pods', namespace, name);
      worker.takePod(slim(await client.patch<Pod>(path, patch, { signal, priority: 'background' })));
    } catch (error) {
      if (isPassing(error) || hasStatus(error, 401, 404, 409)) {
        this.#settled.delete(worker);
        return;
      }
      const message =
        "If the node's process is down for some minutes, Kubernetes will evict this pod and so end its work. " +
        `Give the pod tolerations for ${OUTAGE_TAINTS.join(' and ')} without tolerationSeconds; ` +
        `the node could not: ${messageOf(error)}`;
      events.onPod(pod, warning('EvictableDuringOutage', message));
    }
  }
}
