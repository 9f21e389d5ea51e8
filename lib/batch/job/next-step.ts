// What to do about a pod, as pure functions of its state.
import { HEARTBEAT_MS } from '../../pod-dir/heartbeat.js';
import type { BatchJob } from '../batch-system.js';
import { type BatchPodState, jobIdOf } from './state.js';

export type JobStep =
  /** Nothing is left to learn. */
  | { do: 'rest' }
  | { do: 'submit' }
  /** Take in listings and statuses as they come. */
  | { do: 'follow' }
  | { do: 'find' | 'recall'; id: string }
  /** The job is over, but its runner has not said so: look for signs of life, and for a last status. */
  | { do: 'check-runner' }
  /** The job is over, and no runner is known: make sure that none starts, or submit another job. */
  | { do: 'withdraw' }
  | { do: 'conclude' };

/** How soon a pod needs the batch system's next listing. */
export type Urgency = 'never' | 'routine' | 'soon';

/** The stage of a pod, for operators. */
export type PodStage = 'preparing' | 'queued' | 'running' | 'unknown' | 'ended';

/** How long a runner must be silent. After a clean exit there is a last status, which a network disk may show late. */
export const SILENCE_MS = { failed: 1.5 * HEARTBEAT_MS, forgotten: 4 * HEARTBEAT_MS, cleanExit: 60_000 };
/** One listing that lacks a job is not worth a question for each pod. */
const LISTINGS_BEFORE_ASKING = 2;

const isJobOver = ({ job }: BatchPodState): boolean => job.is === 'ended' || job.is === 'forgotten';

/** Whether a process of the pod may run, now or later. */
export const mayRun = (state: BatchPodState): boolean =>
  state.job.is !== 'none' && !isJobOver(state) && state.runner.is !== 'done';

function isRunnerSilent({ job, runner }: BatchPodState): boolean {
  if (runner.is !== 'started' || !runner.silence) return false;
  const silentMs = runner.silence.to - runner.silence.from;
  if (job.is !== 'ended') return silentMs >= SILENCE_MS.forgotten;
  return silentMs >= (job.job.cause ? SILENCE_MS.failed : SILENCE_MS.cleanExit);
}

/** A pod ends only once the batch system and the runner agree that nothing of it runs. */
export function nextStep(state: BatchPodState): JobStep {
  const { job, runner, ending } = state;
  if (ending && !mayRun(state)) return { do: 'rest' };
  if (job.is === 'missing' && job.id !== undefined) {
    const isDue = job.listings >= LISTINGS_BEFORE_ASKING || runner.is === 'done';
    if (isDue) return { do: 'find', id: job.id };
  }
  if (ending) return { do: 'follow' };
  if (job.is === 'none' || job.is === 'submitting' || job.is === 'unconfirmed') return { do: 'submit' };
  if (!isJobOver(state)) return { do: 'follow' };
  if (job.is === 'forgotten' && job.id !== undefined && !job.isRecalled) return { do: 'recall', id: job.id };
  if (runner.is === 'absent') return { do: 'withdraw' };
  return { do: runner.is === 'done' || isRunnerSilent(state) ? 'conclude' : 'check-runner' };
}

export function urgencyOf(state: BatchPodState): Urgency {
  const { job, runner, ending, isStopping } = state;
  if (job.is === 'none' || nextStep(state).do === 'rest') return 'never';
  if (ending) return isStopping ? 'soon' : 'routine';
  if (job.is === 'missing') return 'soon';
  if (isJobOver(state)) return 'routine';
  const awaitsFirstWord = runner.is === 'absent' && (job.is === 'submitted' || isStopping);
  return awaitsFirstWord || runner.is === 'done' ? 'soon' : 'routine';
}

/** Which of the jobs that a listing has for a pod must be cancelled. `state` has taken that listing in. */
export function unwantedJobs(state: BatchPodState, jobs: BatchJob[], begunAt: number): BatchJob[] {
  const queued = jobs.filter((job) => job.state === 'queued');
  // The job of a runner that has said its last word ends by itself.
  if (state.ending) return state.runner.is === 'done' ? queued : jobs.filter((job) => job.state !== 'ended');
  const { runner } = state;
  const own = jobs.find((job) => job.id === jobIdOf(state));
  // A cancellation takes time, in which a queued duplicate could start and win the claim. So it goes only once a
  // runner had the claim before the listing, and the same answer shows the job that is kept.
  const isDecided = runner.is !== 'absent' && runner.at < begunAt && own?.state === 'running';
  return isDecided ? queued : [];
}

export function stageOf(state: BatchPodState): PodStage {
  if (state.ending) return 'ended';
  if (nextStep(state).do === 'submit') return 'preparing';
  if (state.job.is === 'missing' || isJobOver(state)) return 'unknown';
  return state.runner.is === 'absent' ? 'queued' : 'running';
}
