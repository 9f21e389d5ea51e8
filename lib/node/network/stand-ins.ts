import { messageOf } from '../../common/logger.js';
import { pause } from '../../common/time.js';
import { hasEnded } from '../../pod-spec/pods.js';
import type { Logger, Pod } from '../../provider/index.js';
import { undefinedIfAbsent } from '../kube/api-error.js';
import type { KubeClient } from '../kube/client.js';
import { collectionPath, objectPath } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';
import {
  ENDPOINT_ANNOTATION,
  STAND_IN_LABEL,
  type StandInSettings,
  ownerOf,
  standInFor,
  standInLabels,
} from './stand-in-pod.js';

const WATCH_SECONDS = 120;
/** After a failure, and between two stand-ins of one pod, so that a kubelet that refuses them is not flooded. */
const RETRY_MS = 2000;
const SWEEP_MS = 30_000;

export interface StandInsOptions extends StandInSettings {
  namespaces?: string[];
  client: KubeClient;
  logger: Logger;
  signal: AbortSignal;
  /** Hears that the stand-in of the pod with this UID has changed. */
  onChange(uid: string): void;
}

interface Wanted {
  pod: Pod;
  isSyncing: boolean;
  problem?: string;
}

const isLive = (standIn: Pod): boolean => !standIn.metadata.deletionTimestamp && !hasEnded(standIn);

/** An owner in another namespace is no owner, or else anyone could put up a stand-in for any pod. */
const keyOf = (namespace: string, uid: string | undefined): string => `${namespace}/${uid}`;
const podKey = ({ metadata }: Pod): string => keyOf(metadata.namespace, metadata.uid);
const ownerKey = (standIn: Pod): string => keyOf(standIn.metadata.namespace, ownerOf(standIn)?.uid);
const pathOf = ({ metadata }: Pod): string => objectPath('pods', metadata.namespace, metadata.name);

/** Keeps exactly one stand-in for each pod that wants one, and none for a pod that has ended. */
export class StandIns {
  readonly #options: StandInsOptions;
  /** By owner, then by their own UIDs. */
  readonly #byOwner = new Map<string, Map<string, Pod>>();
  readonly #byUid = new Map<string, Pod>();
  readonly #wanted = new Map<string, Wanted>();
  readonly #unlisted: Set<string | undefined>;

  constructor(options: StandInsOptions) {
    this.#options = options;
    this.#unlisted = new Set(options.namespaces ?? [undefined]);
  }

  /** Until then, a stand-in that is not known may still exist. */
  get isListed(): boolean {
    return this.#unlisted.size === 0;
  }

