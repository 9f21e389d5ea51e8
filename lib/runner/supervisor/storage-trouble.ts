import { access } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { errnoOf } from '../../pod-dir/files.js';
import { FILES } from '../../pod-dir/format.js';
import type { Cause } from '../../provider/index.js';

const FULL = ['ENOSPC', 'EDQUOT', 'EFBIG'];
const BROKEN = ['EIO', 'ESTALE', 'ENOTCONN', 'ETIMEDOUT', 'EHOSTDOWN', 'ESHUTDOWN'];

/** Node 20 has no name for the error of a quota that is used up. */
const isOverQuota = (error: unknown): boolean => (error as NodeJS.ErrnoException | undefined)?.errno === -122;

const isFull = (error: unknown): boolean => FULL.includes(errnoOf(error) ?? '') || isOverQuota(error);

/** Whether a call failed because a disk is full or out of order, which is worth waiting for. */
export const isStorageTrouble = (error: unknown): boolean => isFull(error) || BROKEN.includes(errnoOf(error) ?? '');

/** Whether a pod directory that the runner has claimed cannot be reached at present. */
export function isFolderAway(directory: string): Promise<boolean> {
  return access(join(directory, FILES.claim)).then(
    () => false,
    () => true,
  );
}

/** Why a pod waits whose storage gave this error. */
export function storageCause(error: unknown): Cause {
  return isFull(error)
    ? { reason: 'StorageFull', message: `The pod waits for room on a disk that is full: ${messageOf(error)}` }
    : { reason: 'StorageUnavailable', message: `The pod waits for storage that is away: ${messageOf(error)}` };
}
