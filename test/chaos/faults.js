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

/** `begun` gives what ends the fault. */
async function lasting(ms, begun) {
  const end = await begun;
  await pause(ms);
  await end();
  return true;
}

async function wrongDirectory({ sandbox, site, stateDir }, random) {
  const putRight = await site.mistypeDirectory(stateDir);
  kill(sandbox.executorPid);
  await pause(random.between(5000, 15_000));
  await putRight();
  // A process that has only just started may still have read the wrong file.
  for (let round = 0; round < 2; round++) {
    kill(sandbox.executorPid);
    await pause(1500);
  }
  return true;
}

/** Each kind strikes on a schedule of its own, so they overlap. `strike` says whether it hit. */
const FAULTS = {
  'node killed': { everySeconds: 20, strike: ({ sandbox }) => kill(sandbox.nodePid) },
  'executor killed': { everySeconds: 20, strike: ({ sandbox }) => kill(sandbox.executorPid) },
  'API server killed': {
    everySeconds: 75,
    strike: ({ sandbox: { cluster } }, random) =>
      outage(cluster.stopApiServer, random.between(0, 3000), cluster.startApiServer),
  },
  'slurmctld stopped': {
    everySeconds: 60,
    strike: ({ sandbox: { slurm } }, random) =>
      outage(slurm.stopController, random.between(1000, 15_000), slurm.startController),
  },
  'Node deleted': {
    everySeconds: 60,
    strike: ({ sandbox: { cluster, node } }) =>
      cluster.client.delete(`/api/v1/nodes/${node}`).then(
        () => true,
        () => false,
      ),
  },
  'squeue empty or cut': {
    everySeconds: 30,
    strike: ({ site }, random) =>
      lasting(random.between(1000, 15_000), site.bendSqueue(random.pick(['empty', 'empty', 'lines', 'bytes']))),
  },
  'folder away': {
    everySeconds: 90,
    strike: ({ site }, random) => lasting(random.between(1000, 20_000), site.takeFolderAway()),
  },
  'disk full': {
    everySeconds: 90,
    strike: ({ site }, random) => site.hasOwnDisk && lasting(random.between(1000, 20_000), site.fillDisk()),
  },
  'wrong directory': { everySeconds: 120, strike: wrongDirectory },
  'twin node': {
    everySeconds: 90,
    strike: ({ sandbox, site, stateDir }, random) =>
      lasting(random.between(10_000, 30_000), site.startTwin(stateDir, sandbox.logDir, random.chance(0.5))),
  },
};

/** Strikes until the signal aborts and every outage is over, and gives the hits of each kind. */
export async function injectFaults(targets, { seed, pace, note }, signal) {
  const keepStriking = async ([name, { everySeconds, strike }]) => {
    const random = randomStream(seed, name);
    let hits = 0;
    for (;;) {
      await pause((random.between(0.1, 1.9) * everySeconds * 1000) / pace, signal);
      if (signal.aborted) return [name, hits];
      note(name);
      if (await strike(targets, random)) hits += 1;
      note(`${name}: over`);
    }
  };
  return Object.fromEntries(await Promise.all(Object.entries(FAULTS).map(keepStriking)));
}
