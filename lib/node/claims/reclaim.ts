import { type Pod, ProviderError } from '../../provider/index.js';
import { undefinedIfAbsent } from '../kube/api-error.js';
import { collectionPath } from '../kube/objects.js';
import {
  claimNameOf,
  DRIVER,
  type PersistentVolume,
  PROVISIONED_BY_ANNOTATION,
  provisionerOf,
  readClaim,
  readVolume,
  RECLAIM_FINALIZER,
  VOLUME_PREFIX,
  volumePath,
} from './objects.js';
import type { ProvisionerOptions } from './options.js';

type ReclaimStep = 'remove' | 'addFinalizer' | 'dropFinalizer';

/** What a PersistentVolume in this state asks of this node, if anything. */
export function reclaimStep({ metadata, spec, status }: PersistentVolume, nodeName: string): ReclaimStep | undefined {
  const isOurs = metadata.annotations?.[PROVISIONED_BY_ANNOTATION] === provisionerOf(nodeName);
  if (!isOurs || spec.csi?.driver !== DRIVER || !metadata.name.startsWith(VOLUME_PREFIX)) return undefined;
  const hasFinalizer = metadata.finalizers?.includes(RECLAIM_FINALIZER) ?? false;
  if (spec.persistentVolumeReclaimPolicy !== 'Delete') return hasFinalizer ? 'dropFinalizer' : undefined;
  if (status?.phase === 'Released' && spec.claimRef?.uid) return 'remove';
  if (!metadata.deletionTimestamp) return hasFinalizer ? undefined : 'addFinalizer';
  // Without a claim it will never be released, so the object goes and the data stays.
  return hasFinalizer && !spec.claimRef?.uid ? 'dropFinalizer' : undefined;
}

const usesClaim = (pod: Pod, name: string): boolean =>
  !['Succeeded', 'Failed'].includes(pod.status?.phase ?? '') &&
  (pod.spec.volumes ?? []).some((volume) => claimNameOf(pod, volume) === name);

/** A phase can be out of date, and a claim can be forced out from under its pod. */
async function confirmRelease(
  { spec }: PersistentVolume,
  { client, nodeName }: ProvisionerOptions,
  signal: AbortSignal,
): Promise<void> {
  const { uid, namespace, name } = spec.claimRef ?? {};
  if (!namespace || !name) throw new Error('its claimRef names no claim');
  const claim = await readClaim(client, namespace, name, signal);
  if (claim?.metadata.uid === uid) throw new Error(`its claim ${namespace}/${name} still exists`);
  // Pods that name the claim now mean its successor.
  if (claim) return;
  const query = new URLSearchParams({ fieldSelector: `spec.nodeName=${nodeName}` }).toString();
  const { items } = await client.get<{ items: Pod[] }>(`${collectionPath('pods', namespace)}?${query}`, { signal });
  const user = items.find((pod) => usesClaim(pod, name));
  if (user) throw new ProviderError('Waiting', `pod ${namespace}/${user.metadata.name} still uses it`);
}

async function remove(volume: PersistentVolume, options: ProvisionerOptions, signal: AbortSignal): Promise<void> {
  const { client, logger, provider, call } = options;
  const { name, uid } = volume.metadata;
  await confirmRelease(volume, options, signal);
  // The name, unlike the claimRef, stays that of the claim for which the storage was made.
  const ref = { uid: name.slice(VOLUME_PREFIX.length), handle: volume.spec.csi?.volumeHandle ?? '' };
  await call('deleteVolume', signal, async (ctx) => {
    if (!provider.deleteVolume) throw new Error("this node's provider has no deleteVolume");
    await provider.deleteVolume(ref, ctx);
  });
  logger.info('removed a volume', { volume: name });
  await client.delete(volumePath(name), { preconditions: { uid } }, { signal }).catch(undefinedIfAbsent);
}

/** Applies the reclaim policy, going only by what the API server says now. The object outlasts the data. */
export async function reclaim(seen: PersistentVolume, options: ProvisionerOptions, signal: AbortSignal): Promise<void> {
  const { client, nodeName } = options;
  const { name, uid } = seen.metadata;
  const volume = await readVolume(client, name, signal);
  if (volume?.metadata.uid !== uid) return;
  const step = reclaimStep(volume, nodeName);
  if (step === undefined) return;
  if (step === 'remove') await remove(volume, options, signal);
  const field = step === 'addFinalizer' ? 'finalizers' : '$deleteFromPrimitiveList/finalizers';
  const patch = { metadata: { uid, [field]: [RECLAIM_FINALIZER] } };
  await client.patch(volumePath(name), patch, { signal }).catch(undefinedIfAbsent);
}
