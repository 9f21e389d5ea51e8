import { refOf } from '../../pod-spec/pods.js';
import type {
  Pod,
  PodEvent,
  PullCredential,
  ResolvedContainer,
  ResolvedPod,
  ResolvedVolume,
} from '../../provider/index.js';

/** Something that could not be resolved, with the message that a kubelet would give. */
export interface Problem {
  about: 'volume' | 'container' | 'pullSecrets';
  name: string;
  message: string;
}

/** The parts of a pod that resolved. It is whole only if there are no problems. */
export interface Resolution {
  volumes: ResolvedVolume[];
  /** Init containers first. */
  containers: ResolvedContainer[];
  /** Empty without the `ephemeralContainers` feature. */
  ephemeralContainers: ResolvedContainer[];
  pullCredentials: PullCredential[] | undefined;
  problems: Problem[];
  /** Ephemeral containers that cannot start yet. They never hold the pod back. */
  ephemeralProblems: Problem[];
  /** Troubles that do not hold the pod back. */
  warnings: PodEvent[];
}

/** The kubelet's event for something that cannot be resolved. */
export function problemEvent({ about, name, message }: Problem): PodEvent {
  const type = 'Warning';
  if (about === 'container') return { type, reason: 'Failed', message: `Error: ${message}`, container: name };
  if (about === 'pullSecrets') return { type, reason: 'FailedToRetrieveImagePullSecret', message };
  return { type, reason: 'FailedMount', message: `MountVolume.SetUp failed for volume "${name}" : ${message}` };
}

/** A kubelet turns to containers only once all volumes are there, so their problems show only then. */
export function shownProblems(problems: Problem[]): Problem[] {
  const volumes = problems.filter(({ about }) => about === 'volume');
  return (volumes.length > 0 ? volumes : problems).toSorted((a, b) => a.name.localeCompare(b.name));
}

/** Puts together a resolution that has no problems. */
export function resolvedPodOf(
  pod: Pod,
  { containers, ephemeralContainers, volumes, pullCredentials = [] }: Resolution,
  restartPolicy: ResolvedPod['restartPolicy'],
): ResolvedPod {
  const initCount = pod.spec.initContainers?.length ?? 0;
  return {
    ...refOf(pod),
    pod,
    restartPolicy,
    volumes,
    pullCredentials,
    initContainers: containers.slice(0, initCount),
    containers: containers.slice(initCount),
    ...(ephemeralContainers.length > 0 && { ephemeralContainers }),
  };
}
