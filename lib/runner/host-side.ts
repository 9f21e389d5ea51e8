import { hostname } from 'node:os';
import { join } from 'node:path';
import { FILES } from '../pod-dir/format.js';
import type { RunPlan } from '../pod-dir/plan.js';
import type { ResolvedPod } from '../provider/index.js';
import type { ApptainerContext } from './apptainer/context.js';
import { intelGpuDevices } from './apptainer/devices.js';
import { ApptainerHost } from './apptainer/host.js';
import { subordinateIdsFor } from './apptainer/many-users.js';
import { makeNamespaces } from './apptainer/namespaces.js';
import { podHostname } from './apptainer/pod-files.js';
import { asOwnerOf } from './apptainer/user-namespaces.js';
import { HelperShell } from './process/helper-shell.js';
import type { ContainerNetwork, Launcher } from './process/launcher.js';
import { makeMemoryScratch, makeScratch, sharedMemoryMount } from './process/scratch.js';
import { Volumes } from './volumes/volumes.js';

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

type Containers = Pick<HostSide, 'launcher' | 'asOwner' | 'useNetwork'>;

/** What both ways to run containers start from. */
interface Groundwork {
  directory: string;
  plan: RunPlan;
  resolved: ResolvedPod;
  podIP: string;
  helperShell: HelperShell;
  memory: string;
}

async function onHost({ plan, helperShell }: Groundwork): Promise<Containers> {
  if (plan.ranks) throw new Error('a plan with ranks needs the apptainer launcher');
  const { hostLauncher } = await import('./process/host.js');
  return { launcher: hostLauncher(plan, helperShell), asOwner: [], useNetwork: () => undefined };
}

async function inApptainer(groundwork: Groundwork, settings: ApptainerContext['settings']): Promise<Containers> {
  const { directory, plan, resolved, podIP, helperShell, memory } = groundwork;
  const { pod } = resolved;
  const ownName = pod.spec.hostNetwork ? undefined : podHostname(pod);
  const namespaces = await makeNamespaces(helperShell, {
    hostname: ownName,
    sharesProcesses: pod.spec.shareProcessNamespace === true,
    subordinateIds: await subordinateIdsFor(resolved, settings, plan),
  });
  await helperShell.removeAsRootOf(namespaces.shared.user);
  const host = new ApptainerHost({
    plan,
    settings,
    pod,
    helperShell,
    namespaces,
    network: { podIP },
    hostname: ownName ?? hostname(),
    ownFolders: [helperShell.scratch, memory],
    mounts: [sharedMemoryMount(memory), ...intelGpuDevices()],
  });
  return {
    async launcher(launch, signal) {
      if (launch.container.name !== plan.ranks?.container) return host.start(launch, signal);
      const { startRanks } = await import('./ranks/ranks.js');
      return startRanks({ directory, command: plan.ranks.launch, host, launch }, signal);
    },
    asOwner: asOwnerOf(namespaces.shared),
    useNetwork(network) {
      host.context.network = network;
    },
  };
}

/** Makes the folders, namespaces, volumes and launcher that a plan calls for. Throws if this host cannot run it. */
export async function assemble(
  directory: string,
  plan: RunPlan,
  resolved: ResolvedPod,
  podIP: string,
): Promise<HostSide> {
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
  const groundwork = { directory, plan, resolved, podIP, helperShell, memory };
  try {
    const containers = await (settings.kind === 'host' ? onHost(groundwork) : inApptainer(groundwork, settings));
    return { ...containers, volumes, close: () => helperShell.close() };
  } catch (error) {
    await helperShell.close();
    throw error;
  }
}
