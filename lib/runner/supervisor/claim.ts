import { join } from 'node:path';
import { pause } from '../../common/time.js';
import { readText, uniqueSuffix, writeOnce } from '../../pod-dir/files.js';
import { type RunClaim, FILES } from '../../pod-dir/format.js';
import { isRemoved } from '../../pod-dir/marker.js';

const REMOVAL_POLL_MS = 2000;

/** Gives a function that tries to take the one right to run the pod. It can be called again after a failure. */
export function claimant(directory: string, host: string): () => Promise<boolean> {
  const path = join(directory, FILES.claim);
  const own = JSON.stringify({ by: 'runner', id: uniqueSuffix(), host, pid: process.pid } satisfies RunClaim);
  return async () => {
    try {
      return (await writeOnce(path, own)) === own;
    } catch (error) {
      // A full disk refuses the draft even when the pod is claimed already.
      const winner = await readText(path);
      if (winner === undefined) throw error;
      return winner === own;
    }
  };
}

/** Resolves once the pod's directory is known to be removed from the store with this id. */
export async function awaitRemoval(directory: string, storeId: string | undefined): Promise<void> {
  // Twice in a row, because a shared file system may briefly deny that a folder exists.
  for (let absences = 0; absences < 2;) {
    await pause(REMOVAL_POLL_MS);
    absences = (await isRemoved(directory, storeId)) ? absences + 1 : 0;
  }
}
