import type { Bind, RanksPlan } from '../pod-dir/plan.js';
import type { Cause, ResolvedPod } from '../provider/index.js';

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
  /** Ended through no fault of the pod, as at a time limit, by preemption or with a failed machine. */
  disruption?: boolean;
  /** When a queued job is expected to start, RFC 3339. Keep it out of `cause`: pods show only its larger moves. */
  expectedStart?: string;
  /**
   * Facts such as `{ partition: 'gpu' }`, which become the pod's annotations `podferry/KEY`. `job-id` is added for you.
   * Each change costs a write to the API server, so leave estimates out.
   */
  details?: Record<string, string>;
}

/** How far a job got that ended before its runner started. */
export interface JobStart {
  /** Whether a listing has shown it with a `host`. */
  wasGivenHost: boolean;
  hasOutputFile: boolean;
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
  /** Machines on which another pod of this provider holds a port that this pod declares. */
  avoidHosts: string[];
}

/** How one pod is to run, beyond what its spec says. */
export interface JobSettings {
  apptainer?: {
    /** Default: `apptainer` on the job's `PATH`. */
    program?: string;
    /** More arguments for `apptainer exec`, such as `--nv`. */
    options?: string[];
    /** Host paths that every container sees. Their sources are checked against `allowedFolders`. */
    binds?: Bind[];
    /** Whether a container that is root on a kubelet sees itself as root, or as the job's account. Default true. */
    mappedRoot?: boolean;
  };
  /** The site's variables: above the image's, beneath the pod's. */
  env?: Record<string, string>;
  /** Variables of the job that containers get too, beneath the pod's. A name may end in `*`. */
  passEnv?: string[];
  /**
   * A local folder for writable roots and emptyDirs, in which `$NAME` is a variable of the job.
   * Default: the job's `$TMPDIR`, or /tmp.
   */
  scratch?: string;
  /** A log file is rotated at this size, and five are kept for each run. Default 10 MiB. */
  logBytes?: number;
  /** The pod's IP, on which the runner also listens for the executor. Default: the address of the host's name. */
  address?: string;
  /** How long the pod waits for a declared port that is taken. Default 120. */
  portWaitSeconds?: number;
  /** Runs one container as several tasks. */
  ranks?: RanksPlan;
  /**
   * Prints the job's present end, in seconds since 1970. After the time limit's warning the runner asks it, so as to
   * stop no sooner than the grace period needs. Without it, or if it fails, the pod stops at the warning.
   */
  endTimeCommand?: string[];
  /** Put before each image name that is not an alias, an absolute path or a URL. */
  imagePrefix?: string;
  /** Of the machines that this pod will run on, as registries spell it. Default: that of the `images` option. */
  architecture?: string;
  /** Shown as events when the pod is accepted. */
  warnings?: Cause[];
}

/** All that a `BatchProvider` needs of a batch system. Each call has a deadline of a minute, which its signal tells. */
export interface BatchSystem {
  /** For people: `Slurm` gives `Slurm job 123`. */
  name: string;
  /**
   * Submits a job that is never requeued, and gives its id. A `Rejected` error fails the pod. A `Waiting` error says
   * that no job was made, and to try again later. After any other error the job is looked for, and submitted again
   * only if it is not there.
   */
  submit(submission: Submission, signal: AbortSignal): Promise<string>;
  /** All jobs of the account, those just ended too if possible, in one query. Throws rather than answer in part. */
  list(signal: AbortSignal): Promise<BatchJob[]>;
  /** Cancels up to 500 jobs. Succeeds for those that have ended already. */
  cancel(ids: string[], signal: AbortSignal): Promise<void>;

  /**
   * Asks by id for a job that `list` left out. Gives `undefined` only if the batch system says in so many words that
   * it has no such job, and throws in any doubt. Without this method a job counts as gone after a minute of absence.
   */
  find?(job: { id: string; directory: string }, signal: AbortSignal): Promise<BatchJob | undefined>;
  /**
   * Whether a job that ended before its runner started was cut off by the site at its launch. The pod has not run, so
   * it then gets another job, up to three times. So it does if this call fails. Default false.
   */
  hasFailedToLaunch?(job: BatchJob, start: JobStart, signal: AbortSignal): Promise<boolean>;
  /** What people call a job, if not `NAME job ID`. */
  label?(id: string): string;
  /** Checks a pod before it is accepted, and says how to run it. A `Rejected` error fails the pod. It may repeat. */
  settings?(pod: ResolvedPod): JobSettings;
  /** How jobs ended that the batch system has forgotten, as far as accounting or the end of their output tells. */
  history?(jobs: { id: string; directory: string; output: string }[], signal: AbortSignal): Promise<BatchJob[]>;
  /** The node's capacity, such as `{ cpu: '128' }`. Throwing stops new pods from being scheduled. */
  capacity?(signal: AbortSignal): Promise<Record<string, string>>;
}

/** The deadline of each call to a batch system. */
export const CALL_MS = 60_000;
