// What is known of one pod, and how each observation changes that. It is pure: times come with the observations, by
// `performance.now()`.
import type { RunnerStatus } from '../../pod-dir/format.js';
import type { Cause, Failure } from '../../provider/index.js';
import type { BatchJob } from '../batch-system.js';
import { needsVerdict } from './verdict.js';

/** How a pod ended. */
export interface Ending {
  failure?: Failure;
}

/** What the batch system has said of the pod's job. One without an id is known only by its runner or its submission. */
export type JobState =
  | { is: 'none' }
  | { is: 'submitting' }
  /** A submission had no answer, and may have made a job. */
  | { is: 'unconfirmed' }
  | { is: 'submitted'; id?: string; at: number }
  | { is: 'listed'; id: string; job: BatchJob }
  /** Listings lack it, which proves nothing. */
  | { is: 'missing'; id?: string; since: number; listings: number }
  /** The batch system does not know it. `isRecalled` once its history has been asked. */
  | { is: 'forgotten'; id?: string; isRecalled: boolean }
  | { is: 'ended'; id: string; job: BatchJob };

/** A time through which the runner is known to have given no sign of life. */
export interface Silence {
  heartbeat: number | undefined;
  from: number;
  to: number;
}

/** What the runner has said or shown. */
export type RunnerState =
  /** With `blocked`, it waits to write its claim. */
  | { is: 'absent'; blocked?: Cause }
  | { is: 'started'; at: number; status?: RunnerStatus; silence?: Silence }
  | { is: 'done'; at: number; status: RunnerStatus };

export interface BatchPodState {
  job: JobState;
  runner: RunnerState;
  /** Earlier jobs, which ended without starting the runner and were replaced. */
  retired: string[];
  isStopping: boolean;
  /** Once set it never changes. */
  ending?: Ending;
}

/** What a pod's directory holds, which another executor may have written. */
export interface StoredState {
  isSubmissionBegun: boolean;
  id?: string;
  retired: string[];
  isClaimed: boolean;
  status?: RunnerStatus;
  ending?: Ending;
}

export type Observation =
  | { saw: 'submission-begin' | 'submission-unanswered' | 'no-job-made' | 'stop' | 'unreadable' }
  | { saw: 'submitted'; id: string; at: number }
  /** The jobs that a listing has for the pod's directory. */
  | { saw: 'listing'; jobs: BatchJob[]; begunAt: number; canFind: boolean }
  /** The answers to a question by id, and from the history. */
  | { saw: 'found' | 'recalled'; id: string; job: BatchJob | undefined; begunAt: number }
  | { saw: 'status'; status: RunnerStatus; at: number }
  | { saw: 'files'; stored: StoredState; at: number }
  | { saw: 'runner'; heartbeat: number | undefined; hasAnswered: boolean; begunAt: number; at: number }
  | { saw: 'ending'; ending: Ending };

export const NEW_POD: BatchPodState = { job: { is: 'none' }, runner: { is: 'absent' }, retired: [], isStopping: false };

/** The reason for a job that is back in the queue after its runner had started. */
export const REQUEUED = 'Requeued';
/** How long listings must lack a job that cannot be asked for by id. */
const LONG_ABSENCE = { ms: 60_000, listings: 3 };
const PREFERENCE = { running: 0, queued: 1, ended: 2 };

export const jobIdOf = ({ job }: BatchPodState): string | undefined => ('id' in job ? job.id : undefined);

export const statusOf = ({ runner }: BatchPodState): RunnerStatus | undefined =>
  runner.is === 'absent' ? undefined : runner.status;

/** Which of the jobs in one directory is the pod's. All executors pick the same queued one. */
function chooseJob(state: BatchPodState, jobs: BatchJob[]): BatchJob | undefined {
  const id = jobIdOf(state);
  const isOwnListed = id === undefined || jobs.some((job) => job.id === id);
  const isCandidate = (job: BatchJob): boolean => {
    if (state.retired.includes(job.id)) return false;
    if (job.id === id || job.state === 'running') return true;
    // A duplicate says nothing of a job that the listing left out, and one in the queue is too late to run the pod.
    return isOwnListed && (job.state === 'ended' || state.runner.is === 'absent');
  };
  const isKnown = (job: BatchJob): number => Number(job.state !== 'queued' && job.id === id);
  const compare = (a: BatchJob, b: BatchJob): number =>
    PREFERENCE[a.state] - PREFERENCE[b.state] ||
    isKnown(b) - isKnown(a) ||
    a.id.localeCompare(b.id, 'en', { numeric: true });
  return jobs.filter(isCandidate).sort(compare)[0];
}

function asListed({ runner }: BatchPodState, job: BatchJob, begunAt: number): JobState {
  const { id } = job;
  if (job.state === 'queued' && runner.is !== 'absent' && runner.at < begunAt) {
    const cause = { reason: REQUEUED, message: `Job ${id} was put back in the queue, and a pod runs only once` };
    return { is: 'ended', id, job: { ...job, state: 'ended', cause, disruption: true } };
  }
  return { is: job.state === 'ended' ? 'ended' : 'listed', id, job };
}

