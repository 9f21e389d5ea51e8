import type { V1Node } from '@kubernetes/client-node';
import { OptionsError } from '../../common/options.js';
import { wholeSeconds } from '../../common/time.js';
import { isQuantity, quantityInNanos } from '../../pod-spec/quantity.js';
import type { Wire } from '../../provider/index.js';
import { replacing, sameJson } from '../kube/patch.js';
import type { NodeAddress } from './address.js';
import type { Taint } from './settings.js';

export type Node = Wire<V1Node>;
export type NodeObjectStatus = NonNullable<Node['status']>;
type NodeCondition = NonNullable<NodeObjectStatus['conditions']>[number];

export const DEFAULT_CAPACITY = { cpu: '1000', memory: '4Ti', 'ephemeral-storage': '100Ti', pods: '10000' };
/** Stops scheduling while the backend can take no pods. */
export const OUTAGE_TAINT: Taint = { key: 'podferry/backend-unavailable', effect: 'NoSchedule' };
/** Azure's cloud controller deletes a Node that is not Ready, matches no machine and lacks this label. */
export const UNMANAGED_LABEL = 'kubernetes.azure.com/managed';

const RUNTIME = 'podferry://1';
const REAL_RUNTIME = /^(containerd|cri-o|docker):/;
const ARCHITECTURE = ({ x64: 'amd64', ppc64: 'ppc64le' } as Record<string, string>)[process.arch] ?? process.arch;
const LONGEST_LABEL = 63;
const AVAILABLE = 'BackendAvailable';
const UNAVAILABLE = 'BackendUnavailable';
const CONDITION_TAINT = /^node\.kubernetes\.io\/(not-ready|unreachable|network-unavailable)$/;

/** What the node says of itself. */
export interface NodeReport extends NodeAddress {
  port: number | undefined;
  capacity: Record<string, string>;
  architecture: string | undefined;
  kubeletVersion: string;
  /** Why the backend can take no pods. */
  problem: string | undefined;
  /** False under a node identity, which may not change its Node's taints. */
  mayTaint: boolean;
}

/** Other cloud controllers spare a Node whose id they cannot parse. */
export const providerIdOf = (name: string): string => `podferry://${name}`;

export function refuseRealKubelet(node: Node | undefined): void {
  if (!REAL_RUNTIME.test(node?.status?.nodeInfo?.containerRuntimeVersion ?? '')) return;
  throw new OptionsError(`the Node ${node?.metadata?.name} belongs to a real kubelet: give this node another "name"`);
}

export function ownLabels(name: string, configured: Record<string, string>): Record<string, string> {
  return {
    'kubernetes.io/hostname': name.slice(0, LONGEST_LABEL).replace(/[.-]+$/, ''),
    'kubernetes.io/os': 'linux',
    'kubernetes.io/arch': ARCHITECTURE,
    'node.kubernetes.io/exclude-from-external-load-balancers': 'true',
    [UNMANAGED_LABEL]: 'false',
    type: 'virtual-kubelet',
    ...configured,
  };
}

const noPressure = (type: string, reason: string, resource: string): NodeCondition => ({
  type,
  status: 'False',
  reason,
  message: `the backend manages its own ${resource}`,
});

/** A backend's outage leaves Ready true, since a node that is not Ready has its running pods evicted. */
function conditionsOf({ problem, mayTaint }: NodeReport): NodeCondition[] {
  const backend =
    problem === undefined
      ? { status: 'False', reason: AVAILABLE, message: 'the backend takes pods' }
      : { status: 'True', reason: UNAVAILABLE, message: problem };
  // Kubernetes turns this one into a taint, but cloud route controllers write it too, so it is the last resort.
  const borrowed = problem !== undefined && !mayTaint ? [{ type: 'NetworkUnavailable', ...backend }] : [];
  return [
    noPressure('MemoryPressure', 'KubeletHasSufficientMemory', 'memory'),
    noPressure('DiskPressure', 'KubeletHasNoDiskPressure', 'disks'),
    noPressure('PIDPressure', 'KubeletHasSufficientPID', 'processes'),
    { type: 'podferry/BackendUnavailable', ...backend },
    ...borrowed,
    { type: 'Ready', status: 'True', reason: 'KubeletReady', message: 'podferry is posting ready status' },
  ];
}

