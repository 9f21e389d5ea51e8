import { pause } from '#lib/common/time.js';
import { randomStream } from './random.js';

/** False if the process is between two lives. The sandbox starts it again. */
function kill(pid) {
  try {
    return process.kill(pid, 'SIGKILL');
  } catch {
    return false;
  }
}

async function outage(stop, ms, start) {
  await stop();
  await pause(ms);
  await start();
  return true;
}

/** Each kind strikes on a schedule of its own, so they overlap. `strike` says whether it hit. */
const FAULTS = {
  'node killed': { everySeconds: 20, strike: (sandbox) => kill(sandbox.nodePid) },
  'executor killed': { everySeconds: 20, strike: (sandbox) => kill(sandbox.executorPid) },
  'API server killed': {
    everySeconds: 75,
    strike: ({ cluster }, random) => outage(cluster.stopApiServer, random.between(0, 3000), cluster.startApiServer),
  },
  'slurmctld stopped': {
    everySeconds: 60,
    strike: ({ slurm }, random) => outage(slurm.stopController, random.between(1000, 15_000), slurm.startController),
  },
  'Node deleted': {
    everySeconds: 60,
    strike: ({ cluster, node }) =>
      cluster.client.delete(`/api/v1/nodes/${node}`).then(
        () => true,
        () => false,
      ),
  },
};

/** Strikes until the signal aborts and every outage is over, and gives the hits of each kind. */
export async function injectFaults(sandbox, { seed, pace, note }, signal) {
  return Object.fromEntries(
    await Promise.all(
      Object.entries(FAULTS).map(async ([name, { everySeconds, strike }]) => {
        const random = randomStream(seed, name);
        let hits = 0;
        for (;;) {
          await pause((random.between(0.1, 1.9) * everySeconds * 1000) / pace, signal);
          if (signal.aborted) return [name, hits];
          note(name);
          if (await strike(sandbox, random)) hits += 1;
        }
      }),
    ),
  );
}
