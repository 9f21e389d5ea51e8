import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pause } from '#lib/common/time.js';
import { isListening } from '#lib/testing/host/claims.js';
import { until } from '../support/index.js';
import { resumeDrainedNodes } from './drains.js';
import { randomStream } from './random.js';

const RESTART_LIMIT_MS = 600_000;
const PROGRESS_POLL_MS = 100;
/** Keeps a fault from always falling just after a pod has gone. */
const JITTER_MS = 3000;
/** Pod garbage collection looks every 20 s, and again 40 s after it has missed a Node. */
const POD_COLLECTION_MS = 65_000;

const succeeds = (call) =>
  call.then(
    () => true,
    () => false,
  );

/** Kills a process once it listens, and waits for its successor, so that a slow machine still gets work done. */
async function restart(role, { sandbox, stateDir }) {
  const config = JSON.parse(await readFile(join(stateDir, `${role}.json`), 'utf8'));
  const port = role === 'node' ? config.node.server.healthPort : config.executor.port;
  const pidOf = () => sandbox[`${role}Pid`];
  const whenUp = (test) => until(`the ${role}`, async () => test() && isListening(port), RESTART_LIMIT_MS);
  await whenUp(() => true);
  const pid = pidOf();
  try {
    process.kill(pid, 'SIGKILL');
  } catch {
    // Another fault was quicker.
  }
  await whenUp(() => pidOf() !== pid);
  return true;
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

/** Kubernetes itself deletes the pods of a Node that it misses twice within a minute, so absences lie further apart. */
async function deleteNode({ sandbox: { cluster, node } }, _, signal) {
  const path = `/api/v1/nodes/${node}`;
  const isDeleted = await succeeds(cluster.client.delete(path));
  await until('the Node', () => succeeds(cluster.client.get(path)), RESTART_LIMIT_MS);
  await pause(POD_COLLECTION_MS, signal);
  return isDeleted;
}

/** Cancels a pool's allocation, or kills all its processes without a warning. */
async function killAllocation({ sandbox: { slurm }, killed }, random) {
  const query = ['--noheader', '--states=running', '--name=podferry-pool-warm', '--format=%i'];
  const ids = (await slurm.run('squeue', query).catch(() => '')).split('\n').filter(Boolean);
  const [id, how] = [random.pick(ids), random.pick([[], ['--signal=KILL', '--full']])];
  if (id === undefined) return false;
  // First, since a call that fails may still have got through.
  killed.add(id);
  return succeeds(slurm.run('scancel', [...how, id]));
}

async function wrongDirectory(targets, random) {
  const putRight = await targets.site.mistypeDirectory(targets.stateDir);
  await restart('executor', targets);
  await pause(random.between(5000, 15_000));
  await putRight();
  return restart('executor', targets);
}

/** Each kind strikes on a schedule of its own, so they overlap. `strike` says whether it hit. */
const FAULTS = {
  'node killed': { everyPods: 60, strike: (targets) => restart('node', targets) },
  'executor killed': { everyPods: 60, strike: (targets) => restart('executor', targets) },
  'API server killed': {
    everyPods: 250,
    strike: ({ sandbox: { cluster } }, random) =>
      outage(cluster.stopApiServer, random.between(0, 3000), cluster.startApiServer),
  },
  'slurmctld stopped': {
    everyPods: 200,
    strike: ({ sandbox: { slurm } }, random) =>
      outage(slurm.stopController, random.between(1000, 15_000), slurm.startController),
  },
  'Node deleted': { everyPods: 150, strike: deleteNode },
  'squeue empty or cut': {
    everyPods: 100,
    strike: ({ site }, random) =>
      lasting(random.between(1000, 15_000), site.bendSqueue(random.pick(['empty', 'empty', 'lines', 'bytes']))),
  },
  'folder away': {
    everyPods: 200,
    strike: ({ site }, random) => lasting(random.between(1000, 20_000), site.takeFolderAway()),
  },
  'disk full': {
    everyPods: 200,
    strike: ({ site }, random) => site.hasOwnDisk && lasting(random.between(1000, 20_000), site.fillDisk()),
  },
  'wrong directory': { everyPods: 250, strike: wrongDirectory },
  'allocation killed': { everyPods: 60, strike: killAllocation },
  'twin node': {
    everyPods: 200,
    strike: ({ sandbox, site, stateDir }, random) =>
      lasting(random.between(10_000, 30_000), site.startTwin(stateDir, sandbox.logDir, random.chance(0.5))),
  },
};

/**
 * Strikes until the signal aborts and every outage is over, and gives the hits of each kind. The schedule counts
 * finished pods, not time, so that a slow machine gets as many faults as a fast one, and is not starved by them.
 */
export async function injectFaults(targets, { seed, pace, note, workload }, signal) {
  const keepStriking = async ([name, { everyPods, strike }]) => {
    const random = randomStream(seed, name);
    let hits = 0;
    for (;;) {
      const due = workload.finished.length + (random.between(0.1, 1.9) * everyPods) / pace;
      while (workload.finished.length < due && !signal.aborted) await pause(PROGRESS_POLL_MS, signal);
      await pause(random.between(0, JITTER_MS), signal);
      if (signal.aborted) return [name, hits];
      note(name);
      if (await strike(targets, random, signal)) hits += 1;
      note(`${name}: over`);
    }
  };
  const [drains, ...hits] = await Promise.all([
    resumeDrainedNodes(targets.sandbox.slurm, note, signal),
    ...Object.entries(FAULTS).map(keepStriking),
  ]);
  return { ...Object.fromEntries(hits), 'Slurm drained a node': drains };
}
