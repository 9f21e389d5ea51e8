import type { ContainerStats, ErrorCode } from '../../provider/index.js';
import type { Endpoint, RunnerStatus } from '../format.js';

/** Why a container waits whose image has gone since its job was submitted. The executor then pulls it again. */
export const IMAGE_MISSING = 'ImageMissing';

/** Which streams the caller of an exec or attach has. */
export interface StreamChoice {
  stdin: boolean;
  tty: boolean;
}

/** The first frame of a connection from executor to runner. */
export type ControlRequest =
  | { do: 'refresh' | 'abandon' | 'stats' | 'network' }
  | { do: 'stop'; graceSeconds: number }
  | { do: 'portForward'; port: number }
  | ({ do: 'exec'; container: string; command: string[] } & StreamChoice)
  | ({ do: 'attach'; container: string } & StreamChoice);

/** The runner's last frame. After that for `portForward` or `network`, the connection carries plain bytes. */
export interface ControlReply {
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
export interface StatusSubscriber extends Endpoint {
  key: string;
}
