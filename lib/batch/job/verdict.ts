import type { RunnerStatus } from '../../pod-dir/format.js';
import type { ContainerReport, Failure } from '../../provider/index.js';
import type { BatchJob } from '../batch-system.js';

const KILLED = 137;
const TERMINATED = 143;
const OUT_OF_MEMORY = 'OOMKilled';
/** The failures that follow from a signal to the runner. Any other is the runner's own decision. */
const SIGNALLED = ['TimeLimit', 'Terminated'];

const exitCodeOf = ({ state }: ContainerReport): number => ('terminated' in state ? state.terminated.exitCode : 0);

/** Whether only the batch system can tell why the pod ended: it signalled the runner, or may have killed a process. */
export function needsVerdict({ failure, containers }: RunnerStatus): boolean {
  if (failure) return SIGNALLED.includes(failure.reason);
  return containers.some((container) => [KILLED, TERMINATED].includes(exitCodeOf(container)));
}

const failureOf = (job: BatchJob | undefined): Failure | undefined =>
  job?.cause && (job.disruption ? { ...job.cause, disruption: true } : job.cause);

/** What is known of a pod whose job is over. */
export interface Evidence {
  /** Names the job. */
  label: string;
  /** The batch system's last word, unless it forgot the job without one. */
  job: BatchJob | undefined;
  hasStarted: boolean;
  status: RunnerStatus | undefined;
  /** The end of what the job wrote, unless it made no file for that. */
  output: string | undefined;
}

/** Why a pod fails whose job is over, if it does. */
export function verdictOn({ label, job, hasStarted, status, output }: Evidence): Failure | undefined {
  if (status?.done) {
    // A runner of 0.1.0 does not say that a time limit is a disruption.
    const own = status.failure?.reason === 'TimeLimit' ? { ...status.failure, disruption: true } : status.failure;
    // The job's exit code says nothing of a pod whose runner had finished.
    return job?.cause?.reason === 'JobFailed' ? own : (failureOf(job) ?? own);
  }
  const unexplained: Failure = hasStarted
    ? { reason: 'JobLost', message: `${label} is gone, and its runner left no final status`, disruption: true }
    : { reason: 'JobFailed', message: `${label} ended before the pod could start` };
  const failure = failureOf(job) ?? unexplained;
  if (output === undefined && job?.cause?.reason === 'JobFailed') {
    const hint = "It made no output file, so the compute node may not see the provider's directory";
    return { ...failure, message: `${failure.message}. ${hint}` };
  }
  return !output ? failure : { ...failure, message: `${failure.message}. Its output: ${output}` };
}

/** Gives the containers that died with a job that ran out of memory the reason that a kubelet would. */
export function withOutOfMemory(containers: ContainerReport[], failure: Failure | undefined): ContainerReport[] {
  if (failure?.reason !== OUT_OF_MEMORY) return containers;
  return containers.map((container) => {
    const { state } = container;
    if ('waiting' in state || ('terminated' in state && state.terminated.exitCode !== KILLED)) return container;
    const known = 'terminated' in state ? state.terminated : state.running;
    return { ...container, state: { terminated: { ...known, exitCode: KILLED, reason: OUT_OF_MEMORY } } };
  });
}
