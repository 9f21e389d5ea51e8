import { ignoredFields } from '../../pod-spec/admission.js';
import { allContainers } from '../../pod-spec/pods.js';
import { quantityInNanos } from '../../pod-spec/quantity.js';
import type { Container, Feature, Pod, PodEvent } from '../../provider/index.js';
import { containersWithoutIdentity, ROLE_ANNOTATION } from '../resolve/aws-identity.js';
import type { Problem } from '../resolve/pod-resolver.js';
import { NO_EPHEMERAL_CONTAINERS, statusesOf } from './container-status.js';
import type { Obstacle } from './status.js';

export const warning = (reason: string, message: string, container?: string): PodEvent => ({
  type: 'Warning',
  reason,
  message,
  container,
});

export const FORCE_DELETED = warning(
  'PodForceDeleted',
  'A running pod of this node was force-deleted by someone else, so its work is being killed. ' +
    'If nobody ran "kubectl delete --force", the likely cause is a vcluster that syncs this node\'s pods to its host cluster, ' +
    'or pod garbage collection while the Node was missing',
);

const unsupported = (message: string): PodEvent => warning('UnsupportedPodField', message);

export const ignoredFieldWarnings = (pod: Pod, features: readonly Feature[]): PodEvent[] =>
  ignoredFields(pod, features).map((field) => unsupported(`This node cannot honour ${field}; the pod runs without it`));

function resourcesOf({ resources: { limits = {}, requests = {} } = {} }: Container): string {
  return [limits, requests]
    .map((amounts) =>
      Object.entries(amounts)
        .map(([name, amount]) => `${name}=${quantityInNanos(amount)}`)
        .sort(),
    )
    .join();
}

/** Edits to a pod that the provider already has, which cannot reach it. */
export function editWarnings(pod: Pod, before: Pick<Pod, 'spec'> | undefined): PodEvent[] {
  const running = statusesOf(pod.status);
  const earlier = before ? allContainers(before) : [];
  const edits = allContainers(pod).flatMap((container) => {
    const { name, image } = container;
    const old = earlier.find((other) => other.name === name);
    return [
      ...(running.some((status) => status.name === name && status.image !== image)
        ? [`the image of the container ${name} to ${image}`]
        : []),
      ...(old && resourcesOf(old) !== resourcesOf(container) ? [`the resources of the container ${name}`] : []),
    ];
  });
  return [
    ...edits.map((edit) => unsupported(`This node cannot change ${edit} in place; delete the pod and create it again`)),
    ...(pod.spec.ephemeralContainers?.length ? [unsupported(NO_EPHEMERAL_CONTAINERS)] : []),
  ];
}

export function identityWarning(pod: Pod, account: Record<string, string>): PodEvent | undefined {
  const names = containersWithoutIdentity(pod).map(({ name }) => name);
  if (!account[ROLE_ANNOTATION] || names.length === 0) return undefined;
  return warning(
    'IdentityNotInjected',
    `The ServiceAccount ${pod.spec.serviceAccountName} has ${ROLE_ANNOTATION}, but the identity webhook gave ` +
      `no AWS identity to the containers [${names.join(' ')}]; it can miss an account created a moment before the pod. ` +
      "Create the pod again, or turn on the node's injectAwsIdentity setting",
  );
}

/** The kubelet's event for something that cannot be resolved. */
export function problemEvent({ about, name, message }: Problem): PodEvent {
  if (about === 'volume') return warning('FailedMount', `MountVolume.SetUp failed for volume "${name}" : ${message}`);
  return about === 'container'
    ? warning('Failed', `Error: ${message}`, name)
    : warning('FailedToRetrieveImagePullSecret', message);
}

/** A kubelet turns to containers only once all volumes are there, so their problems show only then. */
export function obstacleOf(problems: Problem[]): { obstacle: Obstacle; events: PodEvent[] } {
  const volumes = problems.filter(({ about }) => about === 'volume');
  const shown = (volumes.length > 0 ? volumes : problems).toSorted((a, b) => a.name.localeCompare(b.name));
  const events = shown.map(problemEvent);
  const configErrors = new Map(
    shown.filter(({ about }) => about === 'container').map(({ name, message }) => [name, message]),
  );
  return { obstacle: { message: events.map(({ message }) => message).join('; '), configErrors }, events };
}

/** Agents such as kube-proxy tolerate every taint, and must not land in a batch queue. Failing them would only bring new ones. */
export function daemonSetHold({ metadata, spec }: Pod, taintKeys: string[]): Obstacle | undefined {
  const tolerations = spec.tolerations ?? [];
  const isAgent =
    metadata.ownerReferences?.some(({ kind }) => kind === 'DaemonSet') && tolerations.some(({ key }) => !key);
  if (!isAgent || tolerations.some(({ key = '' }) => taintKeys.includes(key))) return undefined;
  return {
    reason: 'DaemonSetPodHeld',
    message:
      "This is a virtual node, and the pod's DaemonSet reached it only by tolerating every taint, so the pod is not run. " +
      'To keep it away, add a node affinity of "type NotIn (virtual-kubelet)"; to run it, tolerate the node\'s taint by its key',
  };
}
