import { spawn } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { procFile } from '#lib/runner/process/process-tree.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/**
 * Starts a program in a process group of its own. `output` grows with both its streams, and `exited` gives its exit
 * code or signal.
 */
export function launch(program, args, options) {
  const child = spawn(program, args, { cwd: ROOT, detached: true, stdio: ['ignore', 'pipe', 'pipe'], ...options });
  const launched = {
    pid: child.pid,
    output: '',
    exited: new Promise((resolve, reject) =>
      child.on('error', reject).on('close', (code, signal) => resolve(code ?? signal)),
    ),
    get hasExited() {
      return (child.exitCode ?? child.signalCode) !== null;
    },
    kill: (signal) => child.kill(signal),
  };
  const collect = (chunk) => {
    launched.output += chunk;
  };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', collect);
  return launched;
}

/** Runs module code in a new Node process, from the project's root so that it can import the build. */
export const launchScript = (code, env) =>
  launch(process.execPath, ['--input-type=module', '--eval', code], { env: { ...process.env, ...env } });

/** Runs the `podferry` command. */
export const launchCli = (args, env) =>
  launch(process.execPath, ['dist/lib/cli/main.js', ...args], { env: { ...process.env, ...env } });

const allPids = () => readdirSync('/proc').map(Number).filter(Number.isInteger);

function stateOf(pid) {
  try {
    const [, state, parent] = /\) (\S) (\d+)/.exec(readFileSync(`/proc/${pid}/stat`, 'utf8'));
    return { state, parent: Number(parent) };
  } catch {
    return undefined;
  }
}

export const isAlive = (pid) => (stateOf(pid)?.state ?? 'Z') !== 'Z';

export const isStopped = (pid) => stateOf(pid)?.state === 'T';

/** Every process that this account can see, with the words of its command line. */
export const allProcesses = () => allPids().map((pid) => ({ pid, words: procFile(pid, 'cmdline').split('\0') }));

/** The pid of a pod's runner. */
export function runnerOf(uid) {
  const isRunner = ({ words }) => words[1]?.endsWith('/runner.cjs') && words[2].endsWith(uid);
  return allProcesses().find(isRunner)?.pid;
}

export function descendantsOf(pid) {
  const children = allPids().filter((other) => stateOf(other)?.parent === pid);
  return children.flatMap((child) => [child, ...descendantsOf(child)]);
}
