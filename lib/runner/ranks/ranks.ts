import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, readdirSync, rmSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { pause } from '../../common/time.js';
import { writeAtomically } from '../../pod-dir/files.js';
import { FILES } from '../../pod-dir/format.js';
import type { Cause } from '../../provider/index.js';
import { enter } from '../apptainer/enter.js';
import type { ApptainerHost } from '../apptainer/host.js';
import type { HelperShell } from '../process/helper-shell.js';
import type { Launch, Process, RunningContainer } from '../process/launcher.js';
import { outcomeOf } from '../process/output.js';
import { signalIfAlive } from '../process/process-tree.js';
import { startProcess } from '../process/spawn.js';
import { EXCHANGE, type RankEntry, type RankOrders, type RankSignal } from './exchange.js';

const START_POLL_MS = 50;
/** How long ranks have to kill their containers and clean up, before their launcher is ended. */
const KILL_MS = 5000;

/** The ranks that have announced themselves in a folder. Each one's file is read once. */
class StartedRanks {
  readonly #entries = new Map<string, RankEntry>();

  constructor(readonly folder: string) {}

  all(): RankEntry[] {
    const isNew = (name: string): boolean =>
      name.startsWith(EXCHANGE.entry) && name.endsWith('.json') && !this.#entries.has(name);
    try {
      for (const name of readdirSync(this.folder).filter(isNew))
        this.#entries.set(name, JSON.parse(readFileSync(join(this.folder, name), 'utf8')) as RankEntry);
    } catch {
      // The shared file system is away, and what is known still holds.
    }
    return [...this.#entries.values()];
  }

  /** Those on this host, the lowest first. */
  local(): RankEntry[] {
    const here = this.all().filter(({ host }) => host === hostname());
    return here.sort((a, b) => a.rank - b.rank);
  }
}

function takeMessage(folder: string): string {
  let message = '';
  try {
    const isThere = readdirSync(folder).includes(EXCHANGE.message);
    if (isThere) message = JSON.parse(readFileSync(join(folder, EXCHANGE.message), 'utf8')) as string;
    rmSync(folder, { recursive: true, force: true });
  } catch {
    // The exit code counts for more than the message, and the folder goes with the pod's secrets.
  }
  return message;
}

function storageWarnings({ spec }: Launch): Cause[] {
  if (!spec.resources?.limits?.['ephemeral-storage']) return [];
  const message = 'The ephemeral-storage limit counts the log and emptyDir volumes, but not the roots of ranks';
  return [{ reason: 'LimitNotEnforced', message }];
}

function asContainer(
  launcher: Process,
  ranks: StartedRanks,
  launch: Launch,
  helperShell: HelperShell,
): RunningContainer {
  // A launcher such as srun answers SIGTERM by killing its tasks, so a graceful signal goes round it.
  const tell = (signal: RankSignal): void =>
    void writeAtomically(join(ranks.folder, EXCHANGE.signal), JSON.stringify(signal)).catch(() => undefined);
  return {
    ...launcher,
    warnings: [...(ranks.all()[0]?.warnings ?? []), ...storageWarnings(launch)],
    terminate: () => tell('terminate'),
    kill() {
      tell('kill');
      const timers = [
        setTimeout(() => signalIfAlive(launcher.pid, 'SIGTERM'), KILL_MS),
        setTimeout(() => launcher.kill(), 2 * KILL_MS),
      ];
      void launcher.exited.then(() => timers.forEach(clearTimeout));
    },
    async exec(command, wiring) {
      const [entry] = ranks.local();
      if (!entry) throw new Error("no rank is running on the job's first node");
      return enter(helperShell, entry, command, wiring);
    },
    roots: () => ranks.local().map(({ pid }) => pid),
    release: () => takeMessage(ranks.folder),
  };
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  server.close();
  return port;
}

async function ordersFor(host: ApptainerHost, launch: Launch): Promise<RankOrders> {
  const { plan, settings, pod, network, namespaces } = host.context;
  return {
    plan,
    settings,
    pod,
    // Ranks are always on their host's network.
    network: { podIP: network.podIP, hosts: network.hosts },
    // The image's files are counted here, and not again by each rank.
    launch: { ...launch, image: { ...(await host.imageOf(launch)), content: undefined } },
    hasManyUsers: namespaces.shared.hasManyUsers,
    firstHost: hostname(),
    masterPort: await freePort(),
    secret: randomUUID(),
  };
}

/** Runs a container once per rank through the batch system's launcher. It counts as started when its first rank has. */
export async function startRanks(
  { directory, command, host, launch }: { directory: string; command: string[]; host: ApptainerHost; launch: Launch },
  signal: AbortSignal,
): Promise<RunningContainer> {
  const { helperShell } = host.context;
  const orders = await ordersFor(host, launch);
  const folder = mkdtempSync(join(directory, FILES.secret, 'ranks-'));
  await writeAtomically(join(folder, EXCHANGE.orders), JSON.stringify(orders));
  const argv = [...command, ...process.argv.slice(0, 2), '--rank', folder];
  const launcher = await startProcess(helperShell, { argv, env: process.env }, launch.spec.stdin === true);
  const ranks = new StartedRanks(folder);
  const exited = new AbortController();
  void launcher.exited.then(() => exited.abort());
  while (!exited.signal.aborted && !signal.aborted && ranks.all().length === 0) await pause(START_POLL_MS);
  if (!exited.signal.aborted || ranks.all().length > 0) return asContainer(launcher, ranks, launch, helperShell);
  const { code, output } = await outcomeOf(launcher);
  takeMessage(folder);
  throw new Error(`no rank started (${command[0]} exited with ${code}): ${output}`);
}
