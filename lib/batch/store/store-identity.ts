import { createHash, randomUUID } from 'node:crypto';
import { lstat, mkdir, readdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { coalesce } from '../../common/coalesce.js';
import { messageOf } from '../../common/logger.js';
import { withDeadline } from '../../common/time.js';
import { DamagedFileError, ifAbsent, writeAtomically, writeOnce } from '../../pod-dir/files.js';
import { readRecord } from '../../pod-dir/format.js';
import { MARKER, MARKER_VERSION, readMarker, type StoreMarker } from '../../pod-dir/marker.js';
import type { Owner } from '../../provider/index.js';
import { storageUnavailable } from './storage-guard.js';

/** Which store is at a path. One that does not exist yet has the id that it will be made with. */
export interface FoundStore {
  id: string;
  exists: boolean;
}

const PATIENCE_MS = 15_000;
/** How long after an outage the jobs that it made fail may still come to light. */
const LATELY_MS = 10 * 60_000;

/**
 * The id for a store that is not made yet. It follows from the nearest folder that exists, so executors agree on it.
 * Making the store changes that folder, so a store that is away is never taken for one that was never made.
 */
async function idToBe(path: string, folder = path): Promise<string> {
  const info = await stat(folder, { bigint: true }).catch(ifAbsent);
  if (info) return createHash('sha256').update(`${path}\0${info.ino}\0${info.ctimeNs}`).digest('hex').slice(0, 32);
  if (await lstat(folder).catch(ifAbsent)) throw new Error(`${folder} is a link that leads nowhere`);
  return idToBe(path, dirname(folder));
}

/** Tells whether a store is there, and is the one that it was. */
export class StoreIdentity {
  readonly #path: string;
  readonly #owner: Owner | undefined;
  /** Callers share one look at a time, so a hung disk keeps only one thread. */
  readonly #look = coalesce(() => this.#identify());
  /** Of the store that this process has seen. It accepts no other. */
  #id: string | undefined;
  #idToBe: string | undefined;
  #awayAt = -Infinity;
  #unmadeAt = -Infinity;

  constructor(path: string, owner?: Owner) {
    this.#path = path;
    this.#owner = owner;
  }

  get id(): string | undefined {
    return this.#id;
  }

  get wasAwayLately(): boolean {
    return performance.now() - this.#awayAt < LATELY_MS;
  }

  /** Throws while the store is away, hangs or is another. It makes no folder. */
  async check(): Promise<FoundStore> {
    try {
      return await withDeadline(PATIENCE_MS, undefined, this.#look);
    } catch (error) {
      this.#awayAt = performance.now();
      throw storageUnavailable(`the folder of pods ${this.#path} cannot be used: ${messageOf(error)}`, error);
    }
  }

  /** Makes the store unless it exists, and gives its id. */
  async establish(): Promise<string> {
    const { id, exists } = await this.check();
    if (exists) return id;
    await mkdir(this.#path, { recursive: true, mode: 0o700 });
    await writeOnce(join(this.#path, MARKER), this.#markerText(id));
    return (await this.check()).id;
  }

  async #identify(): Promise<FoundStore> {
    const id = await this.#readOrAdopt();
    if (this.#id !== undefined && id !== this.#id) {
      const found = id === undefined ? `its marker ${MARKER} is not there` : `it is now another store, ${id}`;
      throw new Error(`${found}. Pods wait for the store ${this.#id}; if that is gone for good, restart the executor`);
    }
    if (id === undefined) {
      this.#unmadeAt = performance.now();
      this.#idToBe ??= await idToBe(this.#path);
      return { id: this.#idToBe, exists: false };
    }
    // What seemed never to have been made was only away.
    if (this.#id === undefined && id !== this.#idToBe) this.#awayAt = Math.max(this.#awayAt, this.#unmadeAt);
    this.#id = id;
    return { id, exists: true };
  }

  /** A folder with pods and no marker is one of 0.1.0, or has lost its marker to a purge. Its pods say which. */
  async #readOrAdopt(): Promise<string | undefined> {
    let isDamaged = false;
    const marker = await readMarker(this.#path).catch((error: unknown) => {
      if (!(error instanceof DamagedFileError)) throw error;
      isDamaged = true;
    });
    if (marker) return marker.id;
    const names = (await readdir(this.#path).catch(ifAbsent)) ?? [];
    const pods = names.filter((name) => !name.startsWith('.'));
    if (pods.length === 0 && !isDamaged) return undefined;
    const id = (await this.#idInRecords(pods)) ?? this.#id ?? randomUUID();
    const path = join(this.#path, MARKER);
    if (isDamaged) await writeAtomically(path, this.#markerText(id), { sync: true });
    else await writeOnce(path, this.#markerText(id));
    return (await readMarker(this.#path))?.id;
  }

  async #idInRecords(pods: string[]): Promise<string | undefined> {
    for (const name of pods) {
      const record = await readRecord(join(this.#path, name)).catch(() => undefined);
      if (record?.store !== undefined) return record.store;
    }
    return undefined;
  }

  #markerText(id: string): string {
    return JSON.stringify({ version: MARKER_VERSION, id, owner: this.#owner } satisfies StoreMarker);
  }
}