function asUnlisted(state: BatchPodState, begunAt: number, canFind: boolean): JobState {
  const { job, runner, ending } = state;
  if (job.is === 'ended' || job.is === 'forgotten') return job;
  if (job.is === 'submitted' && begunAt < job.at) return job;
  // Until the pod ends, it is the submitter that settles this doubt.
  if (job.is === 'unconfirmed' && !ending) return job;
  const id = jobIdOf(state);
  const since = job.is === 'missing' ? job.since : begunAt;
  const listings = job.is === 'missing' ? job.listings + 1 : 1;
  const canAsk = canFind && id !== undefined;
  const isLongAbsent = listings >= LONG_ABSENCE.listings && begunAt - since >= LONG_ABSENCE.ms;
  if (!canAsk && (isLongAbsent || runner.is === 'done')) return { is: 'forgotten', id, isRecalled: id === undefined };
  return { is: 'missing', id, since, listings };
}

function withJob(state: BatchPodState, job: JobState): BatchPodState {
  const isAlive = job.is === 'listed' && state.runner.is === 'started';
  return { ...(isAlive ? withoutSilence(state) : state), job };
}

function withoutSilence(state: BatchPodState): BatchPodState {
  const { runner } = state;
  return runner.is === 'started' && runner.silence ? { ...state, runner: { ...runner, silence: undefined } } : state;
}

/** A runner proves that there is a job. */
function withRunner(state: BatchPodState, runner: RunnerState, at: number): BatchPodState {
  const isNews = state.job.is === 'none' || state.job.is === 'unconfirmed';
  return { ...state, runner, job: isNews ? { is: 'submitted', at } : state.job };
}

function withStatus(state: BatchPodState, status: RunnerStatus, now: number): BatchPodState {
  const { runner } = state;
  if (status.revision === 0) {
    return runner.is === 'absent' ? { ...state, runner: { is: 'absent', blocked: status.waiting } } : state;
  }
  if (status.revision <= (statusOf(state)?.revision ?? 0)) return state;
  const at = runner.is === 'absent' ? now : runner.at;
  const next = withRunner(state, { is: status.done ? 'done' : 'started', at, status }, now);
  const isFinal = status.done && (state.isStopping || !needsVerdict(status));
  return isFinal ? { ...next, ending: state.ending ?? { failure: status.failure } } : next;
}

function withFiles(before: BatchPodState, stored: StoredState, at: number): BatchPodState {
  const retired = [...new Set([...before.retired, ...stored.retired])];
  const isRetired = (id: string | undefined): boolean => id !== undefined && retired.includes(id);
  let job: JobState = isRetired(jobIdOf(before)) ? { is: 'none' } : before.job;
  if (job.is === 'none' && stored.isSubmissionBegun) job = { is: 'unconfirmed' };
  const lacksId = job.is !== 'submitting' && jobIdOf({ ...before, job }) === undefined;
  if (lacksId && stored.id !== undefined && !isRetired(stored.id)) job = { is: 'submitted', id: stored.id, at };
  let state: BatchPodState = { ...before, job, retired, ending: before.ending ?? stored.ending };
  if (stored.isClaimed && state.runner.is === 'absent') state = withRunner(state, { is: 'started', at }, at);
  return stored.status ? withStatus(state, stored.status, at) : state;
}

function withLook(state: BatchPodState, look: Extract<Observation, { saw: 'runner' }>): BatchPodState {
  const { runner } = state;
  if (runner.is !== 'started') return state;
  const { heartbeat, hasAnswered, begunAt, at } = look;
  const earlier = !hasAnswered && runner.silence?.heartbeat === heartbeat ? runner.silence : undefined;
  const silence = earlier ? { ...earlier, to: begunAt } : { heartbeat, from: at, to: at };
  return { ...state, runner: { ...runner, silence } };
}

/** The state once something more has been seen. Only an ending is final: a later answer can undo any other. */
export function observe(state: BatchPodState, seen: Observation): BatchPodState {
  const { job } = state;
  switch (seen.saw) {
    case 'submission-begin':
      return { ...state, job: { is: 'submitting' } };
    case 'submitted':
      return { ...state, job: { is: 'submitted', id: seen.id, at: seen.at } };
    case 'submission-unanswered':
    case 'no-job-made': {
      if (job.is !== 'submitting' && job.is !== 'unconfirmed') return state;
      if (state.runner.is !== 'absent') return { ...state, job: { is: 'submitted', at: state.runner.at } };
      return { ...state, job: { is: seen.saw === 'no-job-made' ? 'none' : 'unconfirmed' } };
    }
    case 'listing': {
      if (job.is === 'none' || job.is === 'submitting') return state;
      const own = chooseJob(state, seen.jobs);
      return withJob(state, own ? asListed(state, own, seen.begunAt) : asUnlisted(state, seen.begunAt, seen.canFind));
    }
    case 'found':
      if (job.is !== 'missing' || job.id !== seen.id) return state;
      if (!seen.job) return { ...state, job: { is: 'forgotten', id: job.id, isRecalled: false } };
      return withJob(state, asListed(state, seen.job, seen.begunAt));
    case 'recalled':
      if (job.is !== 'forgotten' || job.id !== seen.id) return state;
      if (seen.job?.state !== 'ended') return { ...state, job: { ...job, isRecalled: true } };
      return { ...state, job: { is: 'ended', id: seen.id, job: seen.job } };
    case 'status':
      return withStatus(state, seen.status, seen.at);
    case 'files':
      return withFiles(state, seen.stored, seen.at);
    case 'runner':
      return withLook(state, seen);
    case 'unreadable':
      // The runner may have been unable to write as well.
      return withoutSilence(state);
    case 'stop':
      return { ...state, isStopping: true };
    case 'ending':
      return { ...state, ending: state.ending ?? seen.ending };
  }
}
