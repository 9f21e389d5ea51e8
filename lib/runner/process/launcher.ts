import type { Readable, Writable } from 'node:stream';
import type { Cause, Container, ResolvedContainer, TerminalSize } from '../../provider/index.js';
import type { Bind, PlannedImage } from '../../pod-dir/plan.js';

/**
 * A container that cannot be made yet. It waits with this reason and is tried again.
 * Any other failure is a `StartError`.
 */
export class CannotCreate extends Error {
  constructor(
    readonly reason: string,
    message: string,
    readonly eventReason = 'Failed',
  ) {
    super(message);
  }
}

/** A volume as a path on the host. */
export interface HostMount extends Bind {
  /** The runner made the source for this pod, and may make mount points in it even if it is read-only. */
  isOwn?: boolean;
  /** What the host later mounts inside it does not reach the container. */
  isSealed?: boolean;
}

/** The network that a pod's containers are on. */
export interface ContainerNetwork {
  podIP: string;
  /** The path of a network namespace, made inside the pod's user namespace. Left out, they share the host's. */
  netNamespace?: string;
  /** More lines for /etc/hosts. */
  hosts?: string[];
  /** The pod's full name, which comes before its host name in /etc/hosts. */
  fqdn?: string;
  /** The text of /etc/resolv.conf. Default: the host's. */
  resolvConf?: string;
}

/** One run of a container, as plain data. */
export interface Launch {
  container: ResolvedContainer;
  /** The container in the Pod's spec. */
  spec: Container;
  mounts: HostMount[];
  /** Default: the plan's image for this container. */
  image?: PlannedImage;
  /** What `terminate` sends. Default: SIGTERM. */
  stopSignal?: number;
}

/** How a process is wired. */
export interface Wiring {
  stdin: boolean;
  tty: boolean;
  /** The terminal's first size. */
  size?: TerminalSize;
}

/** A process and its streams. With a terminal, all output is on `stdout`. */
export interface Process {
  pid: number;
  stdin?: Writable;
  stdout: Readable;
  stderr: Readable;
  /** Its exit code, or 128 plus the number of the signal that ended it. */
  exited: Promise<number>;
  /** Kills it and what it started. */
  kill(): void;
}

/** A container whose command has been started. */
export interface RunningContainer extends Process {
  /** The host's folder that holds what the container has written outside its volumes. */
  writableLayer?: string;
  /** What the pod's owner should know about this start. */
  warnings?: Cause[];
  /** Asks the command to end. */
  terminate(): void;
  /** Runs another command inside. Throws, as a container runtime does, if it cannot be started. */
  exec(command: string[], wiring: Wiring): Promise<Process>;
  /** The host's processes under which the container's own are found. */
  roots(): number[];
  /** Releases what the ended container held, and gives its termination message. */
  release(): string;
}

/** A way to start containers. Aborting `signal` gives up a start that is under way. */
export type Launcher = (launch: Launch, signal: AbortSignal) => Promise<RunningContainer>;

export const wiringOf = ({ stdin, tty }: Container): Wiring => ({ stdin: stdin === true, tty: tty === true });
