import type { Cause, Container, Feature, Pod } from '../provider/index.js';
import {
  CONTAINER,
  type FieldRule,
  INIT_CONTAINER,
  type FieldOutcome,
  POD_SPEC,
  PROJECTED_KINDS,
  VOLUME_FEATURES,
} from './field-rules.js';
import { allContainers } from './pods.js';

export type Volume = NonNullable<Pod['spec']['volumes']>[number];

/** What a provider that declares nothing is taken to honour. */
export const DEFAULT_FEATURES: readonly Feature[] = ['files', 'emptyDir', 'initContainers'];

/** A field that a pod uses, the feature that honours it if any does, and what happens without that feature. */
interface Use {
  field: string;
  otherwise: FieldOutcome;
  feature?: Feature;
}

/** Admission adds this volume to nearly every pod, so its presence does not show that the pod needs it. */
export const isAutomaticToken = (volume: Volume): boolean =>
  volume.name.startsWith('kube-api-access-') && volume.projected !== undefined;

/** A kubelet ignores a volume that no container mounts. */
export function mountedVolumes(pod: Pod): Volume[] {
  const mounts = allContainers(pod).flatMap(({ volumeMounts = [] }) => volumeMounts);
  const mounted = new Set(mounts.map(({ name }) => name));
  return (pod.spec.volumes ?? []).filter(({ name }) => mounted.has(name));
}

function asksForSomething(value: unknown): boolean {
  if (typeof value === 'object' && value !== null) return Object.keys(value).length > 0;
  return value !== false && value !== '';
}

function usesOfField(rule: FieldRule, value: unknown, parent: object, path: string): Use[] {
  const { otherwise, feature, when = asksForSomething, label } = rule;
  if (rule.fields) return [value].flat().flatMap((item) => usesIn(item as object, rule, `${path}.`));
  if (otherwise === undefined || !when(value as never, parent as never)) return [];
  return [{ field: label?.(value as never) ?? path, otherwise, feature }];
}

function usesIn(object: object, { fields = {}, others = 'warn' }: FieldRule, prefix = ''): Use[] {
  return Object.entries(object).flatMap(([name, value]: [string, unknown]) => {
    if (value === undefined || value === null) return [];
    const rules = Object.hasOwn(fields, name) ? [fields[name] ?? []].flat() : [{ otherwise: others }];
    return rules.flatMap((rule) => usesOfField(rule, value, object, prefix + name));
  });
}

function usesOfVolume(volume: Volume): Use[] {
  if (isAutomaticToken(volume)) {
    const field = 'the service account token volume (automountServiceAccountToken)';
    return [{ field, otherwise: 'warn', feature: 'files' }];
  }
  const ownKinds = Object.keys(volume).filter((key) => key !== 'name');
  const sourceKinds = (volume.projected?.sources ?? []).flatMap((source) => Object.keys(source));
  const kinds = [...ownKinds, ...sourceKinds.filter((kind) => !PROJECTED_KINDS.includes(kind))];
  const uses = kinds.map((kind): Use => ({
    field: `the ${kind} volume "${volume.name}"`,
    otherwise: 'refuse',
    feature: VOLUME_FEATURES[kind],
  }));
  const { sizeLimit, medium } = volume.emptyDir ?? {};
  if (sizeLimit) uses.push({ field: 'emptyDir.sizeLimit', otherwise: 'warn', feature: 'ephemeralStorage' });
  if (medium && medium !== 'Memory') uses.push({ field: `emptyDir.medium: ${medium}`, otherwise: 'warn' });
  return uses;
}

function usesOf(pod: Pod): Use[] {
  const { spec } = pod;
  const uses = [
    ...usesIn(spec, { fields: POD_SPEC }),
    ...(spec.initContainers ?? []).flatMap((container) => usesIn(container, { fields: INIT_CONTAINER })),
    ...spec.containers.flatMap((container) => usesIn(container, { fields: CONTAINER })),
    ...mountedVolumes(pod).flatMap(usesOfVolume),
  ];
  const mustNotBeRoot = ({ securityContext }: Container): boolean | undefined =>
    securityContext?.runAsNonRoot ?? spec.securityContext?.runAsNonRoot;
  if (allContainers(pod).some(mustNotBeRoot)) {
    uses.push({ field: 'securityContext.runAsNonRoot', otherwise: 'refuse', feature: 'securityContext' });
  }
  return uses;
}

function unmet(uses: Use[], outcome: FieldOutcome, features: readonly Feature[]): string[] {
  const isMet = ({ feature }: Use): boolean => feature !== undefined && features.includes(feature);
  const fields = uses.filter((use) => use.otherwise === outcome && !isMet(use)).map(({ field }) => field);
  return [...new Set(fields)];
}

/** Why a provider with these features must not run the pod, if there is a reason. */
export function refusal(pod: Pod, features: readonly Feature[]): Cause | undefined {
  const os = pod.spec.os?.name ?? 'linux';
  if (os !== 'linux') {
    return { reason: 'PodOSNotSupported', message: `the pod asks for ${os}, and this node runs linux` };
  }
  const fields = unmet(usesOf(pod), 'refuse', features);
  if (fields.length === 0) return undefined;
  return {
    reason: 'UnsupportedPodFeature',
    message: `this node cannot honour ${fields.join(', ')}; remove that, or use another node`,
  };
}

/** The fields that the pod would run without. */
export const ignoredFields = (pod: Pod, features: readonly Feature[]): string[] => unmet(usesOf(pod), 'warn', features);

/** The fields of an ephemeral container that it would run without. The pod runs already, so none refuses it. */
export function ignoredFieldsOfEphemeral(container: Container, features: readonly Feature[]): string[] {
  const uses = usesIn(container, { fields: { ...CONTAINER, targetContainerName: {} } });
  return [...unmet(uses, 'refuse', features), ...unmet(uses, 'warn', features)];
}
