import { isSidecar } from '../../pod-spec/pods.js';
import { wholeSeconds } from '../../common/time.js';
import type { Cause, Failure, Pod } from '../../provider/index.js';
import { UNNAMED_BACKEND } from './backends.js';
import { type ContainerStatus, hasRun, isInitDone, type PodStatus } from './container-status.js';

export type PodCondition = NonNullable<PodStatus['conditions']>[number];
type ConditionWords = Pick<PodCondition, 'status' | 'reason' | 'message'>;

/** Says that the provider has accepted the pod. It is what stops a restarted node from running a pod again. */
export const HANDED_OVER = 'podferry/HandedOver';
/** Its message names the backend that took the pod. Unlike an annotation, it is not copied with the pod's manifest. */
const BACKEND = 'podferry/Backend';
/** False while the rest of the status is only what was last known. A pod that was never in doubt lacks it. */
export const STATUS_KNOWN = 'podferry/StatusKnown';
const DISRUPTION_TARGET = 'DisruptionTarget';

const TRUE: ConditionWords = { status: 'True' };
const FALSE: ConditionWords = { status: 'False' };

export const conditionOf = (pod: Pod, type: string): PodCondition | undefined =>
  pod.status?.conditions?.find((condition) => condition.type === type);

export const recordedBackend = (pod: Pod): string | undefined => conditionOf(pod, BACKEND)?.message;

export interface ConditionInputs {
  pod: Pod;
  phase: string;
  /** By container name. */
  statuses: Map<string, ContainerStatus>;
  /** Undefined until the provider has the pod; then where it is, if that is known. */
  handedOver: string | undefined;
  backend: string | undefined;
  doubt: Cause | undefined;
  isVouchedFor: boolean;
  /** Why the pod has failed, if it has. */
  failure: Failure | undefined;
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

function initialized({ pod, phase, statuses }: ConditionInputs): ConditionWords {
  if (phase === 'Succeeded') return { ...TRUE, reason: 'PodCompleted' };
  const pending = pendingInit(pod, statuses);
  if (pending.length === 0) return TRUE;
  return {
    ...FALSE,
    reason: 'ContainersNotInitialized',
    message: `containers with incomplete status: [${pending.join(' ')}]`,
  };
}

function containersReady({ pod, phase, statuses }: ConditionInputs): ConditionWords {
  if (phase === 'Succeeded') return { ...FALSE, reason: 'PodCompleted' };
  if (phase === 'Failed') return { ...FALSE, reason: 'PodFailed' };
  const serving = [...(pod.spec.initContainers ?? []).filter(isSidecar), ...pod.spec.containers];
  const unready = serving.map(({ name }) => name).filter((name) => !statuses.get(name)?.ready);
  if (unready.length === 0) return TRUE;
  return { ...FALSE, reason: 'ContainersNotReady', message: `containers with unready status: [${unready.join(' ')}]` };
}

function gatesReady(pod: Pod): ConditionWords {
  const closed = (pod.spec.readinessGates ?? []).flatMap(({ conditionType: gate }) => {
    const status = conditionOf(pod, gate)?.status;
    if (status === undefined) return [`corresponding condition of pod readiness gate "${gate}" does not exist.`];
    return status === 'True' ? [] : [`the status of pod readiness gate "${gate}" is not "True", but ${status}`];
  });
  return closed.length === 0 ? TRUE : { ...FALSE, reason: 'ReadinessGatesNotReady', message: closed.join(', ') };
}

/** The conditions that only some pods have. */
function occasionalConditions(inputs: ConditionInputs, isLive: boolean): Record<string, ConditionWords> {
  const { pod, handedOver, backend, doubt, isVouchedFor, failure } = inputs;
  const wanted: Record<string, ConditionWords> = {};
  if (handedOver !== undefined) {
    wanted[HANDED_OVER] = { ...TRUE, message: handedOver || conditionOf(pod, HANDED_OVER)?.message };
  }
  if (backend !== undefined && (backend !== UNNAMED_BACKEND || conditionOf(pod, BACKEND))) {
    wanted[BACKEND] = { ...TRUE, message: backend };
  }
  if (isLive && doubt) wanted[STATUS_KNOWN] = { ...FALSE, ...doubt };
  else if ((isVouchedFor || !isLive) && conditionOf(pod, STATUS_KNOWN)) wanted[STATUS_KNOWN] = TRUE;
  if (failure?.disruption && conditionOf(pod, DISRUPTION_TARGET)?.status !== 'True') {
    wanted[DISRUPTION_TARGET] = { ...TRUE, reason: failure.reason, message: failure.message };
  }
  return wanted;
}

/** The conditions that the node owns. */
export function deriveConditions(inputs: ConditionInputs): PodCondition[] {
  const { pod, phase, statuses, now } = inputs;
  const containers = containersReady(inputs);
  const isLive = phase === 'Pending' || phase === 'Running';
  const wanted: Record<string, ConditionWords> = {
    PodReadyToStartContainers: isLive && [...statuses.values()].some(hasRun) ? TRUE : FALSE,
    Initialized: initialized(inputs),
    Ready: containers === TRUE ? gatesReady(pod) : containers,
    ContainersReady: containers,
    PodScheduled: TRUE,
    ...occasionalConditions(inputs, isLive),
  };
  return Object.entries(wanted).map(([type, words]) => {
    const prior = conditionOf(pod, type);
    const since = prior?.status === words.status ? prior.lastTransitionTime : undefined;
    const lastTransitionTime = since ?? wholeSeconds(now);
    return { type, ...words, lastTransitionTime, observedGeneration: pod.metadata.generation };
  });
}
