import type { ApptainerPlan, RunPlan } from '../../pod-dir/plan.js';
import type { Cause, Pod } from '../../provider/index.js';
import type { ContainerEntry } from '../apptainer/enter.js';
import type { ContainerNetwork, Launch } from '../process/launcher.js';

/** The files by which the runner and the ranks of one run talk, in a folder among the pod's secrets. */
export const EXCHANGE = { orders: 'orders.json', signal: 'signal.json', entry: 'entry.', message: 'message.json' };

/** What each rank is to start. */
export interface RankOrders {
  plan: RunPlan;
  settings: ApptainerPlan;
  pod: Pod;
  network: ContainerNetwork;
  launch: Launch;
  /** Whether the pod uses the account's subordinate ids. */
  hasManyUsers: boolean;
  /** The host of the pod's runner. */
  firstHost: string;
  /** A port that was free there, for the ranks' own rendezvous. */
  masterPort: number;
  /** Names the place where the ranks of a node meet, so that no other account can take it first. */
  secret: string;
}

/** A rank whose container is running. */
export interface RankEntry extends ContainerEntry {
  host: string;
  /** Its number, where the launcher tells. */
  rank: number;
  warnings?: Cause[];
}

/** What the runner wants all ranks to do. */
export type RankSignal = 'terminate' | 'kill';
