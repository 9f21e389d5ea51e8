import type { V1PersistentVolume, V1PersistentVolumeClaim, V1StorageClass } from '@kubernetes/client-node';
import type { Pod, Wire } from '../../provider/index.js';
import { undefinedIfAbsent } from '../kube/api-error.js';
import type { KubeClient } from '../kube/client.js';
import { objectPath } from '../kube/objects.js';

export type Claim = Wire<V1PersistentVolumeClaim> & {
  metadata: { uid: string; namespace: string; name: string };
  spec: object;
};
export type PersistentVolume = Wire<V1PersistentVolume> & { metadata: { uid: string; name: string }; spec: object };
export type StorageClass = Wire<V1StorageClass>;

/** The `csi.driver` of the volumes that a provider made. No kubelet has it, so no other node can mount them. */
export const DRIVER = 'podferry';

// Kubernetes' conventions for external provisioners.
export const PROVISIONER_ANNOTATION = 'volume.kubernetes.io/storage-provisioner';
export const SELECTED_NODE_ANNOTATION = 'volume.kubernetes.io/selected-node';
export const PROVISIONED_BY_ANNOTATION = 'pv.kubernetes.io/provisioned-by';
/** Keeps a volume that is deleted before its claim until its data is removed. */
export const RECLAIM_FINALIZER = 'external-provisioner.volume.kubernetes.io/finalizer';
/** Followed by the claim's UID. */
export const VOLUME_PREFIX = 'pvc-';

const LONGEST_LABEL = 63;

/** The node's `kubernetes.io/hostname` label. */
export const hostnameOf = (nodeName: string): string => nodeName.slice(0, LONGEST_LABEL).replace(/[.-]+$/, '');

/** What a StorageClass names to have its claims served by this node. */
export const provisionerOf = (nodeName: string): string => `podferry/${hostnameOf(nodeName)}`;

export const volumePath = (name: string): string => objectPath('persistentvolumes', undefined, name);

/** The claim that a pod's volume mounts, if it mounts one. */
export function claimNameOf(pod: Pod, volume: NonNullable<Pod['spec']['volumes']>[number]): string | undefined {
  return volume.ephemeral ? `${pod.metadata.name}-${volume.name}` : volume.persistentVolumeClaim?.claimName;
}

export function readClaim(
  client: KubeClient,
  namespace: string,
  name: string,
  signal: AbortSignal,
): Promise<Claim | undefined> {
  return client.get<Claim>(objectPath('persistentvolumeclaims', namespace, name), { signal }).catch(undefinedIfAbsent);
}

export function readVolume(
  client: KubeClient,
  name: string,
  signal: AbortSignal,
): Promise<PersistentVolume | undefined> {
  return client.get<PersistentVolume>(volumePath(name), { signal }).catch(undefinedIfAbsent);
}
