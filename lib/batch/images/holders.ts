import { createHash } from 'node:crypto';
import { readdir, rm, stat, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { errnoOf, ifAbsent } from '../../pod-dir/files.js';

// What pods use has a folder with a link to one file of each pod. A pod's end removes that file, and so its hold.

const TIDY_EVERY_MS = 3600_000;

const tidiedLately = new LRUCache<string, true>({ max: 10_000, ttl: TIDY_EVERY_MS });

/** Only ENOENT counts: a holder that cannot be looked at may well be there. */
const isDead = (link: string): Promise<boolean> =>
  stat(link).then(
    () => false,
    (error: unknown) => errnoOf(error) === 'ENOENT',
  );

/** Counts the pods that hold, and removes the links of those that have ended. */
export async function countHolders(folder: string): Promise<number> {
  let count = 0;
  for (const name of (await readdir(folder).catch(ifAbsent)) ?? []) {
    const link = join(folder, name);
    if (await isDead(link)) await rm(link, { force: true });
    else count += 1;
  }
  return count;
}

/** Holds for as long as the file `holder` exists. Gives false if there is no such folder. */
export async function addHolder(folder: string, holder: string): Promise<boolean> {
  try {
    await symlink(holder, join(folder, createHash('sha256').update(holder).digest('hex')));
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return false;
    if (errnoOf(error) !== 'EEXIST') throw error;
  }
  if (!tidiedLately.has(folder)) {
    tidiedLately.set(folder, true);
    await countHolders(folder);
  }
  return true;
}
