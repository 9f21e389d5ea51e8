import { isSidecar } from '../../pod-spec/pods.js';
import { wholeSeconds } from '../../common/time.js';
import type { Cause, Container, ContainerReport, Pod, Termination } from '../../provider/index.js';

export type PodStatus = NonNullable<Pod['status']>;
export type ContainerStatus = NonNullable<PodStatus['containerStatuses']>[number];
type State = NonNullable<ContainerStatus['state']>;
type Terminated = NonNullable<State['terminated']>;

const UNKNOWN_REASON = 'ContainerStatusUnknown';
const NEVER_RAN_REASONS = [UNKNOWN_REASON, 'StartError'];
/** Reasons that tell no more than the exit code. */
const PLAIN_REASONS = [UNKNOWN_REASON, 'Completed', 'Error'];
/** What a runtime gives for a container that it could not start, and a kubelet for one that it lost. */
const EXIT_CODES = { notStarted: 128, unknown: 137 };

export const DEADLINE_EXCEEDED: Cause = {
  reason: 'DeadlineExceeded',
  message: 'Pod was active on the node longer than the specified deadline',
};

export const statusesOf = (status: PodStatus | undefined): ContainerStatus[] => [
  ...(status?.initContainerStatuses ?? []),
  ...(status?.containerStatuses ?? []),
];

export const hasRun = ({ state, lastState }: ContainerStatus): boolean =>
  Boolean(state?.running ?? state?.terminated ?? lastState?.terminated);

/** Whether the present attempt's process did start. */
export function didStart({ state, lastState }: ContainerStatus): boolean {
  const ended = state?.terminated ?? (state?.waiting && lastState?.terminated);
  if (!ended) return state?.running !== undefined;
  return Boolean(ended.startedAt) && !NEVER_RAN_REASONS.includes(ended.reason ?? '');
}

/** Whether the containers after this init container may start. */
export const isInitDone = (container: Container, status: ContainerStatus): boolean =>
  isSidecar(container) ? status.started === true : status.state?.terminated?.exitCode === 0;

/** A time that a provider leaves out is taken to be when the change was first seen. */
function timeOf(reported: string | undefined, known: string | undefined, now: number): string {
  const isTime = reported !== undefined && !Number.isNaN(Date.parse(reported));
  return isTime ? wholeSeconds(reported) : (known ?? wholeSeconds(now));
}

function terminated(ended: Termination, containerID: string, known: State[], now: number): Terminated {
  const { exitCode, reason, message } = ended;
  const earlier = known.map((state) => state.terminated).find((state) => state?.containerID === containerID);
  const finishedAt = timeOf(ended.finishedAt, earlier?.finishedAt, now);
  const startedAt = timeOf(ended.startedAt, earlier?.startedAt ?? known[0]?.running?.startedAt ?? finishedAt, now);
  return {
    exitCode,
    reason: reason || (exitCode === 0 ? 'Completed' : 'Error'),
    message: message || undefined,
    startedAt,
    finishedAt,
    containerID,
  };
}

/** Whether `next` would take a container back, as a report from a slower source can. */
function isOlder(next: ContainerStatus, prior: ContainerStatus): boolean {
  if (next.restartCount !== prior.restartCount) return next.restartCount < prior.restartCount;
  return (hasRun(prior) && !hasRun(next)) || Boolean(prior.state?.terminated && next.state?.running);
}

export function waitingStatus(
  container: Container,
  waiting: State['waiting'],
  image = container.image ?? '',
): ContainerStatus {
  return {
    name: container.name,
    image,
    imageID: '',
    state: { waiting },
    lastState: {},
    ready: false,
    started: false,
    restartCount: 0,
  };
}

export const NO_EPHEMERAL_CONTAINERS = 'This node cannot run ephemeralContainers; use kubectl exec';

/** Without a status, `kubectl debug` would wait for ever. */
export function refusedEphemeralStatus(container: Container): ContainerStatus {
  const ended = { exitCode: EXIT_CODES.notStarted, reason: 'StartError', message: NO_EPHEMERAL_CONTAINERS };
  return { ...waitingStatus(container, undefined), state: { terminated: ended } };
}

