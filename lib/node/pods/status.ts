import { wholeSeconds } from '../../common/time.js';
import { allContainers, isSidecar } from '../../pod-spec/pods.js';
import type { Cause, Container, Failure, Feature, Pod, PodReport, ResolvedPod } from '../../provider/index.js';
import { conditionOf, deriveConditions, HANDED_OVER, pendingInit } from './conditions.js';
import {
  type ContainerStatus,
  finalStatus,
  hasRun,
  mountStatuses,
  type PodStatus,
  refusedEphemeralStatus,
  reportedStatus,
  statusesOf,
  waitingStatus,
  withReason,
} from './container-status.js';

/** Why a pod has not reached its provider. */
export interface Obstacle {
  message: string;
  /** The waiting reason of every container. Without it they show the kubelet's `ContainerCreating`. */
  reason?: string;
  /** The containers whose configuration is at fault, with each one's message. */
  configErrors?: Map<string, string>;
}

/** All that a pod's status follows from. */
export interface StatusFacts {
  pod: Pod;
  report: PodReport | undefined;
  /** The provider's. Undefined until it has answered. */
  features: readonly Feature[] | undefined;
  backend: string | undefined;
  handedOver: boolean;
  obstacle: Obstacle | undefined;
  /** Why the pod's state is unknown, once that is worth showing. */
  doubt: Cause | undefined;
  /** The backend's last answer had the pod. */
  isVouchedFor: boolean;
  /** The pod never ran and never will. */
  rejection: Cause | undefined;
  /** The node's own reason to fail the pod once it is over. */
  failure: Failure | undefined;
  /** The provider has let go of the pod. */
  released: boolean;
  /** `Never` once the pod is being ended, or if the provider cannot restart. */
  restartPolicy: ResolvedPod['restartPolicy'];
  /** Whether a container's own policy and rules count. */
  followsRestartRules: boolean;
  hostIP: string;
  startTime: number;
  now: number;
}

type Statuses = Map<string, ContainerStatus>;

/** If so, what the status says came from the provider, and stands until the next report. */
const wasShownHandedOver = (pod: Pod): boolean => conditionOf(pod, HANDED_OVER) !== undefined;

function whyUnstarted({ name }: Container, facts: StatusFacts): Partial<Cause> {
  const { pod, report, handedOver, obstacle } = facts;
  const configError = obstacle?.configErrors?.get(name);
  if (configError !== undefined) return { reason: 'CreateContainerConfigError', message: configError };
  const cause = handedOver ? report?.waiting : obstacle;
  if (cause?.reason) return { reason: cause.reason, message: cause.message || undefined };
  return { reason: pod.spec.initContainers?.length ? 'PodInitializing' : 'ContainerCreating' };
}

function currentStatus(
  container: Container,
  prior: ContainerStatus | undefined,
  waiting: Partial<Cause>,
  facts: StatusFacts,
): ContainerStatus {
  const { pod, report, features, handedOver, now } = facts;
  const reported = handedOver ? report?.containers.find(({ name }) => name === container.name) : undefined;
  // What the provider was given stays on show, unless it follows edits.
  const givenImage = wasShownHandedOver(pod) ? prior?.image : undefined;
  const image = features?.includes('imageChanges') ? reported?.image : givenImage;
  const unstarted = waitingStatus(container, waiting, image || undefined);
  if (!reported) {
    const awaitsReport = !report && wasShownHandedOver(pod);
    return prior && (hasRun(prior) || awaitsReport) ? prior : unstarted;
  }
  const isPlainInit = (pod.spec.initContainers ?? []).includes(container) && !isSidecar(container);
  const status = reportedStatus({ uid: pod.metadata.uid, report: reported, unstarted, prior, isPlainInit, now });
  const volumeMounts = mountStatuses(container, features?.includes('recursiveReadOnly') ?? false);
  return volumeMounts ? { ...status, volumeMounts } : status;
}

function currentStatuses(facts: StatusFacts): Statuses {
  const priors = statusesOf(facts.pod.status);
  const statuses: Statuses = new Map();
  for (const container of allContainers(facts.pod)) {
    const prior = priors.find(({ name }) => name === container.name);
    statuses.set(container.name, currentStatus(container, prior, whyUnstarted(container, facts), facts));
  }
  return statuses;
}

/** These have no part in the pod's phase or readiness. */
function ephemeralStatuses(facts: StatusFacts, over: boolean): ContainerStatus[] | undefined {
  const { pod, features, now } = facts;
  const priors = pod.status?.ephemeralContainerStatuses;
  if (!features) return priors;
  return pod.spec.ephemeralContainers?.map((container) => {
    const prior = priors?.find(({ name }) => name === container.name);
    if (!features.includes('ephemeralContainers')) return refusedEphemeralStatus(container);
    const status = { ...currentStatus(container, prior, { reason: 'ContainerCreating' }, facts), ready: false };
    return over ? finalStatus(status, true, undefined, now) : status;
  });
}

const exitCodeOf = (statuses: Statuses, { name }: Container): number | undefined =>
  statuses.get(name)?.state?.terminated?.exitCode;

