import { readdirSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { pause } from '../../common/time.js';
import { procFile, statFields } from '../process/process-tree.js';

/** Runs or waits for a processor, or waits for a disk. */
const BUSY_STATES = ['R', 'D'];
const POLL_MS = 10;
const LONGEST_MS = 5000;

function isBusy(pid: number): boolean {
  try {
    return readdirSync(`/proc/${pid}/task`).some((thread) => BUSY_STATES.includes(statFields(Number(thread))[0] ?? ''));
  } catch {
    return false;
  }
}

/**
 * Slurm ends a job by signalling its processes one by one, and the runner may be the last. On a busy host a container
 * can exit in between, even with 0, and its pod would seem to have done its work. So this returns only once
 * slurmstepd is at rest and the runner has taken its signals, or when `stopped` aborts.
 */
export async function awaitJobSignals(stopped: AbortSignal): Promise<void> {
  const parent = process.ppid;
  if (procFile(parent, 'comm') !== 'slurmstepd\n') return;
  const deadline = performance.now() + LONGEST_MS;
  while (!stopped.aborted && performance.now() < deadline && isBusy(parent)) await pause(POLL_MS, stopped);
  // Node looks for signals between these two.
  await nextTurn();
  await nextTurn();
}
