// Whether a job that ended without starting its runner is replaced by another.
import type { JobStart } from '../batch-system.js';
import type { JobSite, PodJob } from './pod-job.js';
import { type BatchPodState, jobIdOf } from './state.js';

const MOST_RETIRED_JOBS = 3;

/** What is known of a job's start. */
interface StartEvidence {
  hasOutputFile: boolean;
  /** Of the shared disk. */
  mayHaveBeenAway: boolean;
  /** As the batch system judges. */
  hasFailedToLaunch: boolean;
}

function mayBeReplaced(state: BatchPodState): boolean {
  const { runner, retired, isStopping } = state;
  return !isStopping && runner.is === 'absent' && jobIdOf(state) !== undefined && retired.length < MOST_RETIRED_JOBS;
}

/** Asks the batch system, unless no answer could help. In doubt the job has failed, since another does no harm. */
export async function askAboutLaunch(pod: PodJob, start: JobStart, { system, queue }: JobSite): Promise<boolean> {
  const { job } = pod.state;
  if (job.is !== 'ended' || !mayBeReplaced(pod.state) || !system.hasFailedToLaunch) return false;
  try {
    return await queue.call(async (signal) => system.hasFailedToLaunch?.(job.job, start, signal) ?? false);
  } catch (error) {
    pod.signal.throwIfAborted();
    pod.warn('cannot tell whether a job failed to launch', error);
    return true;
  }
}

/** Whether the job may have failed for its host or the disk, and not for anything of the pod's. */
export function deservesAnotherJob(state: BatchPodState, start: StartEvidence): boolean {
  if (!mayBeReplaced(state)) return false;
  const { job, runner } = state;
  const reason = job.is === 'ended' ? job.job.cause?.reason : undefined;
  if (runner.is === 'absent' && runner.blocked) return reason !== 'Cancelled';
  if (start.hasFailedToLaunch) return true;
  // A job that could not even open its output did not see the pod's directory.
  if (reason === 'JobFailed') return start.mayHaveBeenAway || !start.hasOutputFile;
  return reason === undefined && start.mayHaveBeenAway;
}
