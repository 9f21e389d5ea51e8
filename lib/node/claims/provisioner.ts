import { messageOf } from '../../common/logger.js';
import { hasCode } from '../../provider/index.js';
import { collectionPath, type KubeObject } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';
import type { Claim, PersistentVolume } from './objects.js';
import type { ProvisionerOptions } from './options.js';
import { needsVolume, provision } from './provision.js';
import { reclaim, reclaimStep } from './reclaim.js';
import { Reconciler } from './reconciler.js';

const WATCH_SECONDS = 300;

function follow<T extends KubeObject>(
  path: string,
  onObject: (object: T) => void,
  { client, logger }: ProvisionerOptions,
  signal: AbortSignal,
): Promise<void> {
  let lastError: string | undefined;
  const onError = (error: unknown): void => {
    if (messageOf(error) !== lastError) logger.warn('cannot watch storage', { path, error: messageOf(error) });
    lastError = messageOf(error);
  };
  const onList = (objects: T[]): void => objects.forEach(onObject);
  const onChange = (object: T, deleted: boolean): void => (deleted ? undefined : onObject(object));
  return listAndWatch<T>(client, { path, timeoutSeconds: WATCH_SECONDS, onList, onChange, onError }, signal);
}

/** Serves the claims of this node's StorageClasses, and reclaims their volumes, until the abort. Never rejects. */
export async function provisionVolumes(options: ProvisionerOptions, signal: AbortSignal): Promise<void> {
  const { events, nodeName, namespaces } = options;
  const claims = new Reconciler<Claim>(
    {
      step: (claim) => provision(claim, options, signal),
      onFailure({ metadata: { uid, namespace, name } }, error) {
        const message = `Node ${nodeName} cannot make a volume for this claim: ${messageOf(error)}`;
        const subject = { kind: 'PersistentVolumeClaim', uid, namespace, name };
        events.onObject(subject, { type: 'Warning', reason: 'ProvisioningFailed', message });
      },
    },
    signal,
  );
  const volumes = new Reconciler<PersistentVolume>(
    {
      step: (volume) => reclaim(volume, options, signal),
      onFailure({ metadata: { uid, name } }, error) {
        const kind = hasCode(error, 'Waiting')
          ? ({ type: 'Normal', reason: 'VolumeDeleteWaiting' } as const)
          : ({ type: 'Warning', reason: 'VolumeFailedDelete' } as const);
        events.onObject({ kind: 'PersistentVolume', uid, name }, { ...kind, message: messageOf(error) });
      },
    },
    signal,
  );
  const onClaim = (claim: Claim): void => {
    if (needsVolume(claim, nodeName)) claims.wake(claim);
  };
  const onVolume = (volume: PersistentVolume): void => {
    if (reclaimStep(volume, nodeName)) volumes.wake(volume);
  };
  const claimPaths = (namespaces ?? [undefined]).map((each) => collectionPath('persistentvolumeclaims', each));
  await Promise.all([
    ...claimPaths.map((path) => follow(path, onClaim, options, signal)),
    follow(collectionPath('persistentvolumes'), onVolume, options, signal),
  ]);
  await Promise.all([claims.idle(), volumes.idle()]);
}
