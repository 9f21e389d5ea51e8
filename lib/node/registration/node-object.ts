import type { V1Node } from '@kubernetes/client-node';
import { isQuantity, quantityInNanos } from '../../pod-spec/quantity.js';
import { wholeSeconds } from '../../common/time.js';
import { replacing, sameJson } from '../kube/patch.js';
import type { Wire } from '../../provider/index.js';
import type { NodeAddress } from './address.js';
import type { Taint } from './settings.js';

export type Node = Wire<V1Node>;
type Status = NonNullable<Node['status']>;

export const DEFAULT_CAPACITY = { cpu: '1000', memory: '4Ti', 'ephemeral-storage': '100Ti', pods: '10000' };
export const RUNTIME = 'podferry://1';

/** The release whose kubelet this node behaves like. */
const KUBELET_VERSION = 'v1.34.0-podferry';
const ARCHITECTURE = ({ x64: 'amd64', ppc64: 'ppc64le' } as Record<string, string>)[process.arch] ?? process.arch;
const LONGEST_LABEL = 63;

/** What the node says of itself. */
export interface NodeReport extends NodeAddress {
  port: number | undefined;
  capacity: Record<string, string>;
  /** Why the backend can take no pods. */
  problem: string | undefined;
}

export function ownLabels(name: string, configured: Record<string, string>): Record<string, string> {
  return {
    'kubernetes.io/hostname': name.slice(0, LONGEST_LABEL).replace(/[.-]+$/, ''),
    'kubernetes.io/os': 'linux',
    'kubernetes.io/arch': ARCHITECTURE,
    'node.kubernetes.io/exclude-from-external-load-balancers': 'true',
    type: 'virtual-kubelet',
    ...configured,
  };
}

/** A backend's outage leaves Ready true, since a node that is not Ready has its running pods evicted. */
function conditionsOf({ problem }: NodeReport): NonNullable<Status['conditions']> {
  return [
    {
      type: 'MemoryPressure',
      status: 'False',
      reason: 'KubeletHasSufficientMemory',
      message: 'the backend manages its own memory',
    },
    {
      type: 'DiskPressure',
      status: 'False',
      reason: 'KubeletHasNoDiskPressure',
      message: 'the backend manages its own disks',
    },
    {
      type: 'PIDPressure',
      status: 'False',
      reason: 'KubeletHasSufficientPID',
      message: 'the backend manages its own processes',
    },
    problem === undefined
      ? { type: 'NetworkUnavailable', status: 'False', reason: 'BackendAvailable', message: 'the backend takes pods' }
      : { type: 'NetworkUnavailable', status: 'True', reason: 'BackendUnavailable', message: problem },
    { type: 'Ready', status: 'True', reason: 'KubeletReady', message: 'podferry is posting ready status' },
  ];
}

/** The fields of the status that the node owns. */
export function ownStatus(report: NodeReport, present: Status | undefined, now: number): Status {
  const { address, ip, port, capacity } = report;
  const conditions = conditionsOf(report).map((condition) => {
    const prior = present?.conditions?.find(
      ({ type, status }) => type === condition.type && status === condition.status,
    );
    return {
      ...condition,
      lastHeartbeatTime: wholeSeconds(now),
      lastTransitionTime: prior?.lastTransitionTime ?? wholeSeconds(now),
    };
  });
  const nodeInfo = {
    architecture: ARCHITECTURE,
    operatingSystem: 'linux',
    kubeletVersion: KUBELET_VERSION,
    containerRuntimeVersion: RUNTIME,
  };
  return {
    capacity,
    allocatable: capacity,
    conditions,
    // No Hostname: the API server would prefer it, and a virtual node's name does not resolve.
    addresses: [{ type: 'InternalIP', address: ip }, ...(address === ip ? [] : [{ type: 'InternalDNS', address }])],
    daemonEndpoints: port === undefined ? undefined : { kubeletEndpoint: { Port: port } },
    nodeInfo: nodeInfo as Status['nodeInfo'],
  };
}

const hasAmounts = (present: Record<string, string> = {}, wanted: Record<string, string> = {}): boolean =>
  Object.entries(wanted).every(
    ([name, amount]) =>
      isQuantity(present[name] ?? '') && quantityInNanos(present[name] ?? '') === quantityInNanos(amount),
  );

/** Whether the Node already says all this, heartbeat times aside. */
export function hasStatusOf(present: Status | undefined, wanted: Status): boolean {
  const hasCondition = (own: NonNullable<Status['conditions']>[number]): boolean =>
    present?.conditions?.some((other) => sameJson({ ...other, lastHeartbeatTime: own.lastHeartbeatTime }, own)) ??
    false;
  return (
    hasAmounts(present?.capacity, wanted.capacity) &&
    hasAmounts(present?.allocatable, wanted.allocatable) &&
    sameJson(present?.addresses, wanted.addresses) &&
    present?.nodeInfo?.containerRuntimeVersion === RUNTIME &&
    (!wanted.daemonEndpoints || sameJson(present.daemonEndpoints, wanted.daemonEndpoints)) &&
    (wanted.conditions ?? []).every(hasCondition)
  );
}

/** `dropped` names the resources that the node reported before and no longer has. */
export function nodeStatusPatch(wanted: Status, dropped: string[]): object {
  const capacity = { ...Object.fromEntries(dropped.map((name) => [name, null])), ...wanted.capacity };
  return { status: { ...wanted, capacity, allocatable: capacity, addresses: replacing(wanted.addresses ?? []) } };
}

/** A Node to create. One that replaces a deleted Node keeps what others had set on it, but not the taints that follow from conditions. */
export function newNode(
  name: string,
  labels: Record<string, string>,
  taints: Taint[],
  status: Status,
  deleted: Node | undefined,
): Node {
  const kept = deleted?.spec?.taints?.filter(
    ({ key }) => !/^node\.kubernetes\.io\/(not-ready|unreachable|network-unavailable)$/.test(key),
  );
  return {
    metadata: {
      name,
      labels: { ...labels, ...deleted?.metadata?.labels },
      annotations: deleted?.metadata?.annotations,
    },
    spec: { taints: deleted ? kept : taints, unschedulable: deleted?.spec?.unschedulable },
    status,
  };
}
