// A store is a folder of pod directories. A mount that is away looks just like a store whose pods were removed, so an
// absence counts only while the store's marker can be read.
import { stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Owner } from '../provider/index.js';
import { DamagedFileError, ifAbsent, readJson, revalidate } from './files.js';

/** The marker's name, beside the pod directories. */
export const MARKER = '.store.json';
export const MARKER_VERSION = 1;

/** Says which store a folder is. */
export interface StoreMarker {
  version: number;
  id: string;
  /** Whose pods it holds. */
  owner?: Owner;
}

/** The marker of the store at this path, or `undefined` if there is none. */
export async function readMarker(store: string): Promise<StoreMarker | undefined> {
  const path = join(store, MARKER);
  const marker = await readJson<StoreMarker | null>(path);
  if (marker === undefined) return undefined;
  if (marker && marker.version > MARKER_VERSION) {
    const versions = `has format version ${marker.version}, and this podferry reads up to ${MARKER_VERSION}`;
    throw new Error(`${path} ${versions}: upgrade podferry`);
  }
  if (typeof marker?.id !== 'string') throw new DamagedFileError(`${path} is damaged: it names no store`);
  return marker;
}

/** Throws unless the store is there. Without `id`, any store will do. */
export async function requireStore(store: string, id?: string): Promise<void> {
  const marker = await readMarker(store);
  if (!marker) throw new Error(`the folder of pods ${store} is away: its marker ${MARKER} is not there`);
  if (id !== undefined && marker.id !== id) throw new Error(`${store} is now the store ${marker.id}, and not ${id}`);
}

/** Gives what `look` finds in a store. `undefined` can be believed: it throws if the store may just be away. */
export async function lookInStore<T>(
  store: string,
  id: string | undefined,
  look: () => Promise<T | undefined>,
): Promise<T | undefined> {
  const first = await look();
  if (first !== undefined) return first;
  // The store may have come back since, or be about to go, so the look that counts lies between two checks.
  await requireStore(store, id);
  const second = await look();
  if (second === undefined) await requireStore(store, id);
  return second;
}

/** Whether a pod's directory was really removed. It is false, and never throws, while that cannot be told. */
export async function isRemoved(directory: string, storeId?: string): Promise<boolean> {
  const store = dirname(directory);
  const look = async (): Promise<unknown> => {
    await revalidate(store);
    return stat(directory).catch(ifAbsent);
  };
  return lookInStore(store, storeId, look).then(
    (found) => found === undefined,
    () => false,
  );
}
