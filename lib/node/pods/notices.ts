import { ignoredFields, ignoredFieldsOfEphemeral } from '../../pod-spec/admission.js';
import { allContainers } from '../../pod-spec/pods.js';
import { quantityInNanos } from '../../pod-spec/quantity.js';
import type { Container, Feature, Pod, PodEvent } from '../../provider/index.js';
import { type Problem, problemEvent, shownProblems } from '../resolve/resolution.js';
import { NO_EPHEMERAL_CONTAINERS, statusesOf } from './container-status.js';
import type { Obstacle } from './status.js';

/** Where providers look for a pod's settings. They read them once, when the pod is handed over. */
const SETTINGS_ANNOTATION = /^([^/]*\.)?(vk\.io|podferry)\//;

export const warning = (reason: string, message: string): PodEvent => ({ type: 'Warning', reason, message });

export const FORCE_DELETED = warning(
  'PodForceDeleted',
  'A running pod of this node was force-deleted by someone else, so its work is being killed. If nobody ran ' +
    '"kubectl delete --force", the likely cause is a vcluster that syncs this node\'s pods to its host cluster, ' +
    'or pod garbage collection while the Node was missing',
);

const unsupported = (message: string): PodEvent => warning('UnsupportedPodField', message);

const cannotChange = (what: string): PodEvent =>
  unsupported(`This node cannot change ${what} in place; delete the pod and create it again`);

export const ignoredFieldWarnings = (pod: Pod, features: readonly Feature[]): PodEvent[] =>
  ignoredFields(pod, features).map((field) => unsupported(`This node cannot honour ${field}; the pod runs without it`));

export const staleVolumeWarning = (name: string): PodEvent =>
  warning(
    'VolumeNotUpdated',
    `The volume "${name}" has a renewed token or changed files, but this node's provider cannot update a pod`,
  );

function amountsOf({ limits = {}, requests = {} }: Container['resources'] = {}): string {
  const spelt = (amounts: Record<string, string>): string[] =>
    Object.entries(amounts).map(([name, amount]) => `${name}=${quantityInNanos(amount)}`);
  return JSON.stringify([spelt(limits).sort(), spelt(requests).sort()]);
}

function imageWarnings(pod: Pod, before = pod.spec): PodEvent[] {
  const sources = [...allContainers({ spec: before }), ...statusesOf(pod.status)];
  const given = new Map(sources.map(({ name, image }) => [name, image]));
  const edited = allContainers(pod).filter(({ name, image }) => given.get(name) !== image);
  return edited.map(({ name, image }) => cannotChange(`the image of the container ${name} to ${image}`));
}

function resizeWarnings({ spec }: Pod, before: Pod['spec']): PodEvent[] {
  const earlier = new Map(allContainers({ spec: before }).map(({ name, resources }) => [name, amountsOf(resources)]));
  const resized = allContainers({ spec }).filter(({ name, resources }) => earlier.get(name) !== amountsOf(resources));
  const warnings = resized.map(({ name }) => cannotChange(`the resources of the container ${name}`));
  if (amountsOf(spec.resources) !== amountsOf(before.resources)) warnings.push(cannotChange("the pod's resources"));
  return warnings;
}

function ephemeralWarnings({ spec, status }: Pod, features: readonly Feature[]): PodEvent[] {
  const isNew = ({ name }: Container): boolean =>
    !status?.ephemeralContainerStatuses?.some((shown) => shown.name === name && shown.containerID);
  const containers = spec.ephemeralContainers?.filter(isNew) ?? [];
  if (containers.length === 0) return [];
  if (!features.includes('ephemeralContainers')) return [unsupported(NO_EPHEMERAL_CONTAINERS)];
  return containers.flatMap((container) =>
    ignoredFieldsOfEphemeral(container, features).map((field) =>
      unsupported(`This node cannot honour ${field}; the container ${container.name} runs without it`),
    ),
  );
}

/** Edits to the spec of a pod that the provider already has, which cannot reach it. */
export function editWarnings(pod: Pod, before: Pod['spec'] | undefined, features: readonly Feature[]): PodEvent[] {
  return [
    ...(features.includes('imageChanges') ? [] : imageWarnings(pod, before)),
    ...(before ? resizeWarnings(pod, before) : []),
    ...ephemeralWarnings(pod, features),
  ];
}

/** The annotations that were added, changed or removed. */
export function changedAnnotations(before: Pod, after: Pod): string[] {
  const earlier = before.metadata.annotations ?? {};
  const present = after.metadata.annotations ?? {};
  return Object.keys({ ...earlier, ...present }).filter((key) => earlier[key] !== present[key]);
}

export function annotationWarnings(changedKeys: string[]): PodEvent[] {
  const settings = changedKeys.filter((key) => SETTINGS_ANNOTATION.test(key));
  return settings.map((key) =>
    unsupported(`The change to the annotation ${key} has no effect on this pod; delete the pod and create it again`),
  );
}

export function obstacleOf(problems: Problem[]): { obstacle: Obstacle; events: PodEvent[] } {
  const shown = shownProblems(problems);
  const events = shown.map(problemEvent);
  const ofContainers = shown.filter(({ about }) => about === 'container');
  const configErrors = new Map(ofContainers.map(({ name, message }) => [name, message]));
  return { obstacle: { message: events.map(({ message }) => message).join('; '), configErrors }, events };
}

export const backoffHold = (waitMs: number): Obstacle => ({
  reason: 'CrashLoopBackOff',
  message: `back-off ${Math.ceil(waitMs / 1000)}s before starting this pod, since the one that it replaces ended early`,
});

/**
 * Agents such as kube-proxy tolerate every taint, and must not land in a batch queue. Failing them would only bring
 * new ones.
 */
export function daemonSetHold({ metadata, spec }: Pod, taintKeys: string[]): Obstacle | undefined {
  const tolerations = spec.tolerations ?? [];
  const hasDaemonSet = metadata.ownerReferences?.some(({ kind }) => kind === 'DaemonSet');
  const toleratesAll = tolerations.some(({ key }) => !key);
  const namesOurTaint = tolerations.some(({ key = '' }) => taintKeys.includes(key));
  if (!hasDaemonSet || !toleratesAll || namesOurTaint) return undefined;
  return {
    reason: 'DaemonSetPodHeld',
    message:
      "This is a virtual node, and the pod's DaemonSet reached it only by tolerating every taint, so the pod is not " +
      'run. To keep it away, add a node affinity of "type NotIn (virtual-kubelet)"; to run it, tolerate the node\'s ' +
      'taint by its key',
  };
}
