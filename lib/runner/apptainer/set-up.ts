import { type Finding, checkProgram, parseEnv, placesOf } from '../process/command-line.js';
import { type ExecFifo, quote, words } from './exec-fifo.js';
import type { CheckedMount } from './mounts.js';
import { TOOLKIT, tool } from './toolkit.js';

// The steps that the runner takes inside a container that waits at its gate.

/** Where `--nv` and `--rocm` put the host's GPU libraries. */
export const GPU_LIBRARIES = '/.singularity.d/libs';
/** Where the container has its termination message if that belongs in /dev, where Apptainer mounts no file. */
export const MESSAGE_FILE = `${TOOLKIT}/message`;
const SEPARATOR = '<podferry: next>';
const APPTAINERS_OWN = /^(APPTAINER|SINGULARITY|(PS1|PROMPT_COMMAND|HOME|PWD|OLDPWD|TERM|SHLVL|_)$)/;

const run = (name: string, ...args: string[]): string => words([...tool(name), ...args]);

/** Apptainer skips some mounts with only a warning, and follows a link that was swapped in meanwhile, so look at what it did. */
export async function verifyMounts(gate: ExecFifo, mounts: CheckedMount[]): Promise<void> {
  if (mounts.length === 0) return;
  const seen = (
    await gate.ask(run('stat', '-Lc', '%d:%i', '--', ...mounts.map(({ destination }) => destination)))
  ).split('\n');
  const wrong = mounts.find(({ stats }, i) => seen[i] !== `${stats.dev}:${stats.ino}`);
  if (wrong) throw new Error(`Apptainer did not mount the volume at ${wrong.destination}`);
}

/** What the image's own scripts have set. */
export async function scriptedEnv(gate: ExecFifo): Promise<Record<string, string>> {
  const env = parseEnv((await gate.ask(`${run('env', '-0')} 2>/dev/null`)).split('\0'));
  return Object.fromEntries(Object.entries(env).filter(([name]) => !APPTAINERS_OWN.test(name)));
}

/** The image's users and groups, and whether GPU libraries are mounted. */
export async function survey(gate: ExecFifo): Promise<{ hasGpuLibraries: boolean; passwd: string; group: string }> {
  const print = (path: string): string => `printf '${SEPARATOR}'; [ -f ${path} ] && printf %s "$(<${path})"`;
  const script = `for path in ${GPU_LIBRARIES}/*; do [ -e "$path" ] && printf .; done; ${print('/etc/passwd')}; ${print('/etc/group')}`;
  const [libraries, passwd = '', group = ''] = (await gate.ask(script)).split(SEPARATOR);
  return { hasGpuLibraries: libraries !== '', passwd, group };
}

/** Makes the working directory, and the link to the termination message if one is needed. */
export async function makePaths(gate: ExecFifo, cwd: string, messageLink: string | undefined): Promise<void> {
  const link = messageLink === undefined ? '' : run('ln', '-s', MESSAGE_FILE, messageLink);
  const complaint = await gate.ask(`[ -d ${quote(cwd)} ] || ${run('mkdir', '-p', cwd)}\n${link}`);
  if (complaint.includes(`${TOOLKIT}/`))
    throw new Error(`unable to start container process: ${complaint.replaceAll(`${TOOLKIT}/`, '').trim()}`);
}

/** Throws unless the container has the program. */
export async function findProgram(gate: ExecFifo, program: string, path: string, cwd: string): Promise<void> {
  const look =
    'if [ -f "$path" ] && [ -x "$path" ]; then echo runnable; elif [ -e "$path" ]; then echo present; else echo absent; fi';
  checkProgram(
    program,
    (await gate.ask(`for path in ${words(placesOf(program, path, cwd))}; do ${look}; done`)).split('\n') as Finding[],
  );
}
