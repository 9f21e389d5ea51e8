import type { Logger } from '../../provider/index.js';
import { type BatchPodState, jobIdOf, statusOf } from './state.js';

export const hasJustStarted = (before: BatchPodState, state: BatchPodState): boolean =>
  state.runner.is !== 'absent' && before.runner.is === 'absent';

/** Logs each step of a pod's life that a change of state has made. */
export function logMilestones(logger: Logger, before: BatchPodState, state: BatchPodState): void {
  const job = jobIdOf(state);
  if (job !== undefined && job !== jobIdOf(before)) logger.info('pod has a job', { job });
  if (hasJustStarted(before, state)) logger.info('pod started', { job, host: statusOf(state)?.host });
  if (state.ending && !before.ending) logger.info('pod ended', { job, reason: state.ending.failure?.reason });
}
