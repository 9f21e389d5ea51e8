import type { Pod } from '../../provider/index.js';
import type { Call, KubeClient } from './client.js';

export interface KubeObject {
  metadata?: { name?: string; namespace?: string; uid?: string; resourceVersion?: string; managedFields?: unknown };
}

/** The path of a core resource's collection, in one namespace or in all. */
export const collectionPath = (resource: string, namespace?: string): string =>
  namespace === undefined ? `/api/v1/${resource}` : `/api/v1/namespaces/${encodeURIComponent(namespace)}/${resource}`;

export const objectPath = (resource: string, namespace: string | undefined, name: string): string =>
  `${collectionPath(resource, namespace)}/${encodeURIComponent(name)}`;

export const named = (name: string): string => `metadata.name=${name.replace(/[\\,=]/g, '\\$&')}`;

/** Resource versions are decimal numbers of any length. */
export function isNewer(object: KubeObject, than: KubeObject): boolean {
  const [a = '', b = ''] = [object.metadata?.resourceVersion, than.metadata?.resourceVersion];
  return a.length === b.length ? a > b : a.length > b.length;
}

/** Managed fields are half of a typical object, and nothing here reads them. */
export function slim<T extends KubeObject>(object: T): T {
  if (object.metadata?.managedFields) object.metadata.managedFields = undefined;
  return object;
}

/**
 * Asks the API server itself for the pod of that name on a node.
 * A list, because a node identity's GET gives 403 both for a pod that is gone and for one that is too new.
 */
export async function readPod(
  client: KubeClient,
  node: string | undefined,
  namespace: string,
  name: string,
  call?: Call,
): Promise<Pod | undefined> {
  const query = new URLSearchParams({
    fieldSelector: node === undefined ? named(name) : `${named(name)},spec.nodeName=${node}`,
  });
  const { items } = await client.get<{ items: Pod[] }>(
    `${collectionPath('pods', namespace)}?${query.toString()}`,
    call,
  );
  return items[0] && slim(items[0]);
}
