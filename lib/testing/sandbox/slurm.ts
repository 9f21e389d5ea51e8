import { randomBytes } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { existsSync } from 'node:fs';
import { mkdir, readdir, symlink } from 'node:fs/promises';
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { pause, withDeadline } from '../../common/time.js';
import type { Account } from '../host/account.js';
import { isListening } from '../host/claims.js';
import type { Daemon } from '../host/daemon.js';
import { run } from '../host/run.js';
import { Workspace } from '../host/workspace.js';
import { unpackedRoot } from '../tools/debian.js';
import { findTools } from '../tools/index.js';
import { NODE_NAMES, slurmConf } from './slurm-conf.js';

const CANCEL_LIMIT_MS = 3000;

export interface TestSlurmOptions {
  /** Laid over the keys of slurm.conf. */
  settings?: Record<string, string | number>;
  /** An ordinary account that is to submit jobs too. */
  account?: Account;
  logDir?: string;
  signal?: AbortSignal;
}

/** A private Slurm on loopback. */
export interface TestSlurm {
  /** The value for `SLURM_CONF`. */
  conf: string;
  /** The folder of its commands. */
  bin: string;
  /** Runs one of its commands and gives the output. */
  run(command: string, args: string[], input?: string): Promise<string>;
  /** By default slurmctld saves its state first. Jobs keep running. */
  stopController(signal?: NodeJS.Signals): Promise<void>;
  /** Resolves once it answers. */
  startController(): Promise<void>;
  /** Cancels all jobs and leaves nothing behind. */
  stop(): Promise<void>;
}

/** A Slurm that was only unpacked would look for its plugins in the system's folder. */
async function pluginSettings(slurmctld: string): Promise<Record<string, string>> {
  const root = unpackedRoot(slurmctld);
  if (root === undefined) return {};
  const plugin = (await readdir(root, { recursive: true })).find((file) => file.endsWith('/auth_munge.so'));
  return plugin === undefined ? {} : { PluginDir: `"${join(root, dirname(plugin))}"` };
}

async function ownAddress(): Promise<string> {
  const { address } = await lookup(hostname(), { family: 4 }).catch((error: unknown) => {
    throw new Error(`Slurm needs this host's name to resolve: add "127.0.0.1 ${hostname()}" to /etc/hosts`, {
      cause: error,
    });
  });
  return address;
}

/** Any device files do for GPUs that are only counted, and these two exist even in a container. */
async function addStandInGpus(workspace: Workspace): Promise<void> {
  await Promise.all(
    ['/dev/null', '/dev/zero'].map((device, index) => symlink(device, join(workspace.dir, `gpu${index}`))),
  );
  await workspace.write('gres.conf', `Name=gpu File=${workspace.dir}/gpu[0-1]\n`);
}

async function startMunge(workspace: Workspace, munged: string, signal: AbortSignal | undefined): Promise<void> {
  await workspace.write('munge.key', randomBytes(128));
  const files = Object.entries({ 'key-file': 'key', socket: 'socket', 'pid-file': 'pid', 'seed-file': 'seed' });
  const args = [
    '--foreground',
    '--force',
    ...files.map(([flag, ending]) => `--${flag}=${workspace.dir}/munge.${ending}`),
  ];
  await workspace.start('munged', munged, args).until(() => existsSync(join(workspace.dir, 'munge.socket')), signal);
}

async function cancelJobs(slurm: TestSlurm, signal: AbortSignal): Promise<void> {
  const env = { ...process.env, SLURM_CONF: slurm.conf };
  const listJobs = (): Promise<string> =>
    run(join(slurm.bin, 'squeue'), ['--noheader', '--format=%i'], { env, signal });
  const ids = (await listJobs()).split('\n').filter(Boolean);
  if (ids.length > 0) await run(join(slurm.bin, 'scancel'), ['--quiet', ...ids], { env, signal });
  while ((await listJobs()) !== '') await pause(100, signal);
}

/** Starts munge, a controller and two nodes, and resolves once both nodes take jobs. */
export async function startSlurm({ settings, account, logDir, signal }: TestSlurmOptions = {}): Promise<TestSlurm> {
  const tools = await findTools(['munged', 'slurmctld', 'slurmd', 'slurmstepd', 'sbatch'], signal);
  return (await Workspace.open('slurm', logDir)).orClose(async (workspace) => {
    const { dir } = workspace;
    const nodePorts = await Promise.all(NODE_NAMES.map(() => workspace.port()));
    const layout = { dir, address: await ownAddress(), controllerPort: await workspace.port(), nodePorts };
    const conf = await workspace.write(
      'slurm.conf',
      slurmConf(layout, { ...(await pluginSettings(tools.slurmctld)), ...settings }),
    );
    await addStandInGpus(workspace);
    await Promise.all(['state', ...NODE_NAMES].map((folder) => mkdir(join(dir, folder))));
    await account?.share(dir);
    await account?.own(conf);
    await startMunge(workspace, tools.munged, signal);

    const env = { SLURM_CONF: conf };
    let controller: Daemon | undefined;
    const slurm: TestSlurm = {
      conf,
      bin: dirname(tools.sbatch),
      run: (command, args, input) =>
        run(join(slurm.bin, command), args, { env: { ...process.env, ...env }, cwd: dir, input }),
      async stopController(how) {
        await controller?.stop(how);
        controller = undefined;
      },
      async startController() {
        controller ??= workspace.start('slurmctld', tools.slurmctld, ['-D'], env);
        await controller.until(
          async () => (await isListening(layout.controllerPort, layout.address)) && slurm.run('sinfo', []),
          signal,
        );
      },
      async stop() {
        // What cannot be cancelled in time, or with the controller down, is killed with the workspace.
        if (controller)
          await withDeadline(CANCEL_LIMIT_MS, undefined, (deadline) => cancelJobs(slurm, deadline)).catch(
            () => undefined,
          );
        await workspace.close();
      },
    };
    await slurm.startController();
    const isIdle = async (name: string): Promise<boolean> => {
      const states = await slurm.run('sinfo', ['--noheader', `--nodes=${name}`, '--format=%T']);
      return states.split('\n').includes('idle');
    };
    const startNode = (name: string): Promise<void> => {
      const plain = [tools.slurmd, '-D', '-N', name, '-d', tools.slurmstepd];
      const [program = '', ...args] = account?.inView(plain) ?? plain;
      return workspace.start(`slurmd-${name}`, program, args, env).until(() => isIdle(name), signal);
    };
    await Promise.all(NODE_NAMES.map(startNode));
    return slurm;
  });
}