  /** Resolves when the signal aborts. */
  async run(): Promise<void> {
    await Promise.all([...[...this.#unlisted].map((namespace) => this.#watch(namespace)), this.#sweep()]);
  }

  /** The stand-in that counts for a pod: its oldest that has not ended. */
  of(pod: Pod): Pod | undefined {
    const ageOrder = ({ metadata }: Pod): string => `${metadata.creationTimestamp} ${metadata.uid}`;
    return this.#all(pod)
      .filter(isLive)
      .sort((a, b) => ageOrder(a).localeCompare(ageOrder(b)))[0];
  }

  withUid(uid: string): Pod | undefined {
    return this.#byUid.get(uid);
  }

  /** Why the pod's stand-in cannot be made. */
  problemOf(pod: Pod): string | undefined {
    return this.#wanted.get(podKey(pod))?.problem;
  }

  want(pod: Pod): void {
    if (!this.#wanted.has(podKey(pod))) this.#wanted.set(podKey(pod), { pod, isSyncing: false });
    void this.#sync(podKey(pod));
  }

  /** Stops replacing the pod's stand-in, and leaves it as it is. */
  forget(pod: Pod): void {
    this.#wanted.delete(podKey(pod));
  }

  /** What fails to go now is left to the sweep. */
  remove(pod: Pod): void {
    this.forget(pod);
    for (const standIn of this.#all(pod)) this.#delete(standIn).catch(() => undefined);
  }

  #all(pod: Pod): Pod[] {
    return [...(this.#byOwner.get(podKey(pod))?.values() ?? [])];
  }

  #watch(namespace: string | undefined): Promise<void> {
    const { client, nodeName, logger, signal } = this.#options;
    const onList = (standIns: Pod[]): void => {
      const listed = new Set(standIns.map(({ metadata }) => metadata.uid));
      const known = [...this.#byUid.values()].filter(
        ({ metadata }) => (namespace ?? metadata.namespace) === metadata.namespace,
      );
      for (const standIn of standIns) this.#keep(standIn, false);
      for (const standIn of known) if (!listed.has(standIn.metadata.uid)) this.#keep(standIn, true);
      this.#unlisted.delete(namespace);
      for (const [key, { pod }] of this.#wanted) {
        this.#options.onChange(pod.metadata.uid);
        void this.#sync(key);
      }
    };
    const watcher = {
      path: collectionPath('pods', namespace),
      labelSelector: `${STAND_IN_LABEL}=${standInLabels(nodeName)[STAND_IN_LABEL]}`,
      timeoutSeconds: WATCH_SECONDS,
      onList,
      onChange: (standIn: Pod, deleted: boolean) => this.#keep(standIn, deleted),
      onError: (error: unknown) => logger.debug('the watch of stand-ins broke', { error: messageOf(error) }),
    };
    return listAndWatch(client, watcher, signal);
  }

  #keep(standIn: Pod, deleted: boolean): void {
    const owner = ownerOf(standIn);
    const { uid } = standIn.metadata;
    // Deleting a pod with --cascade=orphan takes the reference off its stand-in.
    const before = this.#byUid.get(uid);
    if (before) this.#byOwner.get(ownerKey(before))?.delete(uid);
    if (before && this.#byOwner.get(ownerKey(before))?.size === 0) this.#byOwner.delete(ownerKey(before));
    this.#byUid.delete(uid);
    if (!deleted) {
      const siblings = this.#byOwner.get(ownerKey(standIn)) ?? new Map<string, Pod>();
      this.#byOwner.set(ownerKey(standIn), siblings.set(uid, standIn));
      this.#byUid.set(uid, standIn);
    }
    if (owner) this.#options.onChange(owner.uid);
    void this.#sync(ownerKey(standIn));
  }

  async #sync(key: string): Promise<void> {
    const wanted = this.#wanted.get(key);
    if (!wanted || wanted.isSyncing || !this.isListed) return;
    const { signal } = this.#options;
    wanted.isSyncing = true;
    while (!signal.aborted && this.#wanted.get(key) === wanted) {
      const step = this.#nextStep(wanted.pod);
      if (!step) break;
      wanted.problem = await step().then(() => undefined, messageOf);
      this.#options.onChange(wanted.pod.metadata.uid);
      await pause(RETRY_MS, signal);
    }
    wanted.isSyncing = false;
  }

  #nextStep(pod: Pod): (() => Promise<unknown>) | undefined {
    const { client, endpoint, signal } = this.#options;
    const current = this.of(pod);
    const surplus = this.#all(pod).filter((standIn) => standIn !== current && !standIn.metadata.deletionTimestamp);
    if (surplus.length > 0) return () => Promise.all(surplus.map((standIn) => this.#delete(standIn)));
    if (!current) return () => this.#create(pod);
    if (current.metadata.annotations?.[ENDPOINT_ANNOTATION] === endpoint) return undefined;
    const patch = { metadata: { uid: current.metadata.uid, annotations: { [ENDPOINT_ANNOTATION]: endpoint } } };
    return () => client.patch(pathOf(current), patch, { signal });
  }

  async #create(pod: Pod): Promise<void> {
    const { client, signal } = this.#options;
    const path = collectionPath('pods', pod.metadata.namespace);
    const created = await client.create<Pod>(path, standInFor(pod, this.#options), { signal });
    if (!this.#byUid.has(created.metadata.uid)) this.#keep(created, false);
    if (!this.#wanted.has(podKey(pod))) await this.#delete(created);
  }

  async #delete(standIn: Pod): Promise<void> {
    const { client, signal } = this.#options;
    if (standIn.metadata.deletionTimestamp) return;
    const preconditions = { uid: standIn.metadata.uid };
    await client.delete(pathOf(standIn), { preconditions }, { signal }).catch(undefinedIfAbsent);
  }

  /** The garbage collector takes a stand-in with its pod, but not that of a pod that ended while the node was away. */
  async #sweep(): Promise<void> {
    const { logger, signal } = this.#options;
    while (!signal.aborted) {
      await pause(SWEEP_MS, signal);
      for (const standIn of [...this.#byUid.values()]) {
        if (signal.aborted || this.#wanted.has(ownerKey(standIn))) continue;
        await this.#deleteIfUnused(standIn).catch((error: unknown) =>
          logger.warn('cannot remove a stand-in', { pod: standIn.metadata.name, error: messageOf(error) }),
        );
      }
    }
  }

  async #deleteIfUnused(standIn: Pod): Promise<void> {
    const { client, signal } = this.#options;
    const owner = ownerOf(standIn);
    const path = owner && objectPath('pods', standIn.metadata.namespace, owner.name);
    const pod = path
      ? await client.get<Pod>(path, { signal, priority: 'background' }).catch(undefinedIfAbsent)
      : undefined;
    if (!pod || pod.metadata.uid !== owner?.uid || hasEnded(pod)) await this.#delete(standIn);
  }
}
