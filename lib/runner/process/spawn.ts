import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import { constants } from 'node:os';
import { type Duplex, PassThrough, pipeline, type Readable, type Writable } from 'node:stream';
import type { HelperShell } from './helper-shell.js';
import type { Process } from './launcher.js';
import { descendants, signalIfAlive } from './process-tree.js';

/** How long a killed process's parent has to reap it and end by itself. */
const REAP_MS = 200;

/** A program to start. */
export interface Command {
  argv: string[];
  env: NodeJS.ProcessEnv;
  cwd?: string;
  /** A descriptor of the runner that the program gets under the same number. */
  passFd?: number;
  /** A descriptor under which the program gets a socket to the runner. */
  controlFd?: number;
  /** Whether sockets will do for its streams. They cost less than pipes. */
  sockets?: boolean;
}

/** A process, with the runner's end of its `controlFd`. */
export interface SpawnedProcess extends Process {
  control?: Duplex;
}

type Started = Pick<Process, 'stdin' | 'stdout' | 'stderr'> & { child: ChildProcess };

type Stream = 'pipe' | 'ignore' | number;

function spawnWith({ argv, env, cwd, passFd, controlFd }: Command, standard: Stream[]): ChildProcess {
  const [program = '', ...args] = argv;
  if ([...args, ...Object.values(env)].some((text) => text?.includes('\0')))
    throw new Error('an argument or variable holds a NUL byte');
  const streams: (Stream | undefined)[] = [...standard];
  if (passFd !== undefined) streams[passFd] = passFd;
  if (controlFd !== undefined) streams[controlFd] = 'pipe';
  const stdio = Array.from(streams, (stream) => stream ?? 'ignore');
  return spawn(program, args, { env, cwd, stdio, detached: true });
}

/** When a child exits, Node drops the output that nobody is reading yet. */
const kept = (output: Readable | null): Readable => pipeline(output as Readable, new PassThrough(), () => undefined);

function startOnSockets(command: Command, stdin: boolean): Started {
  const child = spawnWith(command, [stdin ? 'pipe' : 'ignore', 'pipe', 'pipe']);
  return { child, stdin: child.stdin ?? undefined, stdout: kept(child.stdout), stderr: kept(child.stderr) };
}

async function startOnPipes(helperShell: HelperShell, command: Command, stdin: boolean): Promise<Started> {
  const [input, output, errors] = await helperShell.pipes();
  const reader = (fd: number): Readable => new Socket({ fd, readable: true, writable: false });
  const writer = (fd: number): Writable => new Socket({ fd, readable: false, writable: true });
  const unused = [input.read, output.write, errors.write];
  try {
    const child = spawnWith(command, [stdin ? input.read : 'ignore', output.write, errors.write]);
    if (!stdin) unused.push(input.write);
    return {
      child,
      stdin: stdin ? writer(input.write) : undefined,
      stdout: reader(output.read),
      stderr: reader(errors.read),
    };
  } catch (error) {
    unused.push(input.write, output.read, errors.read);
    throw error;
  } finally {
    for (const fd of unused) closeSync(fd);
  }
}

/** Starts a program in a session of its own, under the helper shell's guard. */
export async function startProcess(
  helperShell: HelperShell,
  command: Command,
  stdin: boolean,
): Promise<SpawnedProcess> {
  const wantsPipes = process.platform === 'linux' && !command.sockets;
  const { child, ...streams } = wantsPipes
    ? await startOnPipes(helperShell, command, stdin)
    : startOnSockets(command, stdin);
  const { pid } = child;
  streams.stdin?.on('error', () => undefined);
  if (pid === undefined) {
    for (const stream of Object.values(streams)) stream?.destroy();
    throw (await once(child, 'error'))[0];
  }
  const exited = new Promise<number>((resolve) =>
    child.once('exit', (code, signal) => resolve(code ?? 128 + constants.signals[signal ?? 'SIGKILL'])),
  );
  void exited.then(() => streams.stdin?.destroy());
  helperShell.guard(pid, exited);
  const kill = (): void => {
    if (child.exitCode !== null || child.signalCode !== null) return;
    // From below: a process in a container whose parent outside is gone stays a zombie until the host reaps it.
    const below = descendants([pid]);
    for (const descendant of below) signalIfAlive(descendant, 'SIGKILL');
    const timer = setTimeout(() => signalIfAlive(-pid, 'SIGKILL'), below.length > 0 ? REAP_MS : 0);
    void exited.then(() => clearTimeout(timer));
  };
  const control = command.controlFd === undefined ? undefined : (child.stdio[command.controlFd] as Duplex);
  return { pid, ...streams, control, exited, kill };
}
