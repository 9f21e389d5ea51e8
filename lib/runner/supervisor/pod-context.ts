import type { ResolvedPod } from '../../provider/index.js';
import type { PodNetwork } from '../ports/pod-network.js';
import type { Launcher } from '../process/launcher.js';
import type { Volumes } from '../volumes/volumes.js';
import type { Inbox } from './inbox.js';
import type { PodLogs } from './pod-logs.js';
import type { StatusBoard } from './status-board.js';

/** What the containers of a pod share. */
export interface PodContext {
  inbox: Pick<Inbox, 'orders' | 'nextUpdate'>;
  board: StatusBoard;
  network: PodNetwork;
  volumes: Volumes;
  launcher: Launcher;
  logs: PodLogs;
  /** Whether the pod directory cannot be reached at present. */
  isFolderAway(): Promise<boolean>;
}

export const graceOf = ({ pod }: ResolvedPod): number => pod.spec.terminationGracePeriodSeconds ?? 30;
