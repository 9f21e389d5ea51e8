import { setTimeout as sleep } from 'node:timers/promises';
import { settle } from '../requests.js';
import { against, alternate, percentile, timed } from '../rounds.js';
import { contestants, onStage, tokenlessContestants } from '../stage.js';

async function measure(subject, { samples, gapMs }) {
  await settle(subject.api);
  const times = [];
  while (times.length < samples) {
    await sleep(gapMs);
    times.push((await timed(() => subject.start(1))).ms);
  }
  return { p50: percentile(times, 0.5), p99: percentile(times, 0.99) };
}

const compare = (flags, gather) =>
  onStage(flags.kubeconfig, async (stage) => {
    const all = await gather(stage, flags);
    for (const subject of Object.values(all)) await subject.start(flags.samples);
    return alternate(all, flags.rounds, (subject) => measure(subject, flags));
  });

/** One pod at a time, from its create to Running. */
export async function latency(flags) {
  const size = flags.samples;
  const of = await compare(flags, contestants);
  return [
    { id: 'p50', size, ...against(of, 'bareLoop', 'p50') },
    { id: 'p99', size, ...against(of, 'bareLoop', 'p99') },
    { id: 'linkP50', size, values: of('link', 'p50'), baselines: of('node', 'p50') },
    { id: 'linkP99', size, values: of('link', 'p99'), baselines: of('node', 'p99') },
  ];
}

export async function tokenlessLatency(flags) {
  const of = await compare(flags, tokenlessContestants);
  return [{ id: 'tokenlessP50', size: flags.samples, ...against(of, 'bareLoop', 'p50') }];
}
