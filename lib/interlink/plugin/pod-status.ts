import { isSidecar } from '../../pod-spec/pods.js';
import { wholeSeconds } from '../../common/time.js';
import type {
  Cause,
  Container,
  ContainerState,
  NodeStatus,
  Pod,
  PodReport,
  Termination,
} from '../../provider/index.js';

/** What a kubelet gives a container whose fate it does not know. */
const UNKNOWN_EXIT_CODE = 137;
const NEVER_RAN: Cause = { reason: 'ContainerStatusUnknown', message: 'the pod ended before this container did' };

const timeOf = (time: string | undefined): string | null => (time ? wholeSeconds(time) : null);

function terminated({ exitCode, reason, message, startedAt, finishedAt }: Termination): object {
  return {
    terminated: {
      exitCode,
      reason: reason ?? (exitCode === 0 ? 'Completed' : 'Error'),
      message,
      startedAt: timeOf(startedAt),
      finishedAt: timeOf(finishedAt),
    },
  };
}

/**
 * Each container's state as an interLink node must see it. That node ends a pod when every container is terminated, and
 * fails it only for an exit code other than 0.
 */
function statesOf({ spec }: Pod, report: PodReport): (container: Container) => object {
  const states = new Map(report.containers.map(({ name, state }): [string, ContainerState] => [name, state]));
  const endOf = ({ name }: Container): Termination | undefined =>
    (states.get(name) as { terminated?: Termination } | undefined)?.terminated;
  const inits = spec.initContainers?.filter((container) => !isSidecar(container)) ?? [];
  const allEnded = spec.containers.every(endOf);
  const isDone =
    report.done ?? (report.failure !== undefined || allEnded || inits.some((container) => endOf(container)?.exitCode));
  return (container) => {
    const [state, end] = [states.get(container.name), endOf(container)];
    const isApp = spec.containers.includes(container);
    if (isDone && !end) return terminated({ exitCode: UNKNOWN_EXIT_CODE, ...(report.failure ?? NEVER_RAN) });
    if (end && isDone && isApp && report.failure)
      return terminated({ ...end, ...report.failure, exitCode: end.exitCode || 1 });
    if (end && !isDone && isApp && allEnded) return { running: { startedAt: timeOf(end.startedAt) } };
    if (end) return terminated(end);
    if (state && 'running' in state) return { running: { startedAt: timeOf(state.running.startedAt) } };
    return state ?? { waiting: report.waiting ?? { reason: 'ContainerCreating' } };
  };
}

/**
 * interLink's PodStatus. It lists every container, since an interLink node reads none as success and crashes on some.
 * Without a report each state is empty, which is how the protocol says "unknown". Sidecars are left out: they would
 * keep the pod Pending.
 */
export function podStatusOf(pod: Pod, report: PodReport | undefined): object {
  const stateOf = report && !report.unknown ? statesOf(pod, report) : () => ({});
  const statusOf = (container: Container): object => {
    const { name, image = '' } = container;
    const {
      ready = true,
      restartCount = 0,
      imageID = '',
    } = report?.containers.find((reported) => reported.name === name) ?? {};
    const state = stateOf(container);
    return { name, image, imageID, state, restartCount, ready: ready && 'running' in state };
  };
  const { uid, name, namespace } = pod.metadata;
  const initContainers = pod.spec.initContainers?.filter((container) => !isSidecar(container)).map(statusOf) ?? [];
  return {
    name,
    UID: uid,
    namespace,
    JID: report ? uid : '',
    containers: pod.spec.containers.map(statusOf),
    initContainers,
  };
}

/** Quantities must be strings, and accelerators whole numbers, or the node discards the whole body. */
export function pingBodyOf({ capacity = {} }: NodeStatus): object {
  const { cpu, memory, pods, ...others } = capacity;
  const accelerators = Object.entries(others).filter(([name, count]) => name.includes('/') && /^\d+$/.test(count));
  return {
    status: 'ok',
    resources: {
      cpu,
      memory,
      pods,
      accelerators: accelerators.map(([resourceType, available]) => ({ resourceType, available })),
    },
  };
}
