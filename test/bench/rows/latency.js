import { setTimeout as sleep } from 'node:timers/promises';
import { settle } from '../requests.js';
import { alternate, percentile, timed } from '../rounds.js';
import { contestants, onStage } from '../stage.js';

async function measure(subject, { samples, gapMs }) {
  await settle(subject.api);
  const times = [];
  while (times.length < samples) {
    await sleep(gapMs);
    times.push((await timed(() => subject.start(1))).ms);
  }
  return { p50: percentile(times, 0.5), p99: percentile(times, 0.99) };
}

/** One pod at a time, from its create to Running. */
export const latency = (flags) => onStage(flags.kubeconfig, async (stage) => {
  const size = flags.samples;
  const all = await contestants(stage, flags);
  for (const subject of Object.values(all)) await subject.start(size);
  const of = await alternate(all, flags.rounds, (subject) => measure(subject, flags));
  return [
    { id: 'p50', size, values: of('node', 'p50'), baselines: of('floor', 'p50') },
    { id: 'p99', size, values: of('node', 'p99'), baselines: of('floor', 'p99') },
    { id: 'linkP50', size, values: of('link', 'p50'), baselines: of('node', 'p50') },
    { id: 'linkP99', size, values: of('link', 'p99'), baselines: of('node', 'p99') },
  ];
});
