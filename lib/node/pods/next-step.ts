import { hasEnded } from '../../pod-spec/pods.js';
import type { Pod } from '../../provider/index.js';
import { conditionOf } from './conditions.js';
import { LOST, WRITTEN_OFF } from './custody.js';
import { anyHasRun, type PodState } from './pod-state.js';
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
export type PodStep =
  | { kind: 'start' | 'tend' | 'rest'; until: number }
  | { kind: 'stop'; graceSeconds: number }
  | { kind: 'release' | 'remove' | 'forget' };

const REST: PodStep = { kind: 'rest', until: Infinity };

/** Whether a node wrote the terminal phase, and not someone else. */
const nodeWroteEnd = (pod: Pod): boolean =>
  ['PodCompleted', 'PodFailed'].includes(conditionOf(pod, 'ContainersReady')?.reason ?? '');

/** Stop gracefully if the provider can, and by force if it cannot or takes too long. */
function endingStep(state: PodState, now: number): PodStep {
  const { pod, stop, report } = state;
  if (state.isElsewhere) return REST;
  if (!state.handedOver && now < state.awaitsListUntil) return { kind: 'rest', until: state.awaitsListUntil };
  if (!state.handedOver || state.cannotStop) return { kind: 'release' };
  const graceSeconds =
    pod.metadata.deletionGracePeriodSeconds ?? pod.spec.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS;
  if (!stop || graceSeconds < stop.graceSeconds) return { kind: 'stop', graceSeconds };
  const mayRun = !report || anyHasRun(pod) || report.containers.some((container) => !('waiting' in container.state));
  const until = stop.at + (mayRun ? stop.graceSeconds * 1000 + STOP_MARGIN_MS : UNSTARTED_STOP_MS);
  return now < until ? { kind: 'tend', until } : { kind: 'release' };
}

/** What another backend keeps of an ended pod is swept up when a node next reaches that backend. */
function removalStep({ pod, report, released, removed, isElsewhere }: PodState): PodStep {
  if (removed) return REST;
  const wasWrittenOff = pod.status?.reason === WRITTEN_OFF.reason && !report;
  if (released || wasWrittenOff || (isElsewhere && nodeWroteEnd(pod))) return { kind: 'remove' };
  return isElsewhere ? REST : { kind: 'release' };
}

/** Work may go on under a terminal phase that someone else wrote, or that was written for want of an answer. */
function stillRuns(state: PodState, now: number): boolean {
  const { pod, report, released } = state;
  const wasGivenUp = pod.status?.reason === LOST.reason || pod.status?.reason === WRITTEN_OFF.reason;
  if (!report || released || (nodeWroteEnd(pod) && !wasGivenUp)) return false;
  return !isOver({ ...state.facts(now), pod: { ...pod, status: undefined } });
}

/** What to do next for a pod, from its present state alone. */
export function nextStep(state: PodState, now: number): PodStep {
  const { pod, deadline, heldUntil } = state;
  if (state.gone) return { kind: state.released || state.isElsewhere ? 'forget' : 'release' };
  if (hasEnded(pod) && pod.metadata.deletionTimestamp) return removalStep(state);
  if (hasEnded(pod)) return stillRuns(state, now) ? endingStep(state, now) : REST;
  const facts = state.facts(now);
  // Its terminal phase is on its way to the API server.
  if (facts.rejection || isOver(facts)) return REST;
  // A lost pod fails only after its backend has removed whatever is left, so that nothing runs beside its successor.
  if (state.custody.kind === 'lost') return state.isElsewhere ? REST : { kind: 'release' };
  if (pod.metadata.deletionTimestamp || facts.failure) return endingStep(state, now);
  if (state.handedOver) return state.isElsewhere ? REST : { kind: 'tend', until: deadline };
  return now < heldUntil ? { kind: 'rest', until: Math.min(heldUntil, deadline) } : { kind: 'start', until: deadline };
}
