import { constants } from 'node:fs';
import { constants as osConstants } from 'node:os';
import type { Duplex } from 'node:stream';
import { getSystemErrorMap } from 'node:util';
import { errnoOf } from '../../pod-dir/files.js';
import type { HelperShell } from '../process/helper-shell.js';
import type { Process } from '../process/launcher.js';
import { type SpawnedProcess, startProcess } from '../process/spawn.js';
import { AT_FDCWD, CLONE, O_CLOEXEC, PR, type SyscallName, syscallNumber } from './abi.js';
import { SYSCALL_PROGRAM } from './syscall-program.js';

const READ_BYTES = 64 * 1024;
const LARGEST_FILE = 8 * 1024 * 1024;
const LACKS_PERL = "the compute node lacks perl: starting a container needs it on the job's PATH";

/** A number, text or bytes; or a buffer of this size for the kernel to fill, a list of strings, or a seccomp filter. */
export type SyscallArgument = number | string | Buffer | { output: number } | string[] | { filter: Buffer };

export type NamespaceKind = keyof typeof CLONE;

/** Both ends of a terminal, as descriptors of the process. */
export interface TerminalEnds {
  master: number;
  slave: number;
}

/** How a process that is to become a container's command is wired. */
export interface SyscallProcessOptions {
  stdin?: boolean;
  /** Whether its streams must be real pipes, as a container's are. */
  pipes?: boolean;
  /** As in `Command`. */
  passFd?: number;
}

interface Answer {
  result: number;
  output: Buffer;
}

// Messages are put together as strings with one character for each byte. A container's start has some 200 of them,
// and the many small buffers that they would take are a tenth of the runner's CPU time.

function text(value: string): string {
  if (value.includes('\0')) throw new Error('an argument or variable holds a NUL byte');
  return /^[ -~]*$/.test(value) ? value : Buffer.from(value).toString('latin1');
}

function encode(argument: SyscallArgument): string {
  if (typeof argument === 'number') return `n${argument}`;
  if (typeof argument === 'string') return `s${text(argument)}`;
  if (Array.isArray(argument)) return `l${argument.map((item) => `${text(item)}\0`).join('')}`;
  if (Buffer.isBuffer(argument)) return `s${argument.toString('latin1')}`;
  return 'output' in argument ? `o${argument.output}` : `f${argument.filter.toString('latin1')}`;
}

function behindLength(bytes: string): string {
  const { length } = bytes;
  return String.fromCharCode(length >>> 24, (length >>> 16) & 0xff, (length >>> 8) & 0xff, length & 0xff) + bytes;
}

const SYSTEM_ERRORS = getSystemErrorMap();

/** An error in the kernel's words, with a `code` such as `ENOENT`. */
function failure(what: string, result: number): Error {
  const [code, description] = SYSTEM_ERRORS.get(result) ?? [`E${-result}`, `error ${-result}`];
  return Object.assign(new Error(`${what}: ${description}`), { code, errno: result });
}

/** For `catch`: these failures of a call give `undefined`, and every other stays one. */
export const tolerate =
  (...codes: string[]) =>
  (error: unknown): undefined => {
    if (!codes.includes(errnoOf(error) ?? '')) throw error;
    return undefined;
  };

/**
 * A process that makes system calls for the runner, and can then become a command. It is loaded on the host before it
 * enters a container, so no file of an image and no variable of a pod acts on it. Calls are made in the order in which
 * they are sent, and several may be under way.
 */
export class SyscallProcess {
  /** The process as it was started. After `fork` it only waits, and exits as its child does. */
  readonly process: Process;
  readonly #control: Duplex;
  readonly #waiting: ((answer: Answer | undefined) => void)[] = [];
  #unsent = '';
  #received: Buffer = Buffer.alloc(0);
  #pid: number;

