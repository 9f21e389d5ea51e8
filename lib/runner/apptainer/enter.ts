import type { HelperShell } from '../process/helper-shell.js';
import type { Execution, Wiring } from '../process/launcher.js';
import { startProcess } from '../process/spawn.js';
import { onTerminal } from '../process/terminal.js';
import { TOOLKIT, installTerminalTools, withExactEnv } from './toolkit.js';

/** All that is needed to run another command in a container on this host. It holds the container's env. */
export interface Entry {
  /** The container's PID 1, as the host numbers it. */
  pid: number;
  /** A path to Apptainer's user namespace, which owns the PID namespace and lies around the container's own. */
  outerUserNamespace: string;
  toolkit: string;
  /** Goes before a command to take away the privileges that the container's own lacks. */
  restriction: string[];
  env: Record<string, string>;
  cwd: string;
}

/** Starts a command in all the namespaces of a running container, with its env and working directory. */
export async function enter(
  helperShell: HelperShell,
  entry: Entry,
  argv: string[],
  { stdin, tty, size }: Wiring,
): Promise<Execution> {
  const plain = withExactEnv(argv, tty ? { TERM: 'xterm', ...entry.env } : entry.env, entry.cwd);
  const command = tty ? onTerminal(plain, size, await installTerminalTools(helperShell, entry.toolkit)) : plain;
  const nsenter = (...namespaces: string[]): string[] => [
    'nsenter',
    '-t',
    String(entry.pid),
    ...namespaces,
    '--preserve-credentials',
    '--',
  ];
  const steps = [...nsenter(`--user=${entry.outerUserNamespace}`, '-p', '-u'), ...nsenter('-U', '-m', '-r', '-w')];
  const env = { ...command.env, PATH: process.env.PATH };
  const started = await startProcess(
    helperShell,
    { argv: [...steps, ...entry.restriction, ...command.argv], env },
    stdin || tty,
  );
  return { ...started, complaint: `${TOOLKIT}/env: ` };
}
