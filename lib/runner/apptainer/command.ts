import { accessSync, chmodSync, constants, mkdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, isAbsolute, join } from 'node:path';
import type { Container, Pod } from '../../provider/index.js';
import type { HostMount, Launch } from '../process/launcher.js';
import type { Command } from '../process/spawn.js';
import type { ApptainerPlan, Bind, PlannedImage } from '../../pod-dir/plan.js';
import { GATE_SCRIPT } from './exec-fifo.js';
import { type CheckedMount, hostsFile, mountArguments, prepareMounts } from './mounts.js';
import { MESSAGE_FILE } from './set-up.js';
import { TOOLKIT } from './toolkit.js';

/** What is the same for all containers that one process launches. */
export interface ApptainerContext {
  pod: Pod;
  podIP: string;
  /** Left out, containers have the host's name. */
  hostname?: string;
  /** Mounted in every container, unless it mounts a volume there. */
  mounts: HostMount[];
  /** As in `Command`. */
  passFd?: number;
}

const ISOLATION = ['--userns', '--contain', '--pid', '--no-init', '--no-eval', '--cleanenv', '--pwd=/'];
const BASE_MOUNTS = ['--no-mount=tmp,home,cwd,hostfs,bind-paths', '--bind=/dev/full'];

const messagePathOf = ({ spec }: Launch): string => spec.terminationMessagePath ?? '/dev/termination-log';

/** Where a link has to stand in for the termination message's file. */
export const messageLinkOf = (launch: Launch): string | undefined =>
  dirname(messagePathOf(launch)) === '/dev' ? messagePathOf(launch) : undefined;

/** Fills a run's own folder, and gives all that the container mounts. */
export function prepareFolder(
  folder: string,
  plan: ApptainerPlan,
  sandbox: ApptainerContext,
  launch: Launch,
  image: PlannedImage,
): CheckedMount[] {
  const file = (name: string, text: string, destination: string, mode = 0o644): HostMount => {
    writeFileSync(join(folder, name), text);
    chmodSync(join(folder, name), mode);
    return { source: join(folder, name), destination, isOwn: true };
  };
  for (const name of ['toolkit', 'root/upper', 'root/work']) mkdirSync(join(folder, name), { recursive: true });
  return prepareMounts([
    ...sandbox.mounts,
    file('hosts', hostsFile(sandbox.pod, sandbox.podIP), '/etc/hosts'),
    ...(plan.binds ?? []),
    ...launch.mounts,
    file('message', '', messageLinkOf(launch) ? MESSAGE_FILE : messagePathOf(launch), 0o666),
    // Scripts run in the order of their names, and ours is the last to run.
    {
      ...file('gate.sh', GATE_SCRIPT, `/.singularity.d/env/${image.native ? 'zz' : '00'}-podferry.sh`),
      readOnly: true,
    },
    { source: join(folder, 'toolkit'), destination: TOOLKIT, readOnly: true, isOwn: true },
  ]);
}

/** The job's env, less what would have Apptainer mount or set more than the pod asked for. */
function hostEnv(program: string, folder: string): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(
    ([name]) => !/^(APPTAINER|SINGULARITY)(ENV_|_BIND|_MOUNT)/.test(name),
  );
  const PATH = [...(isAbsolute(program) ? [dirname(program)] : []), process.env.PATH].join(':');
  return { ...Object.fromEntries(kept), PATH, APPTAINER_TMPDIR: folder };
}

/** Without privilege a SIF is mounted through FUSE. Where that is closed to users, it has to be unpacked. */
function mustUnpack(image: string): boolean {
  try {
    accessSync('/dev/fuse', constants.R_OK | constants.W_OK);
    return false;
  } catch {
    return statSync(image).isFile();
  }
}

/** The command that sets a container up as far as the gate. */
export function apptainerCommand(
  folder: string,
  plan: ApptainerPlan,
  sandbox: ApptainerContext,
  spec: Container,
  image: string,
  mounts: Bind[],
): Command {
  const { program = 'apptainer', options = [] } = plan;
  const argv = [
    // For anyone but root, Apptainer would put the account into the image's /etc/passwd and /etc/group.
    ...(process.getuid?.() === 0 ? [] : ['unshare', '-r', '--']),
    program,
    '--silent',
    'exec',
    ...ISOLATION,
    ...BASE_MOUNTS,
    ...(sandbox.hostname === undefined ? ['--uts'] : ['--hostname', sandbox.hostname]),
    ...(spec.securityContext?.readOnlyRootFilesystem ? [] : ['--overlay', join(folder, 'root')]),
    ...(mustUnpack(image) ? ['--unsquash'] : []),
    ...mounts.flatMap(mountArguments),
    ...options,
    // The gate replaces this command, which can only fail if the gate was never reached.
    image,
    `${TOOLKIT}/not-set-up`,
  ];
  return { argv, env: hostEnv(program, folder), cwd: folder, passFd: sandbox.passFd };
}
