import { mkdirSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import type { ApptainerPlan } from '../../pod-dir/plan.js';
import { MS, PR } from '../kernel/abi.js';
import { changeMount } from '../kernel/mount-table.js';
import { skipCalls } from '../kernel/seccomp.js';
import { SyscallProcess } from '../kernel/syscall-process.js';
import type { HelperShell } from '../process/helper-shell.js';
import type { Process } from '../process/launcher.js';
import { copyOutput } from '../process/output.js';
import { signalIfAlive } from '../process/process-tree.js';
import { RUN_FOLDER, apptainerCommand } from './command.js';
import { type CheckedMount, stageMounts } from './mounts.js';
import { stageFolderImage } from './underlay.js';

/** Apptainer runs this in place of the image's env scripts, with a shell of its own, once all its mounts are made. */
const WAIT_SCRIPT = 'echo "<podferry: mounted by $$>"; read -r _; exit 1\n';
const MOUNTED = /<podferry: mounted by (\d+)>/;
const DISK_FULL = /no space left on device|disk quota exceeded/i;
const KEPT_CHARACTERS = 4096;
const { SIGHUP, SIGINT, SIGTERM } = constants.signals;

/** What Apptainer is to mount. */
export interface MountRequest {
  settings: ApptainerPlan;
  userNamespace: string;
  folder: string;
  image: string;
  mounts: CheckedMount[];
  /** Whether Apptainer is to make the root writable. */
  writable: boolean;
}

/** Gives the process that waits in the mounts, or throws with Apptainer's words. */
function untilMounted(apptainer: Process): Promise<number> {
  return new Promise((resolve, reject) => {
    let output = '';
    const ended = copyOutput(apptainer, (_stream, chunk) => {
      output = (output + chunk.toString()).slice(-KEPT_CHARACTERS);
      const pid = MOUNTED.exec(output)?.[1];
      if (pid !== undefined) resolve(Number(pid));
    });
    void ended.then((code) => {
      const error = new Error(`Apptainer could not start the container (exit code ${code}): ${output.trim()}`);
      reject(DISK_FULL.test(output) ? Object.assign(error, { code: 'ENOSPC' }) : error);
    });
  });
}

/** An image as Apptainer mounts it, with /dev, /sys, GPU libraries and the site's options, and the staged volumes. */
export class MountedImage {
  readonly #helperShell: HelperShell;
  readonly #helper: SyscallProcess;
  /** The process group of Apptainer and its FUSE helpers, while any of them lives. */
  #group: number | undefined;

  constructor(helperShell: HelperShell, helper: SyscallProcess) {
    this.#helperShell = helperShell;
    this.#helper = helper;
  }

  static async create(helperShell: HelperShell): Promise<MountedImage> {
    return new MountedImage(helperShell, await SyscallProcess.start(helperShell, 'podferry-image', { stdin: true }));
  }

  /** Runs Apptainer until `enter` has taken a copy of its mount namespace. Only its FUSE helpers stay after that. */
  async mount(request: MountRequest, enter: (namespace: string) => Promise<void>): Promise<void> {
    const { folder, settings, image, writable } = request;
    const { argv, env } = apptainerCommand(folder, settings, image, writable);
    await this.#stage(request);
    await this.#gatherFuseHelpers();
    // A cancelled job's SIGTERM goes to all its processes, and the container needs its root while it shuts down. So
    // the helpers inherit that signal as ignored, and cannot change it.
    await skipCalls(this.#helper, ['rt_sigaction'], [SIGHUP, SIGINT, SIGTERM]);
    await this.#helper.execute(argv[0] ?? '', argv, env);
    const waiting = await untilMounted(this.#helper.process);
    await enter(`/proc/${waiting}/ns/mnt`);
    // Left to end by itself, it would unmount the image.
    for (const pid of [this.#helper.pid, waiting]) signalIfAlive(pid, 'SIGKILL');
  }

  /** Ends whatever still serves the image. */
  close(): void {
    this.#helper.close();
    if (this.#group !== undefined) signalIfAlive(-this.#group, 'SIGKILL');
  }

  async #stage({ folder, userNamespace, image, mounts }: MountRequest): Promise<void> {
    const { scripts, empty, tmp } = RUN_FOLDER;
    for (const name of [scripts, empty, tmp]) mkdirSync(join(folder, name), { recursive: true });
    writeFileSync(join(folder, scripts, '00-podferry.sh'), WAIT_SCRIPT);
    await this.#helper.enter(userNamespace);
    await this.#helper.unshare('mnt');
    await changeMount(this.#helper, '/', MS.SLAVE | MS.REC);
    await stageMounts(this.#helper, join(folder, RUN_FOLDER.stage), mounts);
    await stageFolderImage(this.#helper, folder, image);
    await this.#helper.call('chdir', folder);
  }

  /**
   * The helpers stay below the runner when Apptainer goes, and in one process group. To end them by any other
   * means, the runner would have to read every process of the host.
   */
  async #gatherFuseHelpers(): Promise<void> {
    const helper = this.#helper;
    await helper.call('prctl', PR.SET_CHILD_SUBREAPER, 1, 0, 0, 0);
    await helper.fork();
    await Promise.all([helper.call('setpgid', 0, 0), skipCalls(helper, ['setpgid', 'setsid'])]);
    this.#group = helper.pid;
    this.#helperShell.guard(helper.pid, helper.process.exited);
    void helper.process.exited.then(() => {
      this.#group = undefined;
    });
  }
}
