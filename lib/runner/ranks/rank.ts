import { existsSync, realpathSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { pause } from '../../common/time.js';
import { ApptainerHost } from '../apptainer/host.js';
import type { EnterableContainer } from '../apptainer/start.js';
import { HelperShell } from '../process/helper-shell.js';
import type { HostMount } from '../process/launcher.js';
import { makeScratch } from '../process/scratch.js';
import { copyOutput } from '../process/output.js';
import { send } from '../../pod-dir/control/frames.js';
import { uniqueSuffix, writeAtomically, writeOnce } from '../../pod-dir/files.js';
import { readFresh } from '../../pod-dir/format.js';
import { EXCHANGE, type RankEntry, type RankOrders, type RankSignal } from './exchange.js';

const SIGNAL_POLL_MS = 500;

/** Ranks on one node talk through its /dev/shm, and to the launcher through PMIx's folder or PMI's descriptor. */
function startRank(
  { plan, settings, pod, podIP, launch }: RankOrders,
  helperShell: HelperShell,
  signal: AbortSignal,
): Promise<EnterableContainer> {
  const { PMIX_SERVER_TMPDIR, PMI_FD } = process.env;
  const folders = ['/dev/shm', PMIX_SERVER_TMPDIR ?? ''].filter((path) => existsSync(path));
  const mounts = folders.map((path): HostMount => ({ source: realpathSync(path), destination: path }));
  const host = new ApptainerHost(
    plan,
    settings,
    { pod, podIP, mounts, passFd: Number(PMI_FD) > 2 ? Number(PMI_FD) : undefined },
    helperShell,
  );
  const own = launch.mounts.filter(({ destination, isOwn }) => !(isOwn && destination === '/dev/shm'));
  return host.start({ ...launch, mounts: own, spec: { ...launch.spec, tty: false } }, signal);
}

async function obey(folder: string, container: EnterableContainer, exited: AbortSignal): Promise<void> {
  for (let obeyed; !exited.aborted; await pause(SIGNAL_POLL_MS, exited)) {
    const signal = await readFresh<RankSignal>(folder, EXCHANGE.signal).catch(() => undefined);
    if (signal !== undefined && signal !== obeyed) container[(obeyed = signal)]();
  }
}

async function follow(folder: string, container: EnterableContainer): Promise<number> {
  const exited = new AbortController();
  const { PMIX_RANK, PMI_RANK, SLURM_PROCID } = process.env;
  const entry: RankEntry = {
    ...container.entry,
    host: hostname(),
    rank: Number(PMIX_RANK ?? PMI_RANK ?? SLURM_PROCID ?? 0),
  };
  process.on('SIGTERM', () => container.terminate());
  if (container.stdin) process.stdin.pipe(container.stdin);
  void obey(folder, container, exited.signal);
  await writeAtomically(join(folder, `${EXCHANGE.entry}${uniqueSuffix()}.json`), JSON.stringify(entry));
  const code = await copyOutput(container, (stream, chunk) => send(process[stream], chunk));
  exited.abort();
  const message = container.release();
  if (message !== '') await writeOnce(join(folder, EXCHANGE.message), JSON.stringify(message));
  return code;
}

/** Runs one rank of a container, on any node of the job, and gives its exit code once its output is written. */
export async function runRank(folder: string): Promise<number> {
  const orders = await readFresh<RankOrders>(folder, EXCHANGE.orders);
  if (!orders)
    throw new Error(
      `${folder} is not on ${hostname()}: the pod's directory must be on a file system that all nodes share`,
    );
  const helperShell = new HelperShell(makeScratch(orders.plan));
  const terminated = new AbortController();
  process.on('SIGTERM', () => terminated.abort());
  try {
    return await follow(folder, await startRank(orders, helperShell, terminated.signal));
  } finally {
    const flushed = [process.stdout, process.stderr].map(
      (stream) => new Promise((resolve) => stream.write('', resolve)),
    );
    await Promise.all([helperShell.close(), ...flushed]);
  }
}