/** The first rule that matches decides, then the container's own policy, then the pod's. */
function restartsAfter(exitCode: number, container: Container, facts: StatusFacts): boolean {
  const own = facts.followsRestartRules ? container : undefined;
  const matchesRule = own?.restartPolicyRules?.some(
    ({ exitCodes }) => (exitCodes?.values?.includes(exitCode) ?? false) === (exitCodes?.operator === 'In'),
  );
  const policy = own?.restartPolicy ?? facts.restartPolicy;
  return matchesRule === true || policy === 'Always' || (policy === 'OnFailure' && exitCode !== 0);
}

/** Whether nothing runs, and the restart policies start nothing more. */
function containersAreDone(facts: StatusFacts, statuses: Statuses): boolean {
  const { containers, initContainers = [] } = facts.pod.spec;
  if ([...statuses.values()].some(({ state }) => state?.running)) return false;
  const endedForGood = (container: Container): boolean => {
    const exitCode = exitCodeOf(statuses, container);
    return exitCode !== undefined && !restartsAfter(exitCode, container, facts);
  };
  const failedForGood = (init: Container): boolean =>
    !isSidecar(init) && exitCodeOf(statuses, init) !== 0 && endedForGood(init);
  return initContainers.some(failedForGood) || containers.every(endedForGood);
}

/** Whether the provider has said that the pod is over, or its containers show it. */
export function isOver(facts: StatusFacts, statuses = currentStatuses(facts)): boolean {
  const { released, report, handedOver } = facts;
  if (released || !handedOver) return released;
  // Ended containers in a live pod's status are no news: its provider had said that the pod must not end yet.
  if (!report) return false;
  return report.done ?? (report.failure !== undefined || containersAreDone(facts, statuses));
}

function finalStatuses({ pod, report, failure: ownFailure, now }: StatusFacts, current: Statuses): Statuses {
  const [nextInit] = pendingInit(pod, current);
  const failure = ownFailure ? undefined : report?.failure;
  const statuses: Statuses = new Map();
  for (const [name, status] of current) {
    const ended = finalStatus(status, nextInit === undefined || nextInit === name, failure, now);
    const wasCutShort = name === nextInit || pod.spec.containers.some((container) => container.name === name);
    statuses.set(name, failure && wasCutShort ? withReason(ended, failure) : ended);
  }
  return statuses;
}

function phaseOf({ spec }: Pod, statuses: Statuses, over: boolean, failure: Cause | undefined): string {
  const hasSucceeded = (container: Container): boolean => exitCodeOf(statuses, container) === 0;
  if (over) return !failure && spec.containers.every(hasSucceeded) ? 'Succeeded' : 'Failed';
  const ofApps = spec.containers.flatMap(({ name }) => statuses.get(name) ?? []);
  return ofApps.every(hasRun) ? 'Running' : 'Pending';
}

function addresses({ pod, report, features, hostIP: own }: StatusFacts, anyRan: boolean): PodStatus {
  const hostIP = pod.status?.hostIP ?? own;
  const sharesHostIP = anyRan && features?.includes('latePodIP') === false;
  const podIP = report?.podIP || (pod.status?.podIP ?? (sharesHostIP ? hostIP : undefined));
  return { hostIP, hostIPs: [{ ip: hostIP }], podIP, podIPs: podIP === undefined ? undefined : [{ ip: podIP }] };
}

function pendingMessage({ pod, report, handedOver, obstacle }: StatusFacts): string | undefined {
  if (!handedOver) return obstacle?.message;
  return !report && wasShownHandedOver(pod) ? pod.status?.message : report?.waiting?.message;
}

const rejectedStatus = ({ reason, message }: Cause): PodStatus => ({
  phase: 'Failed',
  reason,
  message: `Pod was rejected: ${message}`,
  containerStatuses: undefined,
  initContainerStatuses: undefined,
});

/** The fields of a pod's status that the node owns. A field that is present and undefined is to be removed. */
export function deriveStatus(facts: StatusFacts): PodStatus {
  const { pod, report, handedOver, rejection } = facts;
  const startTime = pod.status?.startTime ?? wholeSeconds(facts.startTime);
  const common = { startTime, observedGeneration: pod.metadata.generation };
  if (rejection) return { ...common, ...rejectedStatus(rejection) };
  const current = currentStatuses(facts);
  const over = isOver(facts, current);
  const statuses = over ? finalStatuses(facts, current) : current;
  const failure = over ? (facts.failure ?? report?.failure) : undefined;
  const phase = phaseOf(pod, statuses, over, failure);
  const all = [...statuses.values()];
  const initCount = pod.spec.initContainers?.length ?? 0;
  const place = handedOver ? [report?.id, report?.host].filter(Boolean).join(' on ') : undefined;
  const judged = phase === 'Failed' ? current : statuses;
  return {
    ...common,
    ...addresses(facts, [...current.values()].some(hasRun)),
    phase,
    reason: failure?.reason || undefined,
    message: (phase === 'Pending' ? pendingMessage(facts) : failure?.message) || undefined,
    conditions: deriveConditions({ ...facts, phase, failure, statuses: judged, handedOver: place }),
    initContainerStatuses: initCount > 0 ? all.slice(0, initCount) : undefined,
    ephemeralContainerStatuses: ephemeralStatuses(facts, over),
    containerStatuses: all.slice(initCount).sort((a, b) => (a.name < b.name ? -1 : 1)),
  };
}
