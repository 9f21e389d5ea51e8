import { mkdtemp, rename, rmdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { errnoOf } from '../../pod-dir/files.js';
import type { Finding } from '../../provider/index.js';
import { findStore } from './marker.js';

async function tryFolder(parent: string): Promise<void> {
  const probe = await mkdtemp(join(parent, '.podferry-doctor-'));
  await rename(probe, `${probe}-moved`);
  await rmdir(`${probe}-moved`);
}

/** For a provider's `doctor`: whether claims can get their folders in `volumesDirectory`. It leaves nothing behind. */
export async function checkVolumesDirectory(folders: {
  directory: string;
  volumesDirectory: string;
}): Promise<Finding> {
  const check = 'volumesDirectory';
  const { directory, volumesDirectory } = folders;
  let id: string | undefined;
  try {
    id = await findStore(folders);
  } catch (error) {
    const fix =
      'Mount its file system, or correct volumesDirectory. ' +
      `To give up those volumes and begin anew, remove ${join(directory, 'volumes.json')}.`;
    return { check, ok: false, detail: messageOf(error), fix };
  }
  try {
    await tryFolder(volumesDirectory).catch((error: unknown) => {
      if (errnoOf(error) !== 'ENOENT') throw error;
      return tryFolder(dirname(volumesDirectory));
    });
  } catch (error) {
    const fix = `Create ${volumesDirectory} for this account, on a file system that the compute nodes share.`;
    return { check, ok: false, detail: messageOf(error), fix };
  }
  const state = id === undefined ? 'is not in use yet' : `has the id ${id}`;
  return { check, ok: true, detail: `${volumesDirectory} can be written, and ${state}` };
}
