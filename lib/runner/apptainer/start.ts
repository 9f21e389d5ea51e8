import { constants, mkdirSync } from 'node:fs';
import { join, posix } from 'node:path';
import type { PlannedImage } from '../../pod-dir/plan.js';
import type { Cause } from '../../provider/index.js';
import { O_CLOEXEC, O_PATH } from '../kernel/abi.js';
import { SyscallProcess } from '../kernel/syscall-process.js';
import { leadSession, openTerminal } from '../kernel/terminal.js';
import { DEFAULT_PATH, argvOf, parseEnv, siteEnv } from '../process/command-line.js';
import { type HostMount, type Launch, wiringOf } from '../process/launcher.js';
import { chooseIdentity } from './choose-identity.js';
import { RUN_FOLDER } from './command.js';
import type { ApptainerContext } from './context.js';
import { type ContainerEntry, type OuterNamespaces, become } from './enter.js';
import { scriptedEnv, withGpuLibraries } from './environment.js';
import { mirrorForeignFolders } from './foreign-folders.js';
import { keepAptAsRoot } from './image-files.js';
import { MessageFile } from './message-file.js';
import { MountedImage } from './mounted-image.js';
import { type CheckedMount, coverOtherPods, prepareMounts } from './mounts.js';
import { canChangeUser } from './user-namespaces.js';
import { podFileMounts } from './pod-files.js';
import { capabilityWarnings, privilegesOf } from './privileges.js';
import { LAYER, addWritableLayer, copyMounts, finishRoot, isOnOverlay } from './root.js';
import { type EnterableContainer, killLeftoversAtExit, runningContainer } from './running.js';

const NO_OVERLAY =
  'neither the kernel nor the container runtime made an overlay for the root: put the scratch folder on a local ' +
  'disk, or use Apptainer with "enable overlay = yes" in its configuration';

/** One run of a container. */
export interface StartRequest {
  launch: Launch;
  image: PlannedImage;
  /** An empty folder of its own. */
  folder: string;
  /** The PID namespace to join. Left out, the command is PID 1 of a new one. */
  pidNamespace?: string;
}

/** Takes one run of a container from its empty folder to its command. */
export class ContainerStart {
  readonly #context: ApptainerContext;
  readonly #request: StartRequest;
  readonly #signal: AbortSignal;
  readonly #cwd: string;
  readonly #warnings: Cause[] = [];
  #image: MountedImage | undefined;

  constructor(context: ApptainerContext, request: StartRequest, signal: AbortSignal) {
    this.#context = context;
    this.#request = request;
    this.#signal = signal;
    this.#cwd = posix.resolve('/', request.launch.container.workingDir || request.image.workingDir || '');
  }

