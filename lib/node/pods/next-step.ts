import { hasEnded } from '../../pod-spec/pods.js';
import type { Pod } from '../../provider/index.js';
import { conditionOf } from './conditions.js';
import { anyHasRun, LOST, type PodState } from './pod-state.js';
import { isOver } from './status.js';

/** How long past the grace period a provider has to report that a stopped pod ended, before it is deleted by force. */
const STOP_MARGIN_MS = 30_000;
/** The same, counted from the stop, for a pod that has run nothing. */
const UNSTARTED_STOP_MS = 5000;
const DEFAULT_GRACE_SECONDS = 30;

/**
 * - `start`: resolve the pod and hand it over.
 * - `tend`: keep its tokens and files fresh.
 * - `stop`, `release`: the provider's `stopPod` and `deletePod`.
 * - `remove`: delete the API object.
 * - `rest`: nothing, until something changes.
 * - `forget`: the pod is gone from both sides.
 *
 * `until` is when the step must be chosen anew.
 */
export type Step =
  | { kind: 'start' | 'tend' | 'rest'; until: number }
  | { kind: 'stop'; graceSeconds: number }
  | { kind: 'release' | 'remove' | 'forget' };

const REST: Step = { kind: 'rest', until: Infinity };

/** False if someone other than a node wrote the terminal phase, or the pod was taken for lost: its work may then go on. */
const endWasReported = (pod: Pod): boolean =>
  pod.status?.reason !== LOST.reason &&
  ['PodCompleted', 'PodFailed'].includes(conditionOf(pod, 'ContainersReady')?.reason ?? '');

/** Stop gracefully if the provider can, and by force if it cannot or takes too long. */
function endingStep(state: PodState, now: number): Step {
  const { pod, stop } = state;
  if (!state.handedOver && now < state.inDoubtUntil) return { kind: 'rest', until: state.inDoubtUntil };
  if (!state.handedOver || state.cannotStop) return { kind: 'release' };
  const graceSeconds =
    pod.metadata.deletionGracePeriodSeconds ?? pod.spec.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS;
  if (!stop || graceSeconds < stop.graceSeconds) return { kind: 'stop', graceSeconds };
  const hasStarted = anyHasRun(pod) || state.report?.containers.some((container) => !('waiting' in container.state));
  const until = stop.at + (hasStarted || !state.report ? stop.graceSeconds * 1000 + STOP_MARGIN_MS : UNSTARTED_STOP_MS);
  return now < until ? { kind: 'tend', until } : { kind: 'release' };
}

/** What to do next for a pod, from its present state alone. */
export function nextStep(state: PodState, now: number): Step {
  const { pod, released } = state;
  if (state.gone) return { kind: released ? 'forget' : 'release' };
  const facts = state.facts(now);
  if (hasEnded(pod)) {
    if (pod.metadata.deletionTimestamp) return state.removed ? REST : { kind: released ? 'remove' : 'release' };
    const stillRuns =
      !endWasReported(pod) && state.report && !isOver({ ...facts, released, pod: { ...pod, status: undefined } });
    return stillRuns && !released ? endingStep(state, now) : REST;
  }
  // Its terminal phase is on its way to the API server.
  if (facts.rejection || isOver(facts)) return REST;
  if (pod.metadata.deletionTimestamp || facts.failure) return endingStep(state, now);
  return { kind: state.handedOver ? 'tend' : 'start', until: state.deadline };
}
