import type { Readable, Writable } from 'node:stream';
import type { Container, ResolvedContainer, TerminalSize } from '../../provider/index.js';
import type { Bind } from '../../pod-dir/plan.js';

/** A container that cannot be made yet. It waits with this reason and is tried again; any other failure is a `StartError`. */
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
  /** The runner made the source, so no one else can replace it, and mount points may be made in it even if it is read-only. */
  isOwn?: boolean;
}

/** One run of a container, as plain data. */
export interface Launch {
  container: ResolvedContainer;
  /** The container in the Pod's spec. */
  spec: Container;
  mounts: HostMount[];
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

/** A command that runs beside a container's own. */
export interface Execution extends Process {
  /** If its output begins so, it comes from a wrapper that could not start the command. */
  complaint?: string;
}

/** A container whose command has been started. */
export interface RunningContainer extends Process {
  /** Asks the command to end. */
  terminate(): void;
  /** Runs another command inside; follow it with `finishExec`. */
  exec(command: string[], wiring: Wiring): Promise<Execution>;
  /** The host's processes under which the container's own are found. */
  roots(): number[];
  /** Releases what the ended container held, and gives its termination message. */
  release(): string;
}

/** A way to start containers. Aborting `signal` gives up a start that is under way. */
export type Launcher = (launch: Launch, signal: AbortSignal) => Promise<RunningContainer>;

export const wiringOf = ({ stdin, tty }: Container): Wiring => ({ stdin: stdin === true, tty: tty === true });
