import { constants } from 'node:fs';
import { messageOf } from '../../common/logger.js';
import { PR } from '../kernel/abi.js';
import { SyscallProcess } from '../kernel/syscall-process.js';
import { leadSession, openTerminal } from '../kernel/terminal.js';
import { type ProgramStatus, checkProgram, placesOf } from '../process/command-line.js';
import type { HelperShell } from '../process/helper-shell.js';
import type { Process, Wiring } from '../process/launcher.js';
import { type Privileges, restrict } from './privileges.js';

/** The namespaces that a container joins before it has any of its own, as paths. */
export interface OuterNamespaces {
  user: string;
  ipc: string;
  uts?: string;
  net?: string;
}

/** All that is needed to run another command in a container on this host. It holds the container's env. */
export interface ContainerEntry {
  /** The container's command, as the host numbers it. */
  pid: number;
  outer: OuterNamespaces;
  /** The user namespace that gives the container its identity. */
  identity: string;
  privileges: Privileges;
  env: Record<string, string>;
  cwd: string;
}

/** Where a program is looked for. */
export type ProgramSearch = Pick<ContainerEntry, 'env' | 'cwd'>;

async function look(target: SyscallProcess, path: string): Promise<ProgramStatus> {
  if (!(await target.mayAccess(path))) return 'absent';
  const [isExecutable, isFolder] = await Promise.all([
    target.mayAccess(path, constants.X_OK),
    target.mayAccess(`${path}/`),
  ]);
  return isExecutable && !isFolder ? 'runnable' : 'present';
}

/** The path of a program in the container. Throws, in a container runtime's words, if it has none. */
export async function findProgram(target: SyscallProcess, program: string, search: ProgramSearch): Promise<string> {
  const places = placesOf(program, search.env.PATH ?? '', search.cwd);
  const findings = await Promise.all(places.map((place) => look(target, place)));
  checkProgram(program, findings);
  return places[findings.indexOf('runnable')] ?? program;
}

/** Until it executes, a process in a container still holds the host's program, which others there must not reach. */
async function confine(target: SyscallProcess, { privileges, cwd }: ContainerEntry): Promise<void> {
  await target.call('prctl', PR.SET_DUMPABLE, 0, 0, 0, 0);
  await restrict(target, privileges);
  await target.call('chdir', cwd);
}

function startFailure(error: unknown): never {
  throw new Error(`unable to start container process: ${messageOf(error)}`, { cause: error });
}

/** Turns a process that is in all the container's namespaces into its command. */
export async function become(init: SyscallProcess, entry: ContainerEntry, argv: string[]): Promise<void> {
  await confine(init, entry).catch(startFailure);
  const program = await findProgram(init, argv[0] ?? '', entry);
  await init.execute(program, argv, entry.env).catch(startFailure);
}

/** Starts a command in all the namespaces of a running container, with its env and working directory. */
export async function enter(
  helperShell: HelperShell,
  entry: ContainerEntry,
  argv: string[],
  { stdin, tty, size }: Wiring,
): Promise<Process> {
  const helper = await SyscallProcess.start(helperShell, 'podferry-exec', { stdin: stdin || tty, pipes: true });
  try {
    const own = { pid: `/proc/${entry.pid}/ns/pid`, mnt: `/proc/${entry.pid}/ns/mnt`, identity: entry.identity };
    const join = await helper.openNamespaces({ ...entry.outer, ...own });
    await join('user', 'ipc', 'uts', 'net', 'pid', 'mnt', 'identity');
    await confine(helper, entry).catch(startFailure);
    const program = await findProgram(helper, argv[0] ?? '', entry);
    const terminal = tty ? await openTerminal(helper, size) : undefined;
    // Only a child gets into the PID namespace.
    await helper.fork(terminal);
    await leadSession(helper, terminal);
    await helper.execute(program, argv, tty ? { TERM: 'xterm', ...entry.env } : entry.env).catch(startFailure);
    return helper.process;
  } catch (error) {
    helper.close();
    throw error;
  }
}
