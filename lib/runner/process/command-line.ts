import type { ResolvedContainer } from '../../provider/index.js';
import type { PlannedImage, RunPlan } from '../../pod-dir/plan.js';

export const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

/** The process's arguments: a command discards the image's defaults, and args alone keep its entrypoint. */
export function argvOf({ command, args }: ResolvedContainer, image: Partial<PlannedImage> = {}): string[] {
  const { entrypoint = [], cmd = [] } = image;
  // A Dockerfile takes back its base image's entrypoint by giving an empty word.
  const program = entrypoint.length === 1 && entrypoint[0] === '' ? [] : entrypoint;
  const argv = command.length > 0 ? [...command, ...args] : [...program, ...(args.length > 0 ? args : cmd)];
  if (argv.length === 0) throw new Error('no command specified');
  return argv;
}

/** `NAME=value` entries as an object. */
export function parseEnv(entries: string[]): Record<string, string> {
  const named = entries.filter((entry) => entry.indexOf('=') > 0);
  return Object.fromEntries(
    named.map((entry) => [entry.slice(0, entry.indexOf('=')), entry.slice(entry.indexOf('=') + 1)]),
  );
}

/** What the site and the job add, beneath the pod's own variables. */
export function siteEnv({ env, passEnv = [] }: RunPlan): Record<string, string> {
  const isPassed = (name: string): boolean =>
    passEnv.some((wanted) => (wanted.endsWith('*') ? name.startsWith(wanted.slice(0, -1)) : name === wanted));
  return {
    ...env,
    ...(Object.fromEntries(Object.entries(process.env).filter(([name]) => isPassed(name))) as Record<string, string>),
  };
}

/** What is at a place where a program may be. */
export type ProgramStatus = 'runnable' | 'present' | 'absent';

/** Where a process would look for a program. */
export function placesOf(program: string, path: string, cwd: string): string[] {
  const places = program.includes('/') ? [program] : path.split(':').map((folder) => `${folder || '.'}/${program}`);
  return places.map((place) => (place.startsWith('/') ? place : `${cwd}/${place}`));
}

/** Throws, in a container runtime's words, unless the program can be started from one of its places. */
export function checkProgram(program: string, findings: ProgramStatus[]): void {
  if (findings.includes('runnable')) return;
  const byPath = findings.includes('present') ? 'permission denied' : `stat ${program}: no such file or directory`;
  const cause = program.includes('/') ? byPath : 'executable file not found in $PATH';
  throw new Error(`unable to start container process: exec: ${JSON.stringify(program)}: ${cause}`);
}
