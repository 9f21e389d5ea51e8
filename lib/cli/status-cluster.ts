import { hasStatus } from '../node/kube/api-error.js';
import { KubeClient } from '../node/kube/client.js';
import { collectionPath } from '../node/kube/objects.js';
import { LEASE_NAMESPACE } from '../node/kube/permissions.js';
import { conditionOf, HANDED_OVER } from '../node/pods/conditions.js';
import type { NodeFileSettings } from '../node/preflight.js';
import type { Pod } from '../provider/index.js';
import { isLongAgo, type StatusRow } from './status-rows.js';

function reasonOf({ status = {} }: Pod): string | undefined {
  const containers = [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])];
  const reasons = containers.map(({ state }) => state?.waiting?.reason ?? state?.terminated?.reason);
  return status.reason ?? reasons.find((reason) => reason !== undefined && reason !== 'Completed');
}

function rowOf(pod: Pod, node: string, lastAskedAt: string | undefined): StatusRow {
  const { uid, namespace, name, annotations = {}, creationTimestamp = '', deletionTimestamp } = pod.metadata;
  return {
    uid,
    namespace,
    name,
    node,
    job: annotations['podferry/job-id'] ?? conditionOf(pod, HANDED_OVER)?.message,
    state: deletionTimestamp ? 'Terminating' : (pod.status?.phase ?? 'Pending'),
    reason: reasonOf(pod),
    createdAt: creationTimestamp,
    lastAskedAt,
    unattended: isLongAgo(lastAskedAt ?? creationTimestamp, Date.now()),
  };
}

async function lastRenewal(client: KubeClient, node: string): Promise<string | undefined> {
  const path = `/apis/coordination.k8s.io/v1/namespaces/${LEASE_NAMESPACE}/leases/${node}`;
  try {
    return (await client.get<{ spec: { renewTime?: string } }>(path)).spec.renewTime;
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}

/** The node's pods, read with the node's own credentials. */
export async function rowsInCluster(node: NodeFileSettings): Promise<StatusRow[]> {
  const { name, namespaces = [undefined], kubeconfig, context, requestTimeoutSeconds } = node;
  const client = new KubeClient({ kubeconfig, context, requestTimeoutSeconds });
  const query = new URLSearchParams({ fieldSelector: `spec.nodeName=${name}` }).toString();
  const list = (namespace: string | undefined): Promise<{ items: Pod[] }> =>
    client.get(`${collectionPath('pods', namespace)}?${query}`);
  try {
    const lists = await Promise.all(namespaces.map(list));
    const lastAskedAt = await lastRenewal(client, name);
    return lists.flatMap(({ items }) => items).map((pod) => rowOf(pod, name, lastAskedAt));
  } finally {
    client.close();
  }
}
