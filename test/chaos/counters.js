import { ended, main, summary } from '../support/pods.js';

/** The token's length in each run, by pod UID. */
export function parseLedger(text) {
  const runs = new Map();
  for (const line of text.split('\n').filter(Boolean)) {
    const [uid, length] = line.split(/\s+/);
    runs.set(uid, [...(runs.get(uid) ?? []), Number(length)]);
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
function wasEnded(record, tokens, finished) {
  const isCutShort = !record.plan.deletion && !record.stuck && !finished.has(record.uid);
  return tokens.length > 0 && (isCutShort || failedUnasked(record));
}

/** What went wrong, as descriptions for each counter. Of what podferry says of itself, only pod status is an input. */
export function count({ records, runs, finished, jobs }) {
  const pods = (test) => records.filter((record) => test(record, runs.get(record.uid) ?? [])).map(describe);
  return {
    'empty tokens': pods((_, tokens) => tokens.some((length) => !(length > 0))),
    'duplicate runs': pods((_, tokens) => tokens.length > 1),
    'orphaned jobs': jobs,
    'stuck pods': pods(({ stuck }) => stuck),
    'wrong exit codes': pods((record) => endedByItself(record) && hasWrongExit(record)),
    'failed or vanished unasked': pods(failedUnasked),
    'healthy pods that were ended': pods((record, tokens) => wasEnded(record, tokens, finished)),
    'ended without running': pods((record, tokens) => endedByItself(record) && tokens.length === 0),
  };
}
