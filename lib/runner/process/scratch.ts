import { existsSync, mkdirSync, mkdtempSync, realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { RunPlan } from '../../pod-dir/plan.js';

/** A new private folder on this host's own disk. */
export function makeScratch({ scratch }: RunPlan): string {
  const parent =
    scratch?.replace(/\$(?:(\w+)|\{(\w+)\})/g, (_whole, bare?: string, braced?: string) => {
      const name = bare ?? braced ?? '';
      return (
        process.env[name] ??
        (name === 'TMPDIR'
          ? tmpdir()
          : fail(`the scratch folder ${scratch} names $${name}, which the job does not have`))
      );
    }) ?? tmpdir();
  // A job's $TMPDIR is often the submitting host's, and absent here.
  mkdirSync(parent, { recursive: true, mode: 0o700 });
  return mkdtempSync(join(realpathSync(parent), 'podferry-'));
}

/** A new private folder in memory, or inside `scratch` on a host that has no /dev/shm. */
export const makeMemoryScratch = (scratch: string): string =>
  mkdtempSync(join(existsSync('/dev/shm') ? realpathSync('/dev/shm') : scratch, 'podferry-'));

function fail(message: string): never {
  throw new Error(message);
}
