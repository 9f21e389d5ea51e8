/** A container's image, ready on the shared file system, with the defaults from its OCI configuration. */
export interface PlannedImage {
  /** A SIF file or a folder. */
  path: string;
  /** The image as the Pod names it. */
  reference?: string;
  /** Shown as the container's `imageID`. */
  id?: string;
  entrypoint?: string[];
  cmd?: string[];
  /** `NAME=value` entries. */
  env?: string[];
  /** Whether its own scripts in `/.singularity.d/env` set its env, as in an image built from a definition file. */
  native?: boolean;
  workingDir?: string;
  /** `user[:group]`, by name or number. */
  user?: string;
  /** The image's `VOLUME`s: absolute, clean paths. */
  volumes?: string[];
  /** The image's `STOPSIGNAL` as it is written: `SIGQUIT`, `QUIT` or `3`. */
  stopSignal?: string;
  /** Of a folder in the cache: how many files it must have, and when the executor last found them there. */
  content?: { files: number; countedMs: number };
}

/** A host path that every container sees. The provider has checked that the pod may use it. */
export interface Bind {
  source: string;
  destination: string;
  readOnly?: boolean;
}

/** Runs each container in Apptainer, in a user namespace. */
export interface ApptainerPlan {
  kind: 'apptainer';
  /** Default: `apptainer` on the job's `PATH`. */
  program?: string;
  /** By container name, init containers included. */
  images: Record<string, PlannedImage>;
  /** More arguments for `apptainer exec`, such as `--nv`. */
  options?: string[];
  binds?: Bind[];
  /** Whether a container that would be root on a kubelet is root, or else the job's account. Default true. */
  mappedRoot?: boolean;
}

/** Runs each container's command on the host itself, with no image, mounts or isolation. */
export interface HostPlan {
  kind: 'host';
}

/** Runs one container as several tasks, on any of the job's nodes. */
export interface RanksPlan {
  container: string;
  /** Starts the arguments that follow it once per rank, and fails if any rank does: `srun --kill-on-bad-exit=1`. */
  launch: string[];
}

/**
 * How to run a pod on a host. It is plain data and holds no secret.
 * Images, binds and host paths must be real paths: one that leads through a symbolic link when a container starts
 * is refused.
 */
export interface RunPlan {
  launcher: ApptainerPlan | HostPlan;
  /** By volume name: the host path of each `hostPath` and `claim` volume, which the provider has checked and made. */
  hostPaths?: Record<string, string>;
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
  ranks?: RanksPlan;
  /**
   * Prints the job's present end, in seconds since 1970. After the time limit's warning the runner asks it, so as to
   * stop no sooner than the grace period needs. Without it, or if it fails, the pod stops at the warning.
   */
  endTimeCommand?: string[];
}
