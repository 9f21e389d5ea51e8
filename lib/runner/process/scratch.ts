import { existsSync, mkdirSync, mkdtempSync, realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { RunPlan } from '../../pod-dir/plan.js';
import { makeFolder } from '../volumes/folders.js';
import type { HostMount } from './launcher.js';

/** How the names of all pods' private folders begin. */
export const SCRATCH_PREFIX = 'podferry-pod-';

function expand(scratch: string): string {
  return scratch.replace(/\$(?:(\w+)|\{(\w+)\})/g, (_whole, bare?: string, braced?: string) => {
    const name = bare ?? braced ?? '';
    const value = process.env[name] ?? (name === 'TMPDIR' ? tmpdir() : undefined);
    if (value === undefined)
      throw new Error(`the scratch folder ${scratch} names $${name}, which the job does not have`);
    return value;
  });
}

/** A new private folder on this host's own disk. */
export function makeScratch({ scratch }: RunPlan): string {
  const parent = scratch === undefined ? tmpdir() : expand(scratch);
  // A job's $TMPDIR is often the submitting host's, and absent here.
  mkdirSync(parent, { recursive: true, mode: 0o700 });
  return mkdtempSync(join(realpathSync(parent), SCRATCH_PREFIX));
}

/** A new private folder in memory, or inside `scratch` on a host that has no /dev/shm. */
export const makeMemoryScratch = (scratch: string): string =>
  mkdtempSync(join(existsSync('/dev/shm') ? realpathSync('/dev/shm') : scratch, SCRATCH_PREFIX));

/** The pod's own /dev/shm, in a folder that `makeMemoryScratch` made. */
export const sharedMemoryMount = (memory: string): HostMount => ({
  source: makeFolder(join(memory, '.shm'), 0o1777),
  destination: '/dev/shm',
  isOwn: true,
});
