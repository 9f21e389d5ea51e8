import { access } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { errnoOf, isDiskFull } from '../../pod-dir/files.js';
import { FILES } from '../../pod-dir/format.js';
import type { Cause } from '../../provider/index.js';

const BROKEN = ['EIO', 'ESTALE', 'ENOTCONN', 'ETIMEDOUT', 'EHOSTDOWN', 'ESHUTDOWN'];

/** An error, and the failed call that it may wrap. */
const withCause = (error: unknown): unknown[] => (error instanceof Error ? [error, error.cause] : [error]);

const isFull = (error: unknown): boolean => withCause(error).some(isDiskFull);
const isBroken = (error: unknown): boolean => withCause(error).some((each) => BROKEN.includes(errnoOf(each) ?? ''));

/** Whether a call failed because a disk is full or out of order, which is worth waiting for. */
export const isStorageTrouble = (error: unknown): boolean => isFull(error) || isBroken(error);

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
