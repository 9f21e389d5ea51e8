import { chmod, lstat, mkdir, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf } from '../../pod-dir/files.js';
import type { Cause } from '../../provider/index.js';
import { accountIds } from './identity.js';

/*
 * An overlay cannot copy up what another account owns, so in a folder image that a colleague or the site has made,
 * nothing could be written and no volume mounted. But a folder that the writable layer already has is the account's.
 */

/** Enough for the upper levels of any image, and for all of most. */
const MOST_FOLDERS = 3000;
const OWNER_MAY_WRITE = 0o700;

/** The folders in one of the image's. One that is closed to the account has none, and so has a SIF file. */
async function foldersIn(image: string, path: string): Promise<string[]> {
  try {
    const entries = await readdir(join(image, path), { withFileTypes: true });
    return entries.filter((entry) => entry.isDirectory()).map(({ name }) => join(path, name));
  } catch (error) {
    if (errnoOf(error) !== 'EACCES' && errnoOf(error) !== 'ENOTDIR') throw error;
    return [];
  }
}

async function isForeign(path: string): Promise<boolean> {
  const { uid, gid } = await lstat(path);
  const account = accountIds();
  return uid !== account.uid || gid !== account.gid;
}

async function mirror(image: string, layer: string, path: string): Promise<string[]> {
  const { mode } = await lstat(join(image, path));
  await mkdir(join(layer, path));
  await chmod(join(layer, path), (mode & 0o1777) | OWNER_MAY_WRITE);
  return foldersIn(image, path);
}

/** Makes the image's foreign top folders, and those in them, in the writable layer. Gives a warning if it has any. */
export async function mirrorForeignFolders(image: string, layer: string): Promise<Cause[]> {
  const top = await foldersIn(image, '.');
  const areForeign = await Promise.all(top.map((path) => isForeign(join(image, path))));
  let level = top.filter((_path, index) => areForeign[index]);
  if (level.length === 0) return [];
  for (let room = MOST_FOLDERS; level.length > 0 && room > 0;) {
    const taken = level.slice(0, room);
    room -= taken.length;
    level = (await Promise.all(taken.map((path) => mirror(image, layer, path)))).flat();
  }
  const message =
    `The folder ${image} has another owner or group than the job's account, so the container can add and remove ` +
    'files but not change those of the image in place. A SIF file has no such limit';
  return [{ reason: 'ImageNotOwned', message }];
}
