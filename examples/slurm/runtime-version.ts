import { spawnSync } from 'node:child_process';
import type { Settings } from './options.js';

const ANSWER_MS = 10_000;

/** What `--version` prints in the releases that lack `--no-mount`. Singularity 2 prints only its number. */
export const OLD_RUNTIME = /^(singularity version )?(2\.\d+|3\.[0-6])\./;
export const RUNTIMES_THAT_WORK = 'Apptainer, SingularityCE, or Singularity 3.7 or later';

/** Throws if a container runtime that says this of its version is known not to work. */
export function refuseOldVersion(program: string, version: string): void {
  if (!OLD_RUNTIME.test(version)) return;
  throw new Error(`${program} is "${version.trim()}", which cannot run pods: set apptainer to ${RUNTIMES_THAT_WORK}`);
}

/** Asks this host's runtime, unless images are converted in jobs. One that is missing or silent is not refused. */
export function refuseOldRuntime(settings: Settings): void {
  if (settings.images.convertInJob !== false) return;
  const program = settings.apptainer ?? 'apptainer';
  const { status, stdout: version } = spawnSync(program, ['--version'], { encoding: 'utf8', timeout: ANSWER_MS });
  if (status === 0) refuseOldVersion(program, version);
}
