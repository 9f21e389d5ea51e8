/** A cause: one CamelCase word for programs and a sentence for people. */
export interface Cause {
  reason: string;
  message: string;
}

/** Why the backend ended or refused a pod. */
export interface Failure extends Cause {
  /** The pod was not at fault, as at a time limit, preemption or a machine's failure. It gets `DisruptionTarget`. */
  disruption?: boolean;
}

/** How one run of a container ended. Times are RFC 3339. */
export interface Termination {
  /** 128 plus the signal's number for a process that a signal ended. */
  exitCode: number;
  /** By default `Completed` for exit code 0 and `Error` for any other. */
  reason?: string;
  message?: string;
  startedAt?: string;
  finishedAt?: string;
}

/** What a container is doing. */
export type ContainerState =
  | { waiting: { reason?: string; message?: string } }
  | { running: { startedAt?: string } }
  | { terminated: Termination };

/** One container, init or not, as the backend sees it. */
export interface ContainerReport {
  name: string;
  state: ContainerState;
  /** The run before this state. While the container waits to restart, that is the run that just ended. */
  lastTermination?: Termination;
  /** Rises when a new run is created. Default 0. */
  restartCount?: number;
  /** False while a running container has not passed its `postStart` hook and startup probe. */
  started?: boolean;
  /** False while a running container does not pass its readiness probe. */
  ready?: boolean;
  /** The image that this state is of, as the Pod named it. Default: the one that the Pod names now. */
  image?: string;
  /** The image's digest or path. */
  imageID?: string;
}

/** Something for `kubectl describe` to show. It must hold no secret. */
export interface PodEvent extends Cause {
  type: 'Normal' | 'Warning';
  container?: string;
}

/**
 * All that a provider says of one pod. Each report replaces the one before; the library derives phase and conditions.
 */
export interface PodReport {
  uid: string;
  namespace: string;
  name: string;
  /** A container that is left out has not started. */
  containers: ContainerReport[];
  /** The backend cannot tell at present. The pod keeps its status, and is not taken for lost. */
  unknown?: boolean;
  /** What the backend calls this work, for people: `Slurm job 123`. */
  id?: string;
  /** Facts for people and scripts, such as `{ 'job-id': '123' }`. Each becomes the annotation `podferry/KEY`. */
  details?: Record<string, string>;
  /** The machine that it runs on. */
  host?: string;
  podIP?: string;
  /** The pod waits for, or uses, the stream of `podNetwork`. */
  wantsNetwork?: boolean;
  /** Why nothing has started yet, such as a place in a queue. */
  waiting?: Cause;
  /** The backend ended or refused the pod: once it is done it is Failed, whatever its exit codes. */
  failure?: Failure;
  /**
   * True: nothing runs and nothing will start, so the pod ends whatever its restart policy.
   * False: the pod must not end yet, even if its containers have. Left out: true with a `failure`, else the containers
   * decide.
   */
  done?: boolean;
  /**
   * The latest events from outside any call. Each is recorded once, so `sequence` must rise for as long as the pod
   * lives.
   */
  events?: (PodEvent & { sequence: number })[];
}

/** The state of the backend as a whole. */
export interface NodeStatus {
  /**
   * Quantities by resource name, such as `{ cpu: '128', 'nvidia.com/gpu': '4' }`. The node's own settings win over
   * these.
   */
  capacity?: Record<string, string>;
  /** Why the backend can take no new pods. Scheduling stops while this is set; running pods are left alone. */
  problem?: string;
}

/** Measured use of one running container. Leave a container out rather than guess. */
export interface ContainerStats {
  name: string;
  /** When it was measured, RFC 3339. */
  time: string;
  /** CPU time since this run of the container began. */
  cpuSeconds: number;
  /** The working set. */
  memoryBytes: number;
}

/** Measured use of one pod. */
export interface PodStats {
  uid: string;
  containers: ContainerStats[];
}

/** One row of `podferry status`. */
export interface HeldPod {
  uid: string;
  namespace: string;
  name: string;
  /** The owner's node, as far as it is known. */
  node: string;
  /** What the backend calls this work: `Slurm job 12`. */
  job?: string;
  state: 'preparing' | 'queued' | 'running' | 'ended' | 'unknown';
  reason?: string;
  /** RFC 3339. */
  createdAt: string;
  /** When a node last asked about this owner's pods, RFC 3339. */
  lastAskedAt?: string;
}
