import { coalesce } from '../../common/coalesce.js';
import type { Source, SourceKind } from '../../pod-spec/projection.js';
import { undefinedIfAbsent } from '../kube/api-error.js';
import type { KubeClient } from '../kube/client.js';
import { collectionPath, isNewer, type KubeObject, named, objectPath, slim } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';

/** An unused watch is kept this long, so that pods which follow one another share it. */
const LINGER_MS = 2000;
const WATCH_SECONDS = 120;

export interface SourceObject extends KubeObject, Source {
  metadata?: KubeObject['metadata'] & { annotations?: Record<string, string> };
  type?: string;
}

/** One Secret or ConfigMap, watched by name for as long as some pod uses it. */
export class WatchedObject {
  readonly #client: KubeClient;
  /** What it held when it was last seen to be deleted. */
  deleted: SourceObject | undefined;
  readonly listeners = new Set<() => void>();
  linger: NodeJS.Timeout | undefined;
  #object: SourceObject | undefined;
  #isCurrent: boolean;
  #hasAnswered = false;
  #firstAnswer: Promise<void> | undefined;
  readonly #stopped = new AbortController();
  readonly #readDirectly = coalesce(async () => {
    const path = objectPath(`${this.kind}s`, this.namespace, this.name);
    const object = await this.#client
      .get<SourceObject>(path, { signal: this.#stopped.signal, priority: 'finish' })
      .then(slim, undefinedIfAbsent);
    if (object) this.#see(object);
    return object;
  });

  constructor(
    client: KubeClient,
    readonly kind: SourceKind,
    readonly namespace: string,
    readonly name: string,
    watches: boolean,
  ) {
    this.#client = client;
    // Without a watch, the first direct read stands for good.
    this.#isCurrent = !watches;
    this.#firstAnswer = watches ? undefined : Promise.resolve();
  }

  /** The cache may answer only with an object that `suffices`. For anything less, the API server is asked. */
  async read(suffices: (object: SourceObject) => boolean): Promise<SourceObject | undefined> {
    this.#firstAnswer ??= this.#watch();
    await this.#firstAnswer;
    return this.#isCurrent && this.#object && suffices(this.#object) ? this.#object : this.#readDirectly();
  }

  stop(): void {
    clearTimeout(this.linger);
    this.#stopped.abort();
  }

  #watch(): Promise<void> {
    return new Promise((answered) => {
      const setCurrent = (isCurrent: boolean): void => {
        this.#isCurrent = isCurrent;
        this.#hasAnswered = true;
        answered();
      };
      void listAndWatch<SourceObject>(
        this.#client,
        {
          path: collectionPath(`${this.kind}s`, this.namespace),
          fieldSelector: named(this.name),
          timeoutSeconds: WATCH_SECONDS,
          onList: ([object]) => {
            this.#replace(object);
            setCurrent(true);
          },
          onChange: (object, deleted) => {
            if (!deleted) return this.#see(object);
            this.deleted = object;
            if (!this.#object || !isNewer(this.#object, object)) this.#replace(undefined);
          },
          onError: () => setCurrent(false),
          onResume: () => setCurrent(true),
        },
        this.#stopped.signal,
      ).then(answered);
    });
  }

  #see(object: SourceObject): void {
    if (!this.#object || isNewer(object, this.#object)) this.#replace(object);
  }

  #replace(object: SourceObject | undefined): void {
    const changed = object?.metadata?.resourceVersion !== this.#object?.metadata?.resourceVersion;
    this.#object = object;
    if (changed && this.#hasAnswered) for (const listener of this.listeners) listener();
  }
}

/** Shares one watch per Secret or ConfigMap between the pods that use it. */
export class WatchedObjects {
  readonly #client: KubeClient;
  readonly #objects = new Map<string, WatchedObject>();
  readonly #watches: boolean;

  constructor(client: KubeClient, { watches } = { watches: true }) {
    this.#client = client;
    this.#watches = watches;
  }

  /** `onChange` is called for each change until it is released. Acquiring twice is the same as once. */
  acquire(kind: SourceKind, namespace: string, name: string, onChange: () => void): WatchedObject {
    const key = keyOf({ kind, namespace, name });
    const watched = this.#objects.get(key) ?? new WatchedObject(this.#client, kind, namespace, name, this.#watches);
    this.#objects.set(key, watched);
    clearTimeout(watched.linger);
    watched.listeners.add(onChange);
    return watched;
  }

  release(watched: WatchedObject, onChange: () => void): void {
    if (!watched.listeners.delete(onChange) || watched.listeners.size > 0) return;
    watched.linger = setTimeout(() => {
      watched.stop();
      this.#objects.delete(keyOf(watched));
    }, LINGER_MS);
  }

  stop(): void {
    for (const watched of this.#objects.values()) watched.stop();
    this.#objects.clear();
  }
}

const keyOf = ({ kind, namespace, name }: Pick<WatchedObject, 'kind' | 'namespace' | 'name'>): string =>
  `${kind}/${namespace}/${name}`;
