import type { ContainerStats, ErrorCode } from '../../provider/index.js';
import type { Endpoint, RunnerStatus } from '../format.js';

/** Which streams the caller of an exec or attach has. */
export interface StreamChoice {
  stdin: boolean;
  tty: boolean;
}

/** The first frame of a connection from executor to runner. */
export type Request =
  | { do: 'refresh' | 'abandon' | 'stats' }
  | { do: 'stop'; graceSeconds: number }
  | { do: 'portForward'; port: number }
  | ({ do: 'exec'; container: string; command: string[] } & StreamChoice)
  | ({ do: 'attach'; container: string } & StreamChoice);

/** The runner's last frame. After that of a port-forward, the connection carries plain bytes. */
export interface Reply {
  error?: { message: string; code?: ErrorCode };
  exitCode?: number;
  stats?: ContainerStats[];
}

/** What a runner sends to each watching executor. */
export interface StatusMessage {
  uid: string;
  status: RunnerStatus;
  /** Whether the pod directory holds it too. */
  saved: boolean;
}

/** The file by which an executor asks runners for their statuses. */
export interface Watcher extends Endpoint {
  key: string;
}
