import { join } from 'node:path';
import { ApptainerHost } from './apptainer/host.js';
import { podHostname } from './apptainer/mounts.js';
import type { Pod } from '../provider/index.js';
import { HelperShell } from './process/helper-shell.js';
import type { ContainerNetwork, Launcher } from './process/launcher.js';
import { makeMemoryScratch, makeScratch } from './process/scratch.js';
import type { RunPlan } from '../pod-dir/plan.js';
import { FILES } from '../pod-dir/format.js';
import { Volumes, sharedFolder } from './volumes/volumes.js';

/** What a pod has on this host. */
export interface HostSide {
  volumes: Volumes;
  launcher: Launcher;
  /** Goes before a command to run it as root of the pod's user namespace, who can read all that containers write. */
  asOwner: string[];
  /** Puts the containers that start from now on on this network. */
  useNetwork(network: ContainerNetwork): void;
  /** Removes it all. */
  close(): Promise<void>;
}

/** Makes the folders, volumes and launcher that a plan calls for. */
export async function assemble(directory: string, plan: RunPlan, pod: Pod, podIP: string): Promise<HostSide> {
  const { launcher: settings, ranks, hostPaths = {} } = plan;
  const scratch = makeScratch(plan);
  const memory = makeMemoryScratch(scratch);
  const helperShell = new HelperShell(scratch, memory);
  // Ranks on other hosts see only the shared file system.
  const shared = ranks && join(directory, FILES.sharedVolumes);
  const volumes = new Volumes({
    files: join(directory, FILES.fileVolumes),
    disk: shared ?? join(scratch, 'volumes'),
    memory: shared ?? memory,
    hostPaths,
  });
  const side = { volumes, asOwner: [], useNetwork: () => undefined, close: () => helperShell.close() };
  if (settings.kind === 'host') {
    if (ranks) throw new Error('a plan with ranks needs the apptainer launcher');
    return { ...side, launcher: (await import('./process/host.js')).hostLauncher(plan, helperShell) };
  }
  const mounts = [{ source: sharedFolder(join(memory, '.shm'), 0o1777), destination: '/dev/shm', isOwn: true }];
  const host = new ApptainerHost(
    plan,
    settings,
    { pod, podIP, hostname: pod.spec.hostNetwork ? undefined : podHostname(pod), mounts },
    helperShell,
  );
  const launcher: Launcher = async (launch, signal) =>
    launch.container.name === ranks?.container
      ? (await import('./ranks/ranks.js')).startRanks({ directory, command: ranks.launch, host, launch }, signal)
      : host.start(launch, signal);
  return { ...side, launcher };
}
