import { chmodSync, mkdirSync } from 'node:fs';
import { errnoOf } from '../../pod-dir/files.js';

/**
 * Makes a folder with exactly this mode, unless it exists. Its parent is never made: where a shared file system is
 * away, that would put a new pod directory on the bare mount point.
 */
export function makeFolder(path: string, mode = 0o755): string {
  try {
    mkdirSync(path);
    chmodSync(path, mode);
  } catch (error) {
    if (errnoOf(error) !== 'EEXIST') throw error;
  }
  return path;
}
