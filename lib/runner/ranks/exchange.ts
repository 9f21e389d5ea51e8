import type { Pod } from '../../provider/index.js';
import type { Entry } from '../apptainer/enter.js';
import type { Launch } from '../process/launcher.js';
import type { ApptainerPlan, RunPlan } from '../../pod-dir/plan.js';

/** The files by which the runner and the ranks of one run talk, in a folder among the pod's secrets. */
export const EXCHANGE = { orders: 'orders.json', signal: 'signal.json', entry: 'entry.', message: 'message.json' };

/** What each rank is to start. */
export interface RankOrders {
  plan: RunPlan;
  settings: ApptainerPlan;
  pod: Pod;
  podIP: string;
  launch: Launch;
}

/** A rank whose container is running. */
export interface RankEntry extends Entry {
  host: string;
  /** Its number, where the launcher tells. */
  rank: number;
}

/** What the runner wants all ranks to do. */
export type RankSignal = 'terminate' | 'kill';