  constructor({ control, ...process }: SpawnedProcess) {
    if (!control) throw new Error('the process has no control socket');
    this.process = process;
    this.#pid = process.pid;
    this.#control = control;
    control.on('data', (chunk: Buffer) => this.#receive(chunk));
    control.on('error', () => undefined);
    control.on('close', () => this.#waiting.splice(0).forEach((settle) => settle(undefined)));
  }

  /** `title` is what `ps` shows. A space in it would hide the process, and all below it, from Slurm's linuxproc. */
  static async start(
    helperShell: HelperShell,
    title: string,
    { stdin = false, pipes = false, passFd }: SyscallProcessOptions = {},
  ): Promise<SyscallProcess> {
    const controlFd = passFd === 3 ? 4 : 3;
    const { PATH, LD_LIBRARY_PATH } = process.env;
    const argv = ['perl', '-e', SYSCALL_PROGRAM, String(controlFd), title];
    const command = { argv, env: { PATH, LD_LIBRARY_PATH }, cwd: '/', passFd, controlFd, sockets: !pipes };
    const spawned = await startProcess(helperShell, command, stdin).catch((error: unknown) => {
      throw errnoOf(error) === 'ENOENT' ? new Error(LACKS_PERL) : error;
    });
    return new SyscallProcess(spawned);
  }

  /** The process that makes the calls now, as the host numbers it. */
  get pid(): number {
    return this.#pid;
  }

  async call(name: SyscallName, ...args: SyscallArgument[]): Promise<number> {
    return (await this.callForOutput(name, ...args)).result;
  }

  /** Also gives what the kernel wrote to the output buffer. */
  async callForOutput(name: SyscallName, ...args: SyscallArgument[]): Promise<Answer> {
    const answer = await this.#call(name, args);
    if (answer && answer.result >= 0) return answer;
    const paths = args.filter((argument) => typeof argument === 'string' && argument.startsWith('/')) as string[];
    return this.#checked([name, ...paths].join(' '), answer);
  }

  /** Whether the process may use a path in this way. A folder's path can end in a slash. */
  async mayAccess(path: string, mode = constants.F_OK): Promise<boolean> {
    const answer = await this.#call('faccessat', [AT_FDCWD, path, mode]);
    return answer?.result === 0;
  }

  open(path: string, flags = constants.O_RDONLY, mode = 0): Promise<number> {
    return this.call('openat', AT_FDCWD, path, flags | O_CLOEXEC, mode);
  }

  /** The start of a file, without ever blocking on one that is no regular file. */
  async readFile(path: string, mostBytes = LARGEST_FILE): Promise<string> {
    const fd = await this.open(path, constants.O_RDONLY | constants.O_NONBLOCK);
    const chunks: Buffer[] = [];
    for (let size = 0; size < mostBytes; size += READ_BYTES) {
      const { result, output } = await this.callForOutput('read', fd, { output: READ_BYTES }, READ_BYTES);
      chunks.push(output.subarray(0, result));
      if (result < READ_BYTES) break;
    }
    await this.call('close', fd);
    return Buffer.concat(chunks).toString();
  }

  /** Writes to a file in one call. It must exist, unless the flags say otherwise. */
  async writeFile(path: string, content: string, flags = 0): Promise<void> {
    const fd = await this.open(path, constants.O_WRONLY | flags, 0o644);
    await Promise.all([this.call('write', fd, content, Buffer.byteLength(content)), this.call('close', fd)]);
  }

  /** Opens namespaces by path, and gives the function that enters one. They cannot be opened once it is in others. */
  async openNamespaces<Name extends string>(
    paths: Partial<Record<Name, string>>,
  ): Promise<(...names: Name[]) => Promise<void>> {
    const given = Object.entries<string | undefined>(paths).filter(([, path]) => path !== undefined);
    const opened = await Promise.all(given.map(async ([name, path = '']) => [name, await this.open(path)] as const));
    const descriptors = new Map(opened);
    return async (...names) => {
      const wanted = names.flatMap((name) => descriptors.get(name) ?? []);
      await Promise.all(wanted.flatMap((fd) => [this.call('setns', fd, 0), this.call('close', fd)]));
    };
  }

  async enter(namespace: string): Promise<void> {
    const enter = await this.openNamespaces({ namespace });
    await enter('namespace');
  }

  async unshare(...kinds: NamespaceKind[]): Promise<void> {
    const flags = kinds.reduce((all, kind) => all | CLONE[kind], 0);
    await this.call('unshare', flags).catch((error: unknown) => {
      if (errnoOf(error) !== 'ENOSPC') throw error;
      // The kernel's own code would be taken for a full disk, and waited out.
      const limits = kinds.map((kind) => `user.max_${kind}_namespaces`).join(' or ');
      throw Object.assign(new Error(`the host's limit ${limits} is reached`), { code: 'EUSERS' });
    });
  }

  /**
   * A child takes over. With a terminal, the parent copies between it and the process's streams.
   * The parent kills the child when the runner dies, since the helper shell may be killed too.
   */
  async fork(terminal?: TerminalEnds): Promise<void> {
    await this.call('prctl', PR.SET_PDEATHSIG, osConstants.signals.SIGPWR, 0, 0, 0);
    const ends = terminal ? [terminal.master, terminal.slave] : [];
    this.#pid = this.#checked('fork', await this.#send('fork', ends.map(String))).result;
  }

  /** Becomes the program, with exactly this env. */
  async execute(path: string, argv: string[], env: NodeJS.ProcessEnv): Promise<void> {
    const entries = Object.entries(env).map(([name, value = '']) => `${name}=${value}`);
    const fields = [String(syscallNumber('execve')), ...[path, argv, entries].map(encode)];
    if (this.#control.destroyed) this.#checked('exec', undefined);
    // Success shows as the end of the connection.
    const answer = await this.#send('execute', fields);
    if (answer) throw failure(`exec ${path}`, answer.result);
  }

  /** Ends the process that makes the calls, and drops what it wrote. */
  close(): void {
    this.#control.destroy();
    this.process.stdout.resume();
    this.process.stderr.resume();
  }

  #checked(what: string, answer: Answer | undefined): Answer {
    if (!answer) throw new Error('the container ended while it was being set up');
    if (answer.result < 0) throw failure(what, answer.result);
    return answer;
  }

  #call(name: SyscallName, args: SyscallArgument[]): Promise<Answer | undefined> {
    return this.#send('call', [String(syscallNumber(name)), ...args.map(encode)]);
  }

  /** What is sent in one turn of the event loop goes out in one write. */
  #send(verb: string, fields: string[]): Promise<Answer | undefined> {
    if (this.#control.destroyed) return Promise.resolve(undefined);
    if (this.#unsent === '') process.nextTick(() => this.#flush());
    this.#unsent += behindLength([verb, ...fields].map(behindLength).join(''));
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  #flush(): void {
    this.#control.write(this.#unsent, 'latin1');
    this.#unsent = '';
  }

  #receive(chunk: Buffer): void {
    this.#received = this.#received.length === 0 ? chunk : Buffer.concat([this.#received, chunk]);
    while (this.#received.length >= 8 && this.#received.length >= 4 + this.#received.readUInt32BE()) {
      const end = 4 + this.#received.readUInt32BE();
      const resultEnd = 8 + this.#received.readUInt32BE(4);
      const result = Number(this.#received.toString('latin1', 8, resultEnd));
      this.#waiting.shift()?.({ result, output: this.#received.subarray(resultEnd + 4, end) });
      this.#received = this.#received.subarray(end);
    }
  }
}
