import { chmod, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf, ifAbsent } from './files.js';

async function unlock(folder: string): Promise<void> {
  await chmod(folder, 0o700).catch(ifAbsent);
  for (const entry of (await readdir(folder, { withFileTypes: true }).catch(ifAbsent)) ?? []) {
    if (entry.isDirectory()) await unlock(join(folder, entry.name));
  }
}

/** Removes a folder, also where a container or overlayfs left parts of it closed to their owner. */
export async function removeTree(folder: string): Promise<void> {
  const remove = (): Promise<void> => rm(folder, { recursive: true, force: true, maxRetries: 3 });
  try {
    await remove();
  } catch (error) {
    if (errnoOf(error) !== 'EACCES' && errnoOf(error) !== 'EPERM') throw error;
    await unlock(folder);
    await remove();
  }
}
