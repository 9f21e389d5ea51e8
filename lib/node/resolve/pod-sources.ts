import type { SourceKind, SourceReader } from '../../pod-spec/projection.js';
import type { SourceObject, WatchedObject, WatchedObjects } from './watched-objects.js';

const isTokenSecret = ({ type }: SourceObject): boolean => type === 'kubernetes.io/service-account-token';
const isUnfilled = (object: SourceObject): boolean => isTokenSecret(object) && !object.data?.token;
const holds = ({ data, binaryData }: SourceObject, key: string): boolean =>
  Object.hasOwn(data ?? {}, key) || Object.hasOwn(binaryData ?? {}, key);

function whyMissing({ kind, name, deleted }: WatchedObject, object: SourceObject | undefined): string {
  const unfilled = object ?? (deleted && isUnfilled(deleted) ? deleted : undefined);
  if (!unfilled) return `${kind} "${name}" not found`;
  const account = unfilled.metadata?.annotations?.['kubernetes.io/service-account.name'];
  return (
    `secret "${name}" ${object ? 'has no token yet' : 'not found'}: Kubernetes fills a token Secret after it is ` +
    `created, and deletes it if its ServiceAccount "${account}" does not exist yet; ` +
    'create the ServiceAccount first, then the Secret'
  );
}

/** The Secrets and ConfigMaps of one pod. Each is watched from its first read until `release`. */
export class PodSources implements SourceReader {
  readonly #objects: WatchedObjects;
  readonly #namespace: string;
  readonly #ca: string | undefined;
  readonly #onChange: () => void;
  /** Undefined once released: a read that was already under way must not start another watch. */
  #held: WatchedObject[] | undefined = [];

  /** `ca` stands in for the cluster's own wherever Kubernetes hands that to pods. */
  constructor(objects: WatchedObjects, namespace: string, ca: string | undefined, onChange: () => void) {
    this.#objects = objects;
    this.#namespace = namespace;
    this.#ca = ca;
    this.#onChange = onChange;
  }

  async read(
    kind: SourceKind,
    ref: { name?: string; optional?: boolean },
    keys: string[] = [],
  ): Promise<SourceObject | undefined> {
    const { name = '', optional } = ref;
    if (!this.#held) throw new Error('the pod no longer needs its sources');
    const watched = this.#objects.acquire(kind, this.#namespace, name, this.#onChange);
    if (!this.#held.includes(watched)) this.#held.push(watched);
    const object = await watched.read((cached) => !isUnfilled(cached) && keys.every((key) => holds(cached, key)));
    if (object && !isUnfilled(object)) return this.#withOurCa(kind, name, object);
    if (optional) return undefined;
    throw new Error(whyMissing(watched, object));
  }

  release(): void {
    for (const watched of this.#held ?? []) this.#objects.release(watched, this.#onChange);
    this.#held = undefined;
  }

  #withOurCa(kind: SourceKind, name: string, object: SourceObject): SourceObject {
    const carriesClusterCa = kind === 'configmap' ? name === 'kube-root-ca.crt' : isTokenSecret(object);
    if (this.#ca === undefined || !carriesClusterCa) return object;
    return {
      ...object,
      data: { ...object.data, 'ca.crt': kind === 'secret' ? Buffer.from(this.#ca).toString('base64') : this.#ca },
    };
  }
}
