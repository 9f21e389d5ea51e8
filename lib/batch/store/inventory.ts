import { readdir, stat, utimes, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import pLimit from 'p-limit';
import { ifAbsent } from '../../pod-dir/files.js';
import { readMarker } from '../../pod-dir/marker.js';
import type { HeldPod } from '../../provider/index.js';
import type { BatchSystem } from '../batch-system.js';
import { stageOf } from '../job/next-step.js';
import { labelOf } from '../job/pod-view.js';
import { jobIdOf, NEW_POD, observe, statusOf } from '../job/state.js';
import { JobFiles } from './job-files.js';
import type { PodDirectory } from './pod-directory.js';
import { PodStore } from './pod-store.js';

/** The time of this file in a store says when a node last asked about its pods. */
const LAST_ASKED = '.asked';
const PARALLEL_READS = 16;

export async function noteAsked(store: string): Promise<void> {
  const path = join(store, LAST_ASKED);
  const now = new Date();
  await writeFile(path, '', { flag: 'a', mode: 0o600 });
  await utimes(path, now, now);
}

async function foldersIn(path: string): Promise<string[]> {
  const entries = (await readdir(path, { withFileTypes: true }).catch(ifAbsent)) ?? [];
  return entries.filter((entry) => entry.isDirectory() && !entry.name.startsWith('.')).map(({ name }) => name);
}

async function describe(directory: PodDirectory, system: BatchSystem): Promise<Omit<HeldPod, 'node'>> {
  const record = await directory.record();
  if (!record) throw new Error('its record is missing');
  const stored = await new JobFiles(directory).contents();
  const state = observe(NEW_POD, { saw: 'files', stored, at: 0 });
  const id = jobIdOf(state);
  const status = statusOf(state);
  const isOver = state.ending !== undefined || status?.done === true;
  const stage = isOver ? 'ended' : stageOf(state);
  const failure = state.ending ? state.ending.failure : status?.failure;
  const waiting = status?.waiting ?? stored.shown.job?.cause ?? stored.shown;
  const { uid, namespace, name, createdAt } = record;
  const job = id === undefined ? undefined : labelOf(system, id);
  return { uid, namespace, name, createdAt, job, state: stage, reason: (isOver ? failure : waiting)?.reason };
}

async function describeStore(store: PodStore, system: BatchSystem): Promise<HeldPod[]> {
  const marker = await readMarker(store.path).catch(() => undefined);
  const node = marker?.owner?.node ?? basename(store.path).replace(/-[0-9a-f]{16}$/, '');
  const asked = await stat(join(store.path, LAST_ASKED)).catch(ifAbsent);
  const lastAskedAt = asked?.mtime.toISOString();
  const row = async (uid: string): Promise<HeldPod[]> => {
    const directory = store.open(uid);
    try {
      return [{ ...(await describe(directory, system)), node, lastAskedAt }];
    } catch {
      const createdAt = (await stat(directory.path).catch(ifAbsent))?.mtime.toISOString();
      if (createdAt === undefined) return [];
      return [{ uid, namespace: '', name: uid, node, state: 'unknown', reason: 'Unreadable', createdAt, lastAskedAt }];
    }
  };
  const limit = pLimit(PARALLEL_READS);
  const uids = await foldersIn(store.path);
  return (await Promise.all(uids.map((uid) => limit(row, uid)))).flat();
}

/** Every pod in the stores under a folder, as their files tell. It changes nothing. */
export async function inventoryOf(folder: string, system: BatchSystem): Promise<HeldPod[]> {
  const stores = (await foldersIn(folder)).map((name) => new PodStore(join(folder, name)));
  return (await Promise.all(stores.map((store) => describeStore(store, system)))).flat();
}