/** How the container's mounts were made. Shown only if it asks for a recursively read-only one, to keep pods small. */
export function mountStatuses({ volumeMounts = [] }: Container, canRecurse: boolean): ContainerStatus['volumeMounts'] {
  if (!volumeMounts.some(({ recursiveReadOnly }) => recursiveReadOnly)) return undefined;
  return volumeMounts.map(({ name, mountPath, readOnly, recursiveReadOnly = 'Disabled' }) => {
    const mode = canRecurse && recursiveReadOnly !== 'Disabled' ? 'Enabled' : 'Disabled';
    return readOnly ? { name, mountPath, readOnly, recursiveReadOnly: mode } : { name, mountPath };
  });
}

export interface ReportedContainer {
  uid: string;
  report: ContainerReport;
  /** The status to give if it is waiting and says no more. */
  unstarted: ContainerStatus;
  prior: ContainerStatus | undefined;
  isPlainInit: boolean;
  now: number;
}

export function reportedStatus(reported: ReportedContainer): ContainerStatus {
  const { uid, report, unstarted, prior, isPlainInit, now } = reported;
  const { name, state, lastTermination, restartCount = 0 } = report;
  const idOf = (attempt: number): string => `podferry://${uid}-${name}-${attempt}`;
  const known = [prior?.state ?? {}, prior?.lastState ?? {}];
  const lastAttempt = 'waiting' in state ? restartCount : restartCount - 1;
  const status: ContainerStatus = {
    ...unstarted,
    imageID: report.imageID ?? prior?.imageID ?? '',
    restartCount,
    containerID: 'waiting' in state && !lastTermination ? undefined : idOf(restartCount),
    lastState: { terminated: lastTermination && terminated(lastTermination, idOf(lastAttempt), known, now) },
  };
  if ('terminated' in state) {
    status.state = { terminated: terminated(state.terminated, idOf(restartCount), known, now) };
    status.ready = isPlainInit && state.terminated.exitCode === 0;
  } else if ('running' in state) {
    const startedAt = prior?.restartCount === restartCount ? prior.state?.running?.startedAt : undefined;
    status.state = { running: { startedAt: timeOf(state.running.startedAt, startedAt, now) } };
    status.started = report.started ?? true;
    status.ready = !isPlainInit && status.started && (report.ready ?? true);
  } else if (state.waiting.reason) {
    status.state = { waiting: { reason: state.waiting.reason, message: state.waiting.message || undefined } };
  }
  return prior && isOlder(status, prior) ? prior : status;
}

/**
 * A container of a pod that is over: what still ran, or was due to, has an end that nobody saw. `failure` is the
 * backend's word on why, if it gave one.
 */
export function finalStatus(
  status: ContainerStatus,
  wasDue: boolean,
  failure: Cause | undefined,
  now: number,
): ContainerStatus {
  const { state, lastState, containerID } = status;
  if (state?.terminated || (!hasRun(status) && !wasDue)) return status;
  const stopped = { ...status, ready: false, started: false };
  if (state?.waiting && lastState?.terminated) return { ...stopped, state: lastState, lastState: {} };
  if (failure && !state?.running) {
    const neverStarted = { exitCode: EXIT_CODES.notStarted, reason: failure.reason, message: failure.message };
    return { ...stopped, state: { terminated: neverStarted } };
  }
  const message = 'The container could not be located when the pod was terminated';
  const times = state?.running && { startedAt: state.running.startedAt, finishedAt: wholeSeconds(now) };
  const unseen = { exitCode: EXIT_CODES.unknown, reason: UNKNOWN_REASON, message, containerID, ...times };
  return { ...stopped, state: { terminated: unseen } };
}

/** `kubectl get` shows a container's reason in place of the pod's, so one that says nothing gives way to the pod's. */
export function withReason(status: ContainerStatus, { reason }: Cause): ContainerStatus {
  const ended = status.state?.terminated;
  if (!ended || !reason || !PLAIN_REASONS.includes(ended.reason ?? '')) return status;
  return { ...status, state: { terminated: { ...ended, reason } } };
}
