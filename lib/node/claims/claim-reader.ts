import { LRUCache } from 'lru-cache';
import { messageOf } from '../../common/logger.js';
import type { ClaimSource, Pod, ResolvedVolume } from '../../provider/index.js';
import { hasStatus } from '../kube/api-error.js';
import type { KubeClient } from '../kube/client.js';
import { type Claim, DRIVER, type PersistentVolume, readClaim, readVolume } from './objects.js';

type ClaimVolume = Extract<ResolvedVolume, { kind: 'claim' }>;

const REMEMBERED_VOLUMES = 20_000;

const unbound = (message: string): ClaimSource => ({ kind: 'unbound', message });

/** Under a node identity, a 403 can also mean that the authorizer has not yet seen the pod. */
const lacksRights = (error: unknown): boolean =>
  hasStatus(error, 403) && !messageOf(error).includes('no relationship found');

function sourceOf({ spec }: PersistentVolume): ClaimSource | undefined {
  if (spec.csi?.driver === DRIVER) return { kind: 'created', handle: spec.csi.volumeHandle };
  const path = (spec.hostPath ?? spec.local)?.path;
  return path === undefined ? undefined : { kind: 'path', path };
}

const isOwnedBy = (claim: Claim, pod: Pod): boolean =>
  claim.metadata.ownerReferences?.some(({ uid, controller }) => controller && uid === pod.metadata.uid) ?? false;

/** Finds out what a pod's claims are bound to. A binding lasts as long as the pod, so it is read once. */
export class ClaimReader {
  readonly #client: KubeClient;
  readonly #isRequired: boolean;
  /** By pod and volume. */
  readonly #settled = new LRUCache<string, ClaimVolume>({ max: REMEMBERED_VOLUMES });

  /** Unless reading `isRequired`, a node that may not read claims passes them on by name alone. */
  constructor(client: KubeClient, { isRequired }: { isRequired: boolean }) {
    this.#client = client;
    this.#isRequired = isRequired;
  }

  async resolve(pod: Pod, volume: ClaimVolume, signal: AbortSignal): Promise<ClaimVolume> {
    const key = `${pod.metadata.uid}/${volume.name}`;
    const settled = this.#settled.get(key);
    if (settled) return settled;
    const isEphemeral = pod.spec.volumes?.some(({ name, ephemeral }) => name === volume.name && ephemeral) ?? false;
    const source = await this.#read(pod, volume.claimName, isEphemeral, signal).catch((error: unknown) => {
      if (this.#isRequired || isEphemeral || !lacksRights(error)) throw error;
      return undefined;
    });
    const resolved = source ? { ...volume, source } : volume;
    if (source?.kind !== 'unbound') this.#settled.set(key, resolved);
    return resolved;
  }

  async #read(pod: Pod, name: string, isEphemeral: boolean, signal: AbortSignal): Promise<ClaimSource | undefined> {
    const what = `persistentvolumeclaim "${name}"`;
    const claim = await readClaim(this.#client, pod.metadata.namespace, name, signal);
    if (isEphemeral && !claim) throw new Error(`waiting for Kubernetes to create ${what}`);
    if (!claim) return unbound(`${what} not found`);
    // Anyone can make a claim of that name first, which must not become this pod's scratch.
    if (isEphemeral && !isOwnedBy(claim, pod)) throw new Error(`${what} was not created for this pod`);
    const { volumeName } = claim.spec;
    if (claim.status?.phase !== 'Bound' || !volumeName) {
      return unbound(
        `${what} is not bound; a claim that waits for its first consumer needs a pod that ` +
          'the scheduler places, with nodeSelector instead of nodeName',
      );
    }
    const volume = await readVolume(this.#client, volumeName, signal);
    if (volume?.spec.claimRef?.uid !== claim.metadata.uid) {
      throw new Error(`${what} has lost its volume ${volumeName}`);
    }
    return sourceOf(volume);
  }
}
