import type { ApptainerPlan, RunPlan } from '../../pod-dir/plan.js';
import type { Pod } from '../../provider/index.js';
import type { HelperShell } from '../process/helper-shell.js';
import type { ContainerNetwork, HostMount } from '../process/launcher.js';
import type { PodNamespaces } from './namespaces.js';

/** What is the same for all containers that one process starts. */
export interface ApptainerContext {
  plan: RunPlan;
  settings: ApptainerPlan;
  pod: Pod;
  helperShell: HelperShell;
  namespaces: PodNamespaces;
  network: ContainerNetwork;
  /** What containers see as their host name. */
  hostname: string;
  /** The pod's private folders on this host. Other pods keep theirs beside them. */
  ownFolders: string[];
  /** Mounted in every container, unless it mounts a volume there. */
  mounts: HostMount[];
  /** Variables above the site's and beneath the pod's. */
  env?: Record<string, string>;
  /** As in `Command`. */
  passFd?: number;
  /** Whether containers must have the ids of the job's account, whatever they ask for. */
  needsAccountIds?: boolean;
}
