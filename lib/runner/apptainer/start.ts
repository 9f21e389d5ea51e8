import { chmodSync, closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { hostname } from 'node:os';
import { basename, join, posix } from 'node:path';
import { pause } from '../../common/time.js';
import { DEFAULT_PATH, argvOf, parseEnv, siteEnv } from '../process/command-line.js';
import { type Launch, type Process, type RunningContainer, wiringOf } from '../process/launcher.js';
import { findDescendant, killSession, procFile, sessionOf, signalIfAlive } from '../process/process-tree.js';
import { outcomeOf } from '../process/output.js';
import { type Command, startProcess } from '../process/spawn.js';
import { onTerminal } from '../process/terminal.js';
import type { PlannedImage } from '../../pod-dir/plan.js';
import { apptainerCommand, messageLinkOf, prepareFolder } from './command.js';
import { type Entry, enter } from './enter.js';
import { GATE_FIFO, ExecFifo } from './exec-fifo.js';
import type { ApptainerHost } from './host.js';
import { identityOf, mappingOf, restrictionsOf } from './identity.js';
import type { CheckedMount } from './mounts.js';
import { GPU_LIBRARIES, findProgram, makePaths, scriptedEnv, survey, verifyMounts } from './set-up.js';
import { TOOLKIT, installTools, tool, withExactEnv } from './toolkit.js';

const MESSAGE_BYTES = 4096;

/** A container that other processes on its host can enter too. */
export interface EnterableContainer extends RunningContainer {
  entry: Entry;
}

const isFirstOfNamespace = (pid: number): boolean => /^NSpid:\s+\d.*\s1$/m.test(procFile(pid, 'status'));

/** The container has only the file, not its folder, so it cannot have put a link in its place. */
function readMessage(path: string): string {
  chmodSync(path, 0o600);
  const fd = openSync(path, 'r');
  const text = Buffer.alloc(MESSAGE_BYTES);
  const length = readSync(fd, text, 0, MESSAGE_BYTES, Math.max(0, fstatSync(fd).size - MESSAGE_BYTES));
  closeSync(fd);
  return text.toString('utf8', 0, length);
}

/** Returns once PID 1 is the container's command: until then it is not in the namespaces that an exec must join. */
async function become(gate: ExecFifo, pid: number, command: Command): Promise<void> {
  const interpreter = procFile(pid, 'cmdline');
  const isOnItsWay = (cmdline: string): boolean =>
    cmdline === interpreter || cmdline === '' || cmdline.startsWith(`${TOOLKIT}/`);
  await gate.pass(command);
  for (let waitMs = 1; !gate.ended.aborted && isOnItsWay(procFile(pid, 'cmdline')); waitMs++)
    await pause(waitMs, gate.ended);
}

/** One run of a container in Apptainer, from its empty folder to its command. */
export class Start {
  readonly #host: ApptainerHost;
  readonly #launch: Launch;
  readonly #image: PlannedImage;
  readonly #folder: string;
  readonly #toolkit: string;
  readonly #cwd: string;

  constructor(host: ApptainerHost, launch: Launch, image: PlannedImage, folder: string) {
    this.#host = host;
    this.#launch = launch;
    this.#image = image;
    this.#folder = folder;
    this.#toolkit = join(folder, 'toolkit');
    this.#cwd = posix.resolve('/', launch.container.workingDir || image.workingDir || '');
  }

  async run(signal: AbortSignal): Promise<EnterableContainer> {
    const { helperShell, settings, sandbox } = this.#host;
    const argv = argvOf(this.#launch.container, this.#image);
    const { stdin, tty } = wiringOf(this.#launch.spec);
    const mounts = prepareFolder(this.#folder, settings, sandbox, this.#launch, this.#image);
    const command = apptainerCommand(this.#folder, settings, sandbox, this.#launch.spec, this.#image.path, mounts);
    const apptainer = await startProcess(helperShell, tty ? onTerminal(command) : command, stdin || tty);
    const gate = new ExecFifo(apptainer, this.#toolkit, tty);
    const giveUp = (): void => apptainer.kill();
    signal.addEventListener('abort', giveUp);
    try {
      signal.throwIfAborted();
      await this.#setUp(gate, mounts);
      return this.#running(
        apptainer,
        gate,
        await this.#startCommand(apptainer, gate, argv, () => signal.removeEventListener('abort', giveUp)),
      );
    } catch (error) {
      signal.removeEventListener('abort', giveUp);
      giveUp();
      await outcomeOf(apptainer);
      throw error;
    }
  }

  /** The tools are copied while Apptainer starts. */
  async #setUp(gate: ExecFifo, mounts: CheckedMount[]): Promise<void> {
    const { helperShell } = this.#host;
    const unsure = mounts.filter(({ isOwn, destination }) => !isOwn || /^\/dev\/(?!shm$)/.test(destination));
    const tools = [
      'env',
      'unshare',
      'ln',
      ...(this.#cwd === '/' ? [] : ['mkdir']),
      ...(unsure.length > 0 ? ['stat'] : []),
    ];
    await Promise.all([
      helperShell.fifo(`${basename(this.#folder)}/toolkit/${GATE_FIFO}`),
      installTools(helperShell, this.#toolkit, tools),
    ]);
    await gate.reached();
    await verifyMounts(gate, unsure);
    await makePaths(gate, this.#cwd, messageLinkOf(this.#launch));
  }

  /** `commit` is called when the command is about to run, from which point the container has to be stopped gracefully. */
  async #startCommand(apptainer: Process, gate: ExecFifo, argv: string[], commit: () => void): Promise<Entry> {
    const { helperShell, settings, sandbox } = this.#host;
    const pid = findDescendant(apptainer.pid, isFirstOfNamespace);
    if (pid === undefined)
      throw new Error('Apptainer made no PID namespace: its configuration needs "allow pid ns = yes"');
    const session = sessionOf(pid);
    for (const leader of [pid, session]) helperShell.guard(leader, apptainer.exited);
    // If Apptainer itself is killed, its FUSE helpers stay behind.
    void apptainer.exited.then((code) => code > 128 && killSession(session));
    const found = await survey(gate);
    const identity = identityOf(found, sandbox.pod, this.#launch.spec, this.#image.user, settings.mappedRoot);
    const imageEnv = {
      HOME: identity.home,
      ...parseEnv(this.#image.env ?? []),
      ...(this.#image.native ? await scriptedEnv(gate) : {}),
    };
    const env = this.#env(imageEnv, found.hasGpuLibraries);
    await findProgram(gate, argv[0] ?? '', env.PATH ?? '', this.#cwd);
    const restrictions = restrictionsOf(this.#launch.spec, identity);
    const restriction = restrictions.length > 0 ? [...tool('setpriv'), ...restrictions, '--'] : [];
    if (restriction.length > 0) await installTools(helperShell, this.#toolkit, ['setpriv']);
    const outer = openSync(`/proc/${pid}/ns/user`, 'r');
    void apptainer.exited.then(() => closeSync(outer));
    const command = withExactEnv(argv, env, this.#cwd);
    // A user namespace of its own gives the container its identity, and locks its mounts as they are.
    const asUser = [...tool('unshare'), ...mappingOf(identity), '-m', '--propagation', 'unchanged', '--'];
    commit();
    await become(gate, pid, { ...command, argv: [...asUser, ...restriction, ...command.argv] });
    return {
      pid,
      outerUserNamespace: `/proc/${process.pid}/fd/${outer}`,
      toolkit: this.#toolkit,
      restriction,
      env,
      cwd: this.#cwd,
    };
  }

  #env(imageEnv: Record<string, string>, hasGpuLibraries: boolean): Record<string, string> {
    const { spec, container } = this.#launch;
    const runtime = {
      PATH: DEFAULT_PATH,
      HOSTNAME: this.#host.sandbox.hostname ?? hostname(),
      ...(spec.tty ? { TERM: 'xterm' } : {}),
    };
    const env: Record<string, string> = { ...runtime, ...imageEnv, ...siteEnv(this.#host.plan), ...container.env };
    if (hasGpuLibraries)
      env.LD_LIBRARY_PATH = [...new Set([...(env.LD_LIBRARY_PATH?.split(':') ?? []), GPU_LIBRARIES])]
        .filter(Boolean)
        .join(':');
    return env;
  }

  #running(apptainer: Process, gate: ExecFifo, entry: Entry): EnterableContainer {
    const signal = (name: NodeJS.Signals): void => void (gate.ended.aborted || signalIfAlive(entry.pid, name));
    const roots = new Set([entry.pid]);
    return {
      ...apptainer,
      entry,
      terminate: () => signal('SIGTERM'),
      kill: () => signal('SIGKILL'),
      exec: async (command, wiring) => {
        const started = await enter(this.#host.helperShell, entry, command, wiring);
        roots.add(started.pid);
        void started.exited.then(() => roots.delete(started.pid));
        return started;
      },
      roots: () => [...roots],
      release: () => readMessage(join(this.#folder, 'message')),
    };
  }
}
