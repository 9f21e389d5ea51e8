import { hostname } from 'node:os';
import { join } from 'node:path';
import { send } from '../../pod-dir/control/frames.js';
import { uniqueSuffix, writeAtomically, writeOnce } from '../../pod-dir/files.js';
import { readFresh } from '../../pod-dir/format.js';
import { fabricDevices, intelGpuDevices, mountsInPlace } from '../apptainer/devices.js';
import { ApptainerHost } from '../apptainer/host.js';
import type { EnterableContainer } from '../apptainer/running.js';
import { HelperShell } from '../process/helper-shell.js';
import { copyOutput } from '../process/output.js';
import { makeMemoryScratch, makeScratch } from '../process/scratch.js';
import { EXCHANGE, type RankEntry, type RankOrders } from './exchange.js';
import { type GroupMember, type NodeGroup, joinNodeGroup } from './node-group.js';

const { env } = process;
const RANK = env.PMIX_RANK ?? env.PMI_RANK ?? env.SLURM_PROCID ?? '0';

/** The variables by which PyTorch and its kin find their place. */
const rendezvousEnv = ({ network, masterPort }: RankOrders): Record<string, string> => ({
  RANK,
  LOCAL_RANK: env.SLURM_LOCALID ?? env.MPI_LOCALRANKID ?? '0',
  WORLD_SIZE: env.SLURM_STEP_NUM_TASKS ?? env.PMI_SIZE ?? '1',
  MASTER_ADDR: network.podIP,
  MASTER_PORT: String(masterPort),
});

/** A rank talks to its launcher through the folder of PMIx or PALS, or through PMI's descriptor. */
function startRank(member: GroupMember, group: NodeGroup, signal: AbortSignal): Promise<EnterableContainer> {
  const { orders, helperShell, memory } = member;
  const { plan, settings, pod, network, launch } = orders;
  const launcherFolders = mountsInPlace([env.PMIX_SERVER_TMPDIR, env.PALS_SPOOL_DIR]);
  const host = new ApptainerHost({
    plan,
    settings,
    pod,
    helperShell,
    namespaces: group.namespaces,
    network,
    hostname: hostname(),
    ownFolders: [helperShell.scratch, memory],
    mounts: [group.sharedMemory, ...fabricDevices(), ...intelGpuDevices(), ...launcherFolders],
    env: rendezvousEnv(orders),
    passFd: Number(env.PMI_FD) > 2 ? Number(env.PMI_FD) : undefined,
    needsAccountIds: env.PMIX_RANK !== undefined,
  });
  // The pod's emptyDirs are on the shared file system, which is no place for shared memory.
  const mounts = launch.mounts.filter(({ destination, isOwn }) => !(isOwn && destination === '/dev/shm'));
  return host.start({ ...launch, mounts, spec: { ...launch.spec, tty: false } }, signal);
}

/** The runner can enter only the ranks on its own host. Of the others it needs to know just that they have begun. */
async function announce(
  { folder, orders }: GroupMember,
  group: NodeGroup,
  container: EnterableContainer,
): Promise<void> {
  if (!group.isLeader && hostname() !== orders.firstHost) return;
  const entry: RankEntry = { ...container.entry, host: hostname(), rank: Number(RANK), warnings: container.warnings };
  await writeAtomically(join(folder, `${EXCHANGE.entry}${uniqueSuffix()}.json`), JSON.stringify(entry));
}

async function runContainer(member: GroupMember, group: NodeGroup, terminated: AbortSignal): Promise<number> {
  await member.helperShell.removeAsRootOf(group.namespaces.shared.user);
  const container = await startRank(member, group, terminated);
  process.on('SIGTERM', () => container.terminate());
  group.onSignal((signal) => container[signal]());
  if (container.stdin) process.stdin.pipe(container.stdin);
  await announce(member, group, container);
  const code = await copyOutput(container, (stream, chunk) => send(process[stream], chunk));
  const message = container.release();
  if (message !== '') await writeOnce(join(member.folder, EXCHANGE.message), JSON.stringify(message));
  return code;
}

const flush = (stream: NodeJS.WriteStream): Promise<unknown> => new Promise((resolve) => stream.write('', resolve));

/** Runs one rank of a container, on any node of the job, and gives its exit code once its output is written. */
export async function runRank(folder: string): Promise<number> {
  const orders = await readFresh<RankOrders>(folder, EXCHANGE.orders);
  if (!orders)
    throw new Error(
      `${folder} is not on ${hostname()}: the pod's directory must be on a file system that all nodes share`,
    );
  const scratch = makeScratch(orders.plan);
  const memory = makeMemoryScratch(scratch);
  const member = { folder, orders, memory, helperShell: new HelperShell(scratch, memory) };
  const terminated = new AbortController();
  process.on('SIGTERM', () => terminated.abort());
  let group: NodeGroup | undefined;
  let code: number | undefined;
  try {
    group = await joinNodeGroup(member);
    code = await runContainer(member, group, terminated.signal);
    return code;
  } finally {
    await group?.leave(code !== 0);
    await Promise.all([member.helperShell.close(), flush(process.stdout), flush(process.stderr)]);
  }
}
