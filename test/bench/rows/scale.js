import { setTimeout as sleep } from 'node:timers/promises';
import { settle } from '../requests.js';
import { alternate, timed } from '../rounds.js';
import { onStage } from '../stage.js';
import { cpuMs, peakResidentMB } from '../usage.js';

const BASELINE_SHARE = 0.1;

/** Gives a function that tells the longest time so far for which the Lease went without renewal, as a watch saw it. */
async function watchLease({ api, node }) {
  let renewedAt;
  let longest = 0;
  const longestGap = () => Math.max(longest, performance.now() - (renewedAt ?? Infinity));
  const onChange = () => {
    longest = longestGap();
    renewedAt = performance.now();
  };
  const query = { fieldSelector: `metadata.name=${node}` };
  await api.follow('/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases', query, {
    onList: onChange,
    onChange,
  });
  return longestGap;
}

async function fill(subject, pods) {
  await settle(subject.api);
  const before = cpuMs(subject.daemon.pid);
  const { ms, result } = await timed(() => subject.start(pods));
  return { names: result, time: ms / pods, cpu: (cpuMs(subject.daemon.pid) - before) / pods };
}

async function idlePercent({ api, daemon }, seconds) {
  await settle(api);
  const before = cpuMs(daemon.pid);
  const { ms } = await timed(() => sleep(seconds * 1000));
  return ((cpuMs(daemon.pid) - before) / ms) * 100;
}

/**
 * Kills the node. It has recovered once a new pod runs; the writes are counted until it has nothing left to ask for.
 */
async function restart(subject) {
  const before = await settle(subject.api);
  const changesBefore = subject.view.changes;
  const { ms } = await timed(async () => {
    await subject.restart();
    await subject.start(1);
  });
  const after = await settle(subject.api);
  // The new pod makes two changes, of which one is a write.
  return {
    recovery: ms / 1000,
    rewritten: Math.max(after.statusWrites - before.statusWrites - 1, subject.view.changes - changesBefore - 2),
  };
}

const round = ({ scalePods, idleSeconds }) =>
  onStage(undefined, async (stage) => {
    const subject = await stage.podferry();
    const few = Math.ceil(scalePods * BASELINE_SHARE);
    const longestGap = await watchLease(subject);
    await subject.delete(await subject.start(Math.ceil(few / 2)));
    const small = await fill(subject, few);
    await subject.delete(small.names);
    const { time, cpu } = await fill(subject, scalePods);
    const idle = await idlePercent(subject, idleSeconds);
    const [leaseGap, firstPeak] = [longestGap() / 1000, peakResidentMB(subject.daemon.pid)];
    const recovery = await restart(subject);
    const resident = Math.max(firstPeak, peakResidentMB(subject.daemon.pid));
    return { time, cpu, smallTime: small.time, smallCpu: small.cpu, idle, leaseGap, resident, ...recovery };
  });

/** One node with very many running pods, against a tenth as many. Each round has a fresh cluster. */
export async function scale(flags) {
  const size = flags.scalePods;
  const of = await alternate({ node: flags }, flags.rounds, round);
  return [
    { id: 'scaleTime', size, values: of('node', 'time'), baselines: of('node', 'smallTime') },
    { id: 'scaleCpu', size, values: of('node', 'cpu'), baselines: of('node', 'smallCpu') },
    ...['resident', 'idle', 'leaseGap', 'recovery', 'rewritten'].map((id) => ({ id, size, values: of('node', id) })),
  ];
}
