import { existsSync, mkdtempSync, readFileSync, readdirSync, rmSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { pause } from '../../common/time.js';
import type { ApptainerHost } from '../apptainer/host.js';
import { enter } from '../apptainer/enter.js';
import { checkNonRoot } from '../apptainer/identity.js';
import type { Launch, Process, RunningContainer } from '../process/launcher.js';
import { signalIfAlive } from '../process/process-tree.js';
import { outcomeOf } from '../process/output.js';
import { startProcess } from '../process/spawn.js';
import { writeAtomically } from '../../pod-dir/files.js';
import { FILES } from '../../pod-dir/format.js';
import { EXCHANGE, type RankEntry, type RankOrders, type RankSignal } from './exchange.js';

const START_POLL_MS = 50;
/** How long ranks have to kill their containers and clean up, before their launcher is ended. */
const KILL_MS = 5000;

/** The ranks that have started so far. */
function entriesIn(folder: string): RankEntry[] {
  const names = readdirSync(folder).filter((name) => name.startsWith(EXCHANGE.entry) && name.endsWith('.json'));
  return names.map((name) => JSON.parse(readFileSync(join(folder, name), 'utf8')) as RankEntry);
}

function asContainer(launcher: Process, folder: string, { helperShell }: ApptainerHost): RunningContainer {
  const local = (): RankEntry[] =>
    entriesIn(folder)
      .filter(({ host }) => host === hostname())
      .sort((a, b) => a.rank - b.rank);
  // A launcher such as srun answers SIGTERM by killing its tasks, so a graceful signal goes round it.
  const tell = (signal: RankSignal): void =>
    void writeAtomically(join(folder, EXCHANGE.signal), JSON.stringify(signal)).catch(() => undefined);
  return {
    ...launcher,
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
      const [entry] = local();
      if (!entry) throw new Error("no rank is running on the job's first node");
      return enter(helperShell, entry, command, wiring);
    },
    roots: () => local().map(({ pid }) => pid),
    release() {
      const path = join(folder, EXCHANGE.message);
      const message = existsSync(path) ? (JSON.parse(readFileSync(path, 'utf8')) as string) : '';
      rmSync(folder, { recursive: true, force: true });
      return message;
    },
  };
}

/** Runs a container once per rank through the batch system's launcher. It counts as started when its first rank has. */
export async function startRanks(
  { directory, command, host, launch }: { directory: string; command: string[]; host: ApptainerHost; launch: Launch },
  signal: AbortSignal,
): Promise<RunningContainer> {
  const {
    plan,
    settings,
    sandbox: { pod, podIP },
    helperShell,
  } = host;
  checkNonRoot(pod, launch.spec, settings.images[launch.spec.name]?.user);
  const folder = mkdtempSync(join(directory, FILES.secret, 'ranks-'));
  await writeAtomically(
    join(folder, EXCHANGE.orders),
    JSON.stringify({ plan, settings, pod, podIP, launch } satisfies RankOrders),
  );
  const argv = [...command, ...process.argv.slice(0, 2), '--rank', folder];
  const launcher = await startProcess(helperShell, { argv, env: process.env }, launch.spec.stdin === true);
  const container = asContainer(launcher, folder, host);
  let hasExited = false;
  void launcher.exited.then(() => (hasExited = true));
  while (!hasExited && !signal.aborted && entriesIn(folder).length === 0) await pause(START_POLL_MS);
  if (!hasExited || entriesIn(folder).length > 0) return container;
  const { code, output } = await outcomeOf(launcher);
  container.release();
  throw new Error(`no rank started (${command[0]} exited with ${code}): ${output}`);
}
