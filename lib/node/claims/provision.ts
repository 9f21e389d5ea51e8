import { parseQuantity } from '../../pod-spec/quantity.js';
import type { CreatedVolume } from '../../provider/index.js';
import { hasStatus } from '../kube/api-error.js';
import { collectionPath } from '../kube/objects.js';
import {
  type Claim,
  DRIVER,
  hostnameOf,
  PROVISIONED_BY_ANNOTATION,
  PROVISIONER_ANNOTATION,
  provisionerOf,
  readClaim,
  readVolume,
  RECLAIM_FINALIZER,
  SELECTED_NODE_ANNOTATION,
  type StorageClass,
  VOLUME_PREFIX,
} from './objects.js';
import type { ProvisionerOptions } from './options.js';

const CLASSES = '/apis/storage.k8s.io/v1/storageclasses';
/** Kubernetes still prefers this to the field. */
const OLD_CLASS_ANNOTATION = 'volume.beta.kubernetes.io/storage-class';

/** Kubernetes names the provisioner on a claim once no volume fits it and, if its class waits, a pod is placed. */
export function needsVolume({ metadata, spec }: Claim, nodeName: string): boolean {
  const isOurs = metadata.annotations?.[PROVISIONER_ANNOTATION] === provisionerOf(nodeName);
  return isOurs && !spec.volumeName && !metadata.deletionTimestamp;
}

/** Why an empty folder on this node would not be what the claim asks for. */
function refusalOf({ metadata, spec }: Claim, storageClass: StorageClass, nodeName: string): string | undefined {
  const selected = metadata.annotations?.[SELECTED_NODE_ANNOTATION] ?? nodeName;
  if (storageClass.provisioner !== provisionerOf(nodeName)) return 'its StorageClass names another provisioner';
  if (selected !== nodeName) {
    return `its pod was placed on ${selected}, and only pods on ${nodeName} can use this StorageClass`;
  }
  if (spec.volumeMode === 'Block') return 'volumeMode Block is not supported, since a volume is a folder';
  if (spec.dataSource ?? spec.dataSourceRef) return 'dataSource is not supported, since a new volume is empty';
  if (spec.selector) return 'selector is not supported, since it chooses among volumes that exist';
  if (spec.volumeAttributesClassName) return 'volumeAttributesClassName is not supported';
  if (Object.keys(storageClass.parameters ?? {}).length > 0) return 'the StorageClass must have no parameters';
  if (storageClass.mountOptions?.length) return 'the StorageClass must have no mountOptions';
  return undefined;
}

function volumeFor(claim: Claim, storageClass: StorageClass, created: CreatedVolume, nodeName: string): object {
  const { uid, namespace, name } = claim.metadata;
  const { reclaimPolicy = 'Delete' } = storageClass;
  const onThisNode = { key: 'kubernetes.io/hostname', operator: 'In', values: [hostnameOf(nodeName)] };
  return {
    metadata: {
      name: VOLUME_PREFIX + uid,
      annotations: { [PROVISIONED_BY_ANNOTATION]: provisionerOf(nodeName) },
      finalizers: reclaimPolicy === 'Delete' ? [RECLAIM_FINALIZER] : [],
    },
    spec: {
      accessModes: claim.spec.accessModes,
      capacity: { storage: claim.spec.resources?.requests?.storage },
      claimRef: { apiVersion: 'v1', kind: 'PersistentVolumeClaim', uid, namespace, name },
      storageClassName: storageClass.metadata?.name,
      persistentVolumeReclaimPolicy: reclaimPolicy,
      csi: {
        driver: DRIVER,
        volumeHandle: created.handle,
        volumeAttributes: created.location ? { location: created.location } : undefined,
      },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onThisNode] }] } },
    },
  };
}

/** Has the provider make the claim's storage, and then makes its PersistentVolume. Both steps can be repeated. */
export async function provision(seen: Claim, options: ProvisionerOptions, signal: AbortSignal): Promise<void> {
  const { client, events, logger, nodeName, provider, call } = options;
  const { uid, namespace, name } = seen.metadata;
  const volumeName = VOLUME_PREFIX + uid;
  const claim = await readClaim(client, namespace, name, signal);
  if (claim?.metadata.uid !== uid || !needsVolume(claim, nodeName)) return;
  if (await readVolume(client, volumeName, signal)) return;

  const className = claim.metadata.annotations?.[OLD_CLASS_ANNOTATION] ?? claim.spec.storageClassName;
  if (!className) throw new Error('it names no StorageClass');
  const storageClass = await client.get<StorageClass>(`${CLASSES}/${encodeURIComponent(className)}`, { signal });
  const refusal = refusalOf(claim, storageClass, nodeName);
  if (refusal !== undefined) throw new Error(refusal);

  const bytes = Math.ceil(parseQuantity(claim.spec.resources?.requests?.storage ?? '0'));
  const created = await call('createVolume', signal, async (ctx) => {
    if (!provider.createVolume) throw new Error("this node's provider has no createVolume");
    return provider.createVolume({ uid, namespace, name, bytes }, ctx);
  });
  if (typeof (created as CreatedVolume | undefined)?.handle !== 'string') {
    throw new Error("the provider's createVolume gave no handle");
  }
  try {
    const volume = volumeFor(claim, storageClass, created, nodeName);
    await client.create(collectionPath('persistentvolumes'), volume, { signal });
  } catch (error) {
    if (hasStatus(error, 409)) return;
    throw error;
  }
  logger.info('provisioned a volume', { claim: `${namespace}/${name}`, volume: volumeName });
  const place = created.location ? ` at ${created.location}` : '';
  const message = `Successfully provisioned volume ${volumeName}${place}`;
  const subject = { kind: 'PersistentVolumeClaim', uid, namespace, name };
  events.onObject(subject, { type: 'Normal', reason: 'ProvisioningSucceeded', message });
}
