import { ended, main, summary } from '../support/pods.js';

/** The token's length and the job's id in each run, by pod UID. */
export function parseLedger(text) {
  const runs = new Map();
  for (const line of text.split('\n').filter(Boolean)) {
    const [uid, length, job] = line.split(/\s+/);
    runs.set(uid, [...(runs.get(uid) ?? []), { token: Number(length), job }]);
  }
  return runs;
}

/** A pod that the node failed has a reason of its own; one whose container merely exited with an error has none. */
const failedUnasked = ({ plan, outcome, vanished }) =>
  vanished || (outcome && ended(outcome) && Boolean(plan.deletion || outcome.status.reason));
const endedByItself = (record) => record.outcome && ended(record.outcome) && !failedUnasked(record);

function hasWrongExit({ plan: { exitCode }, outcome }) {
  return (
    main(outcome)?.state.terminated?.exitCode !== exitCode ||
    outcome.status.phase !== (exitCode === 0 ? 'Succeeded' : 'Failed')
  );
}

const shown = (pod) => (pod ? JSON.stringify({ ...summary(pod), message: pod.status.message }) : 'gone');
const describe = ({ name, uid, plan, stuck, outcome }) => `${name} ${uid} (${plan.fate}): ${stuck ?? shown(outcome)}`;

/** It began to run and was not yet deleted, but its work was cut short, or it was failed while that went on. */
function wasEnded(record, runs, finished) {
  const isCutShort = !record.plan.deletion && !record.stuck && !finished.has(record.uid);
  return runs.length > 0 && (isCutShort || failedUnasked(record));
}

/** It was in an allocation that the run killed, and says so as a Job's `podFailurePolicy` needs it. */
export function fellWithAllocation({ uid, outcome, shownJob }, { runs, killed }) {
  const isDisruption = ({ type, status }) => type === 'DisruptionTarget' && status === 'True';
  const saysSo = outcome?.status.phase === 'Failed' && outcome.status.conditions?.some(isDisruption);
  return saysSo && killed.has(runs.get(uid)?.[0].job ?? shownJob);
}

/** What went wrong, as descriptions for each counter. Of what podferry says of itself, only pods are an input. */
export function count({ records, runs, finished, jobs, processes, killed }) {
  const among = (some) => (test) => some.filter((record) => test(record, runs.get(record.uid) ?? [])).map(describe);
  const pods = among(records);
  const sparedPods = among(records.filter((record) => !fellWithAllocation(record, { runs, killed })));
  return {
    'empty tokens': pods((_, own) => own.some(({ token }) => !(token > 0))),
    'duplicate runs': pods((_, own) => own.length > 1),
    'orphaned jobs': jobs,
    'left-over processes': processes,
    'stuck pods': pods(({ stuck }) => stuck),
    'wrong exit codes': sparedPods((record) => endedByItself(record) && hasWrongExit(record)),
    'failed or vanished unasked': sparedPods(failedUnasked),
    'healthy pods that were ended': sparedPods((record, own) => wasEnded(record, own, finished)),
    'ended without running': sparedPods((record, own) => endedByItself(record) && own.length === 0),
  };
}
