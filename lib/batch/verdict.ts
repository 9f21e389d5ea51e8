import type { Cause, ContainerReport } from '../provider/index.js';
import type { RunnerStatus } from '../pod-dir/format.js';
import type { BatchJob } from './batch-system.js';

const KILLED = 137;
const TERMINATED = 143;
const OUT_OF_MEMORY = 'OOMKilled';
const RANK = { running: 0, queued: 1, ended: 2 };

/** Which of the jobs in one directory is the pod's. Among queued ones every executor must pick the same, as it cancels the rest. */
export function chooseJob(jobs: BatchJob[], recordedId: string | undefined): BatchJob | undefined {
  const isRecorded = (job: BatchJob): number => Number(job.state !== 'queued' && job.id === recordedId);
  return jobs.toSorted(
    (a, b) =>
      RANK[a.state] - RANK[b.state] ||
      isRecorded(b) - isRecorded(a) ||
      a.id.localeCompare(b.id, 'en', { numeric: true }),
  )[0];
}

const exitCodeOf = ({ state }: ContainerReport): number => ('terminated' in state ? state.terminated.exitCode : 0);

/** Whether only the batch system can tell why the pod ended: it signalled the runner, or a signal that may be its own ended a container. */
export const needsVerdict = (status: RunnerStatus): boolean =>
  status.failure !== undefined ||
  status.containers.some((container) => [KILLED, TERMINATED].includes(exitCodeOf(container)));

/** Why a pod fails whose job is over, if it does. `label` names the job, and `output` is the end of what it wrote. */
export function verdictOn(
  label: string,
  job: BatchJob | undefined,
  status: RunnerStatus | undefined,
  output: string,
): Cause | undefined {
  if (status?.done) return status.failure?.reason === 'RunnerFailed' ? status.failure : (job?.cause ?? status.failure);
  const unexplained = status
    ? { reason: 'JobLost', message: `${label} is gone, and its runner left no final status` }
    : { reason: 'JobFailed', message: `${label} ended before the pod could start` };
  const { reason, message } = job?.cause ?? unexplained;
  return { reason, message: output === '' ? message : `${message}. Its output: ${output}` };
}

/** Gives the containers that died with a job that ran out of memory the reason that a kubelet would. */
export function withOutOfMemory(containers: ContainerReport[], failure: Cause | undefined): ContainerReport[] {
  if (failure?.reason !== OUT_OF_MEMORY) return containers;
  return containers.map((container) => {
    const { state } = container;
    if (!('running' in state) && exitCodeOf(container) !== KILLED) return container;
    const known = 'terminated' in state ? state.terminated : 'running' in state ? state.running : {};
    return { ...container, state: { terminated: { ...known, exitCode: KILLED, reason: OUT_OF_MEMORY } } };
  });
}
