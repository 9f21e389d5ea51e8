import { isSidecar } from '../../pod-spec/pods.js';
import { wholeSeconds } from '../../common/time.js';
import type { Container, ContainerReport, Pod, Termination } from '../../provider/index.js';

export type PodStatus = NonNullable<Pod['status']>;
export type ContainerStatus = NonNullable<PodStatus['containerStatuses']>[number];
export type State = NonNullable<ContainerStatus['state']>;
type Terminated = NonNullable<State['terminated']>;

const UNKNOWN_REASON = 'ContainerStatusUnknown';
const NEVER_RAN_REASONS = [UNKNOWN_REASON, 'StartError'];

export const statusesOf = (status: PodStatus | undefined): ContainerStatus[] => [
  ...(status?.initContainerStatuses ?? []),
  ...(status?.containerStatuses ?? []),
];

export const hasRun = ({ state, lastState }: ContainerStatus): boolean =>
  Boolean(state?.running ?? state?.terminated ?? lastState?.terminated);

/** Whether the present attempt's process did start. */
export function didStart({ state, lastState }: ContainerStatus): boolean {
  const ended = state?.terminated ?? (state?.waiting && lastState?.terminated);
  return state?.running !== undefined || (ended !== undefined && !NEVER_RAN_REASONS.includes(ended.reason ?? ''));
}

/** Whether the containers after this init container may start. */
export const isInitDone = (container: Container, status: ContainerStatus): boolean =>
  isSidecar(container) ? status.started === true : status.state?.terminated?.exitCode === 0;

/** A time that a provider leaves out is taken to be when the change was first seen. */
function timeOf(reported: string | undefined, known: string | undefined, now: number): string {
  return reported !== undefined && !Number.isNaN(Date.parse(reported))
    ? wholeSeconds(reported)
    : (known ?? wholeSeconds(now));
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
  const state = { terminated: { exitCode: 128, reason: 'StartError', message: NO_EPHEMERAL_CONTAINERS } };
  return { ...waitingStatus(container, undefined), state };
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

export function reportedStatus({
  uid,
  report,
  unstarted,
  prior,
  isPlainInit,
  now,
}: ReportedContainer): ContainerStatus {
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

/** A container of a pod that is over: what still ran, or was due to, has an end that nobody saw. */
export function finalStatus(status: ContainerStatus, wasDue: boolean, now: number): ContainerStatus {
  const { state, lastState, containerID } = status;
  if (state?.terminated || (!hasRun(status) && !wasDue)) return status;
  const stopped = { ...status, ready: false, started: false };
  if (state?.waiting && lastState?.terminated) return { ...stopped, state: lastState, lastState: {} };
  const message = 'The container could not be located when the pod was terminated';
  const times = state?.running && { startedAt: state.running.startedAt, finishedAt: wholeSeconds(now) };
  return {
    ...stopped,
    state: { terminated: { exitCode: 137, reason: UNKNOWN_REASON, message, containerID, ...times } },
  };
}