  async run(): Promise<EnterableContainer> {
    const { helperShell, passFd } = this.#context;
    const { launch, image, folder } = this.#request;
    const argv = argvOf(launch.container, image);
    const { stdin, tty } = wiringOf(launch.spec);
    const message = new MessageFile(join(folder, 'message'));
    let init: SyscallProcess | undefined;
    const giveUp = (): void => {
      init?.close();
      init?.process.kill();
      this.#image?.close();
    };
    this.#signal.addEventListener('abort', giveUp);
    try {
      const mounts = this.#mounts(message);
      init = await SyscallProcess.start(helperShell, 'podferry-container', {
        stdin: stdin || tty,
        pipes: true,
        passFd,
      });
      const { entry, writableLayer } = await this.#create(init, mounts);
      // From here on the container has to be stopped gracefully.
      this.#signal.removeEventListener('abort', giveUp);
      this.#signal.throwIfAborted();
      await become(init, entry, argv);
      void init.process.exited.then(() => this.#image?.close());
      const started = { process: init.process, entry, message, writableLayer, warnings: this.#warnings };
      return runningContainer(helperShell, { ...started, stopSignal: launch.stopSignal });
    } catch (error) {
      this.#signal.removeEventListener('abort', giveUp);
      giveUp();
      message.take();
      throw error;
    }
  }

  #mounts(message: MessageFile): CheckedMount[] {
    const { settings, ownFolders, mounts } = this.#context;
    const { launch, folder } = this.#request;
    const sealed = (launch.spec.volumeMounts ?? []).filter(
      ({ recursiveReadOnly = 'Disabled' }) => recursiveReadOnly !== 'Disabled',
    );
    const volumes: HostMount[] = [
      { source: '/dev/full', destination: '/dev/full' },
      ...mounts,
      ...(settings.binds ?? []),
      ...launch.mounts.map((mount) => ({
        ...mount,
        isSealed: sealed.some(({ mountPath }) => mountPath === mount.destination),
      })),
      { source: message.path, destination: launch.spec.terminationMessagePath ?? '/dev/termination-log', isOwn: true },
    ];
    const { covers, warnings } = coverOtherPods(volumes, ownFolders, join(folder, RUN_FOLDER.empty));
    this.#warnings.push(...warnings);
    const podFiles = podFileMounts(this.#context, launch.spec);
    return prepareMounts([...covers, ...volumes], podFiles);
  }

  /** Puts `init` into all the container's namespaces, with its file system complete. */
  async #create(
    init: SyscallProcess,
    mounts: CheckedMount[],
  ): Promise<{ entry: ContainerEntry; writableLayer: string }> {
    const { helperShell, namespaces, network } = this.#context;
    const { launch, image, folder, pidNamespace } = this.#request;
    const { user, ipc, uts } = namespaces.shared;
    const outer: OuterNamespaces = { user, ipc, uts, net: network.netNamespace };
    const joinOuter = await init.openNamespaces({ ...outer, pid: pidNamespace });
    await joinOuter('user', 'ipc', 'uts', 'net', 'pid');
    const hostProc = await init.open('/proc', O_PATH);
    const hasLayer = await this.#mountRoot(init, mounts);
    if (pidNamespace === undefined) await init.unshare('pid');
    const terminal = launch.spec.tty ? await openTerminal(init) : undefined;
    // Only a child gets into the PID namespace.
    await init.fork(terminal);
    helperShell.guard(init.pid, init.process.exited);
    await finishRoot(init, hasLayer, {
      mounts,
      imageVolumes: image.volumes ?? [],
      workingDir: this.#cwd,
      readOnly: launch.spec.securityContext?.readOnlyRootFilesystem === true,
    });
    const entry = await this.#takeIdentity(init, outer, hostProc);
    await leadSession(init, terminal);
    if (pidNamespace !== undefined) killLeftoversAtExit(init.pid, init.process.exited);
    const layer = hasLayer ? join(RUN_FOLDER.stage, LAYER) : RUN_FOLDER.overlay;
    return { entry: { ...entry, env: await this.#env(init, entry) }, writableLayer: join(folder, layer, 'upper') };
  }

  /** Whether the root has the runner's writable layer. Where it cannot have, it gets Apptainer's. */
  async #mountRoot(init: SyscallProcess, mounts: CheckedMount[]): Promise<boolean> {
    this.#warnings.push(...(await this.#makeLayer(join(RUN_FOLDER.stage, LAYER))));
    await this.#mountImage(init, mounts, false);
    if (await addWritableLayer(init, this.#request.folder)) return true;
    await this.#makeLayer(RUN_FOLDER.overlay);
    await this.#mountImage(init, mounts, true);
    if (!isOnOverlay(init)) throw new Error(NO_OVERLAY);
    return false;
  }

  /** Makes an overlay's folders at this place in the run's folder, and gives any warning about its image. */
  #makeLayer(place: string): Promise<Cause[]> {
    const { folder, image } = this.#request;
    for (const name of ['upper', 'work', 'root']) mkdirSync(join(folder, place, name), { recursive: true });
    return mirrorForeignFolders(image.path, join(folder, place, 'upper'));
  }

  async #mountImage(init: SyscallProcess, mounts: CheckedMount[], writable: boolean): Promise<void> {
    const { helperShell, settings, namespaces } = this.#context;
    const { folder, image } = this.#request;
    const previous = this.#image;
    this.#image = await MountedImage.create(helperShell);
    try {
      this.#signal.throwIfAborted();
      const request = { settings, userNamespace: namespaces.shared.user, folder, image: image.path, mounts, writable };
      await this.#image.mount(request, (namespace) => copyMounts(init, namespace));
    } finally {
      previous?.close();
    }
  }

  /** Moves `init` into the user namespace of its identity. The entry has only the image's env so far. */
  async #takeIdentity(init: SyscallProcess, outer: OuterNamespaces, hostProc: number): Promise<ContainerEntry> {
    const { namespaces, hostname } = this.#context;
    const { launch, image } = this.#request;
    const { home, warning, ...ids } = await chooseIdentity(this.#context, { init, launch, image, cwd: this.#cwd });
    const privileges = privilegesOf(launch.spec, ids.uid, canChangeUser(namespaces.shared, ids));
    this.#warnings.push(...(warning ? [warning] : []), ...capabilityWarnings(launch.spec));
    if (privileges.otherUsers === 'pretended') await keepAptAsRoot(init);
    const identity = await namespaces.forIdentity(ids);
    const fd = await init.call('openat', hostProc, posix.relative('/proc', identity), constants.O_RDONLY | O_CLOEXEC);
    await init.call('close', hostProc);
    await init.call('setns', fd, 0);
    // The copy belongs to the container, which may add mounts to it, but those that it was given are locked.
    await init.unshare('mnt');
    const terminal: Record<string, string> = launch.spec.tty ? { TERM: 'xterm' } : {};
    return {
      pid: init.pid,
      outer,
      identity,
      privileges,
      env: { PATH: DEFAULT_PATH, HOSTNAME: hostname, ...terminal, HOME: home, ...parseEnv(image.env ?? []) },
      cwd: this.#cwd,
    };
  }

  async #env(init: SyscallProcess, entry: ContainerEntry): Promise<Record<string, string>> {
    const { helperShell, plan, env } = this.#context;
    const { launch, image } = this.#request;
    const scripted = image.native ? await scriptedEnv(helperShell, init, entry) : {};
    return withGpuLibraries(init, { ...entry.env, ...scripted, ...siteEnv(plan), ...env, ...launch.container.env });
  }
}
