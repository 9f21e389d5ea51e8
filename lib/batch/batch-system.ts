import type { Cause, ResolvedPod } from '../provider/index.js';
import type { ApptainerPlan, RunPlan } from '../pod-dir/plan.js';

/** A job as its batch system sees it. */
export interface BatchJob {
  id: string;
  /** The `directory` that it was submitted with, by which it is recognised even if its id was never recorded. */
  directory: string;
  /** Say `running` for a job that may still have processes, and for any state that you do not know. */
  state: 'queued' | 'running' | 'ended';
  /** The machine or machines that it runs on. */
  host?: string;
  /**
   * Queued: why it waits. Running: something to warn of, such as a suspension.
   * Ended: why the pod must fail; leave it out for a job that ended by itself with exit code 0.
   */
  cause?: Cause;
}

/** One pod, ready to be submitted as one job. */
export interface Submission {
  /** It holds secrets. Nothing of it may reach a shell. */
  pod: ResolvedPod;
  /** The job's working directory, on the shared file system. */
  directory: string;
  /** The file for the job's own output and errors, which the pod shows if its runner never starts. */
  outputFile: string;
  /** The command that the job must run, with this Node binary (default: the executor's). */
  command: (node?: string) => [string, ...string[]];
}

/** How one pod is to run, beyond what its spec says. Bind sources are checked against `allowedFolders`. */
export interface JobSettings extends Omit<RunPlan, 'launcher' | 'hostPaths'> {
  apptainer?: Omit<ApptainerPlan, 'kind' | 'images'>;
  /** Put before each image name that is not an alias, an absolute path or a URL. */
  imagePrefix?: string;
  /** Shown as events when the pod is accepted. */
  warnings?: Cause[];
}

/** All that a `BatchProvider` needs of a batch system. Each call has a deadline of a minute, which its signal tells. */
export interface BatchSystem {
  /** For people: `Slurm` gives `Slurm job 123`. */
  name: string;
  /**
   * Submits a job that is never requeued, and gives its id. A `Rejected` error fails the pod.
   * After any other error the job is looked for, and submitted again only if it is not there.
   */
  submit(submission: Submission, signal: AbortSignal): Promise<string>;
  /** All jobs of the account, those just ended too if possible, in one query. Throws rather than answer in part. */
  list(signal: AbortSignal): Promise<BatchJob[]>;
  /** Cancels up to 500 jobs. Succeeds for those that have ended already. */
  cancel(ids: string[], signal: AbortSignal): Promise<void>;

  /** Checks a pod before it is accepted, and says how to run it. A `Rejected` error fails the pod. May be called more than once. */
  settings?(pod: ResolvedPod): JobSettings;
  /** How jobs ended that `list` no longer shows, as far as accounting or the end of their output tells. */
  history?(jobs: { id: string; directory: string; output: string }[], signal: AbortSignal): Promise<BatchJob[]>;
  /** The node's capacity, such as `{ cpu: '128' }`. Throwing stops new pods from being scheduled. */
  capacity?(signal: AbortSignal): Promise<Record<string, string>>;
}

/** The deadline of each call to a batch system. */
export const CALL_MS = 60_000;
