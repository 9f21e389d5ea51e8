import { settle } from '../requests.js';
import { against, alternate, timed } from '../rounds.js';
import { contestants, onStage, tokenlessContestants } from '../stage.js';

/** The share of a burst that is run first and not counted, so that no contestant pays for cold code. */
const WARM_UP = 0.1;

async function measure(subject, pods) {
  const before = await settle(subject.api);
  const started = await timed(() => subject.start(pods));
  const between = await settle(subject.api);
  const deleted = await timed(() => subject.delete(started.result));
  const after = await settle(subject.api);
  // One request for each pod is the bench's own.
  const perPod = (from, to) => (to.requests - from.requests) / pods - 1;
  return {
    start: started.ms / 1000,
    delete: deleted.ms / 1000,
    startRequests: perPod(before, between),
    deleteRequests: perPod(between, after),
    events: (after.events - before.events) / pods,
  };
}

const compare = (flags, gather) =>
  onStage(flags.kubeconfig, async (stage) => {
    const all = await gather(stage, flags);
    for (const subject of Object.values(all))
      await subject.delete(await subject.start(Math.ceil(flags.pods * WARM_UP)));
    return alternate(all, flags.rounds, (subject) => measure(subject, flags.pods));
  });

/** Many pods started at once, and then deleted at once. */
export async function burst(flags) {
  const size = flags.pods;
  const of = await compare(flags, contestants);
  return [
    ...['start', 'delete', 'startRequests', 'deleteRequests'].map((id) => ({
      id,
      size,
      ...against(of, 'bareLoop', id),
    })),
    { id: 'events', size, values: of('node', 'events'), besides: of('beside', 'events') },
    { id: 'linkStart', size, values: of('link', 'start'), baselines: of('node', 'start') },
  ];
}

export async function tokenlessBurst(flags) {
  const of = await compare(flags, tokenlessContestants);
  return [{ id: 'tokenlessStart', size: flags.pods, ...against(of, 'bareLoop', 'start') }];
}