/** The fields of the status that the node owns. */
export function ownStatus(report: NodeReport, present: NodeObjectStatus | undefined, now: number): NodeObjectStatus {
  const { address, ip, port, capacity, kubeletVersion, architecture = ARCHITECTURE } = report;
  const conditions = conditionsOf(report).map((condition) => {
    const prior = present?.conditions?.find(({ type }) => type === condition.type);
    const since = prior?.status === condition.status ? prior.lastTransitionTime : undefined;
    return { ...condition, lastHeartbeatTime: wholeSeconds(now), lastTransitionTime: since ?? wholeSeconds(now) };
  });
  const nodeInfo = { architecture, operatingSystem: 'linux', kubeletVersion, containerRuntimeVersion: RUNTIME };
  return {
    capacity,
    allocatable: capacity,
    conditions,
    // No Hostname: the API server would prefer it, and a virtual node's name does not resolve.
    addresses: [{ type: 'InternalIP', address: ip }, ...(address === ip ? [] : [{ type: 'InternalDNS', address }])],
    daemonEndpoints: port === undefined ? undefined : { kubeletEndpoint: { Port: port } },
    nodeInfo: nodeInfo as NodeObjectStatus['nodeInfo'],
  };
}

function hasAmounts(present: Record<string, string> = {}, wanted: Record<string, string> = {}): boolean {
  return Object.entries(wanted).every(([name, amount]) => {
    const shown = present[name] ?? '';
    return isQuantity(shown) && quantityInNanos(shown) === quantityInNanos(amount);
  });
}

/** The conditions that this node wrote before and no longer wants. */
function staleConditions(present: NodeObjectStatus | undefined, wanted: NodeObjectStatus): NodeCondition[] {
  const isOwn = ({ reason }: NodeCondition): boolean => reason === AVAILABLE || reason === UNAVAILABLE;
  const isWanted = ({ type }: NodeCondition): boolean => wanted.conditions?.some((own) => own.type === type) ?? false;
  return (present?.conditions ?? []).filter((condition) => isOwn(condition) && !isWanted(condition));
}

/** Whether the Node already says all this, heartbeat times aside. */
export function hasStatusOf(present: NodeObjectStatus | undefined, wanted: NodeObjectStatus): boolean {
  const hasCondition = (own: NodeCondition): boolean =>
    (present?.conditions ?? []).some((other) => sameJson({ ...other, lastHeartbeatTime: own.lastHeartbeatTime }, own));
  return (
    hasAmounts(present?.capacity, wanted.capacity) &&
    hasAmounts(present?.allocatable, wanted.allocatable) &&
    sameJson(present?.addresses, wanted.addresses) &&
    sameJson(present?.nodeInfo, { ...present?.nodeInfo, ...wanted.nodeInfo }) &&
    (!wanted.daemonEndpoints || sameJson(present?.daemonEndpoints, wanted.daemonEndpoints)) &&
    (wanted.conditions ?? []).every(hasCondition) &&
    staleConditions(present, wanted).length === 0
  );
}

/** `dropped` names the resources that the node reported before and no longer has. */
export function nodeStatusPatch(
  present: NodeObjectStatus | undefined,
  wanted: NodeObjectStatus,
  dropped: string[],
): object {
  const capacity = { ...Object.fromEntries(dropped.map((name) => [name, null])), ...wanted.capacity };
  const removals = staleConditions(present, wanted).map(({ type }) => ({ type, $patch: 'delete' }));
  const conditions = [...(wanted.conditions ?? []), ...removals];
  const addresses = replacing(wanted.addresses ?? []);
  return { status: { ...wanted, capacity, allocatable: capacity, conditions, addresses } };
}

/** The patch that sets or lifts the outage's taint, if one is needed. Taints are one list, hence the version. */
export function outageTaintPatch({ metadata, spec }: Node, hasOutage: boolean): object | undefined {
  const present = spec?.taints ?? [];
  const others = present.filter(({ key }) => key !== OUTAGE_TAINT.key);
  const isTainted = others.length < present.length;
  if (isTainted === hasOutage) return undefined;
  const taints = hasOutage ? [...others, OUTAGE_TAINT] : others;
  return { metadata: { resourceVersion: metadata?.resourceVersion }, spec: { taints } };
}

/**
 * A Node to create. One that replaces a deleted Node keeps what others had set on it, but not the taints that follow
 * from conditions.
 */
export function newNode(
  name: string,
  labels: Record<string, string>,
  taints: Taint[],
  status: NodeObjectStatus,
  deleted: Node | undefined,
): Node {
  const kept = deleted?.spec?.taints?.filter(({ key }) => !CONDITION_TAINT.test(key) && key !== OUTAGE_TAINT.key);
  return {
    metadata: {
      name,
      labels: { ...labels, ...deleted?.metadata?.labels },
      annotations: deleted?.metadata?.annotations,
    },
    spec: {
      providerID: providerIdOf(name),
      taints: deleted ? kept : taints,
      unschedulable: deleted?.spec?.unschedulable,
    },
    status,
  };
}
