import { isSidecar } from '../../pod-spec/pods.js';
import { wholeSeconds } from '../../common/time.js';
import type { Pod } from '../../provider/index.js';
import { type ContainerStatus, hasRun, isInitDone, type PodStatus } from './container-status.js';

export type Condition = NonNullable<PodStatus['conditions']>[number];
type Verdict = Pick<Condition, 'status' | 'reason' | 'message'>;

/** Says that the provider has accepted the pod. It is what stops a restarted node from running a pod again. */
export const HANDED_OVER = 'podferry/HandedOver';

const TRUE: Verdict = { status: 'True' };
const FALSE: Verdict = { status: 'False' };

export const conditionOf = (pod: Pod, type: string): Condition | undefined =>
  pod.status?.conditions?.find((condition) => condition.type === type);

export interface ConditionInputs {
  pod: Pod;
  phase: string;
  /** By container name. */
  statuses: Map<string, ContainerStatus>;
  /** Undefined until the provider has the pod; then where it is, if that is known. */
  handedOver: string | undefined;
  now: number;
}

/** The init containers that still hold back the app containers. */
export function pendingInit(pod: Pod, statuses: Map<string, ContainerStatus>): string[] {
  const test = (name: string, check: (status: ContainerStatus) => boolean): boolean => {
    const status = statuses.get(name);
    return status !== undefined && check(status);
  };
  if (pod.spec.containers.some(({ name }) => test(name, hasRun))) return [];
  return (pod.spec.initContainers ?? [])
    .filter((init) => !test(init.name, (status) => isInitDone(init, status)))
    .map(({ name }) => name);
}

function initialized({ pod, phase, statuses }: ConditionInputs): Verdict {
  if (phase === 'Succeeded') return { ...TRUE, reason: 'PodCompleted' };
  const pending = pendingInit(pod, statuses);
  if (pending.length === 0) return TRUE;
  return {
    ...FALSE,
    reason: 'ContainersNotInitialized',
    message: `containers with incomplete status: [${pending.join(' ')}]`,
  };
}

function containersReady({ pod, phase, statuses }: ConditionInputs): Verdict {
  if (phase === 'Succeeded') return { ...FALSE, reason: 'PodCompleted' };
  if (phase === 'Failed') return { ...FALSE, reason: 'PodFailed' };
  const serving = [...(pod.spec.initContainers ?? []).filter(isSidecar), ...pod.spec.containers];
  const unready = serving.map(({ name }) => name).filter((name) => !statuses.get(name)?.ready);
  if (unready.length === 0) return TRUE;
  return { ...FALSE, reason: 'ContainersNotReady', message: `containers with unready status: [${unready.join(' ')}]` };
}

function gatesReady(pod: Pod): Verdict {
  const closed = (pod.spec.readinessGates ?? []).flatMap(({ conditionType: gate }) => {
    const status = conditionOf(pod, gate)?.status;
    if (status === undefined) return [`corresponding condition of pod readiness gate "${gate}" does not exist.`];
    return status === 'True' ? [] : [`the status of pod readiness gate "${gate}" is not "True", but ${status}`];
  });
  return closed.length === 0 ? TRUE : { ...FALSE, reason: 'ReadinessGatesNotReady', message: closed.join(', ') };
}

/** The conditions that the node owns. */
export function deriveConditions(inputs: ConditionInputs): Condition[] {
  const { pod, phase, statuses, handedOver, now } = inputs;
  const containers = containersReady(inputs);
  const isLive = phase === 'Pending' || phase === 'Running';
  const verdicts: Record<string, Verdict> = {
    PodReadyToStartContainers: isLive && [...statuses.values()].some(hasRun) ? TRUE : FALSE,
    Initialized: initialized(inputs),
    Ready: containers === TRUE ? gatesReady(pod) : containers,
    ContainersReady: containers,
    PodScheduled: TRUE,
    ...(handedOver !== undefined && {
      [HANDED_OVER]: { ...TRUE, message: handedOver || conditionOf(pod, HANDED_OVER)?.message },
    }),
  };
  return Object.entries(verdicts).map(([type, verdict]) => {
    const prior = conditionOf(pod, type);
    const lastTransitionTime = (prior?.status === verdict.status && prior.lastTransitionTime) || wholeSeconds(now);
    return { type, ...verdict, lastTransitionTime, observedGeneration: pod.metadata.generation };
  });
}
