import { isIP } from 'node:net';
import { allContainers, isSidecar } from '../../pod-spec/pods.js';
import { wholeSeconds } from '../../common/time.js';
import type { Cause, Container, Pod, PodReport, ResolvedPod } from '../../provider/index.js';
import { conditionOf, deriveConditions, HANDED_OVER, pendingInit } from './conditions.js';
import {
  type ContainerStatus,
  finalStatus,
  hasRun,
  type PodStatus,
  refusedEphemeralStatus,
  reportedStatus,
  statusesOf,
  waitingStatus,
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
  handedOver: boolean;
  obstacle: Obstacle | undefined;
  /** The pod never ran and never will. */
  rejection: Cause | undefined;
  /** The node's own reason to fail the pod once it is over. */
  failure: Cause | undefined;
  /** The provider has let go of the pod, or lost it. */
  released: boolean;
  /** `Never` once the pod is being ended, or if the provider cannot restart. */
  restartPolicy: ResolvedPod['restartPolicy'];
  hostIP: string;
  sharesHostIP: boolean;
  startTime: number;
  now: number;
}

type Statuses = Map<string, ContainerStatus>;

/** If so, what the status says came from the provider, and stands until the next report. */
const wasShownHandedOver = (pod: Pod): boolean => conditionOf(pod, HANDED_OVER) !== undefined;

function unstartedStatus(
  container: Container,
  prior: ContainerStatus | undefined,
  facts: StatusFacts,
): ContainerStatus {
  const { pod, report, handedOver, obstacle } = facts;
  // What the provider was given stays on show, even if the spec is edited.
  const image = (wasShownHandedOver(pod) && prior?.image) || container.image;
  const configError = obstacle?.configErrors?.get(container.name);
  if (configError !== undefined)
    return waitingStatus(container, { reason: 'CreateContainerConfigError', message: configError }, image);
  const cause = handedOver ? report?.waiting : obstacle;
  if (cause?.reason)
    return waitingStatus(container, { reason: cause.reason, message: cause.message || undefined }, image);
  return waitingStatus(
    container,
    { reason: pod.spec.initContainers?.length ? 'PodInitializing' : 'ContainerCreating' },
    image,
  );
}

function currentStatuses(facts: StatusFacts): Statuses {
  const { pod, report, handedOver, now } = facts;
  const priors = statusesOf(pod.status);
  return new Map(
    allContainers(pod).map((container, index) => {
      const { name } = container;
      const prior = priors.find((status) => status.name === name);
      const reported = handedOver ? report?.containers.find((candidate) => candidate.name === name) : undefined;
      const unstarted = unstartedStatus(container, prior, facts);
      const isPlainInit = index < (pod.spec.initContainers?.length ?? 0) && !isSidecar(container);
      if (reported)
        return [name, reportedStatus({ uid: pod.metadata.uid, report: reported, unstarted, prior, isPlainInit, now })];
      const awaitsReport = !report && wasShownHandedOver(pod);
      return [name, prior && (hasRun(prior) || awaitsReport) ? prior : unstarted];
    }),
  );
}

const exitCodeOf = (statuses: Statuses, { name }: Container): number | undefined =>
  statuses.get(name)?.state?.terminated?.exitCode;

const hasFailedInit = (pod: Pod, statuses: Statuses): boolean =>
  (pod.spec.initContainers ?? []).some((container) => !isSidecar(container) && exitCodeOf(statuses, container));

/** Whether nothing runs, and the restart policy starts nothing more. */
function containersAreDone({ pod, restartPolicy }: StatusFacts, statuses: Statuses): boolean {
  if (restartPolicy === 'Always' || [...statuses.values()].some(({ state }) => state?.running)) return false;
  const exitCodes = pod.spec.containers.map((container) => exitCodeOf(statuses, container));
  if (restartPolicy === 'OnFailure') return exitCodes.every((code) => code === 0);
  return hasFailedInit(pod, statuses) || !exitCodes.includes(undefined);
}

/** Whether the provider has said that the pod is over, or its containers show it. */
export function isOver(facts: StatusFacts, statuses = currentStatuses(facts)): boolean {
  const { released, report, handedOver } = facts;
  return (
    released || (handedOver && (report?.done ?? (report?.failure !== undefined || containersAreDone(facts, statuses))))
  );
}

function finalStatuses({ pod, now }: StatusFacts, statuses: Statuses): Statuses {
  const [nextInit] = pendingInit(pod, statuses);
  const wasDue = (name: string): boolean => nextInit === undefined || nextInit === name;
  return new Map([...statuses].map(([name, status]) => [name, finalStatus(status, wasDue(name), now)]));
}

function phaseOf(pod: Pod, statuses: Statuses, over: boolean, failure: Cause | undefined): string {
  const { containers } = pod.spec;
  if (over)
    return !failure && containers.every((container) => exitCodeOf(statuses, container) === 0) ? 'Succeeded' : 'Failed';
  return [...statuses.values()].every(
    (status) => hasRun(status) || !containers.some(({ name }) => name === status.name),
  )
    ? 'Running'
    : 'Pending';
}

function addresses({ pod, report, hostIP: own, sharesHostIP }: StatusFacts, anyRan: boolean): PodStatus {
  const hostIP = pod.status?.hostIP ?? own;
  const podIP =
    (isIP(report?.podIP ?? '') ? report?.podIP : undefined) ??
    pod.status?.podIP ??
    (sharesHostIP && anyRan ? hostIP : undefined);
  return { hostIP, hostIPs: [{ ip: hostIP }], podIP, podIPs: podIP === undefined ? undefined : [{ ip: podIP }] };
}

function pendingMessage({ pod, report, handedOver, obstacle }: StatusFacts): string | undefined {
  if (!handedOver) return obstacle?.message;
  return !report && wasShownHandedOver(pod) ? pod.status?.message : report?.waiting?.message;
}

/** The fields of a pod's status that the node owns. A field that is present and undefined is to be removed. */
export function deriveStatus(facts: StatusFacts): PodStatus {
  const { pod, report, handedOver, rejection, now } = facts;
  const startTime = pod.status?.startTime ?? wholeSeconds(facts.startTime);
  const common = { startTime, observedGeneration: pod.metadata.generation };
  if (rejection) {
    const message = `Pod was rejected: ${rejection.message}`;
    return {
      ...common,
      phase: 'Failed',
      reason: rejection.reason,
      message,
      containerStatuses: undefined,
      initContainerStatuses: undefined,
    };
  }
  const current = currentStatuses(facts);
  const over = isOver(facts, current);
  const statuses = over ? finalStatuses(facts, current) : current;
  const failure = over ? (facts.failure ?? report?.failure) : undefined;
  const phase = phaseOf(pod, statuses, over, failure);
  const all = [...statuses.values()];
  const initCount = pod.spec.initContainers?.length ?? 0;
  const place = handedOver ? [report?.id, report?.host].filter(Boolean).join(' on ') : undefined;
  return {
    ...common,
    ...addresses(facts, [...current.values()].some(hasRun)),
    phase,
    reason: failure?.reason,
    message: (phase === 'Pending' ? pendingMessage(facts) : failure?.message) || undefined,
    conditions: deriveConditions({
      pod,
      phase,
      statuses: over && phase === 'Failed' ? current : statuses,
      handedOver: place,
      now,
    }),
    initContainerStatuses: initCount > 0 ? all.slice(0, initCount) : undefined,
    ephemeralContainerStatuses: pod.spec.ephemeralContainers?.map(refusedEphemeralStatus),
    containerStatuses: all.slice(initCount).sort((a, b) => (a.name < b.name ? -1 : 1)),
  };
}
