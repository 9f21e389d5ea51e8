import type { Cause, Container, Feature, Pod } from '../provider/index.js';
import { allContainers, isSidecar } from './pods.js';

export type Volume = NonNullable<Pod['spec']['volumes']>[number];

/** What a provider that declares nothing is taken to honour. */
export const DEFAULT_FEATURES: readonly Feature[] = ['files', 'emptyDir', 'initContainers'];

const VOLUME_FEATURES: Record<string, Feature> = {
  secret: 'files',
  configMap: 'files',
  downwardAPI: 'files',
  projected: 'files',
  emptyDir: 'emptyDir',
  hostPath: 'hostPath',
  persistentVolumeClaim: 'claim',
};
const PROJECTED_KINDS = ['secret', 'configMap', 'downwardAPI', 'serviceAccountToken'];

/** A field of the Pod API, whether a pod uses it, and the feature that honours it, if any does. */
type Use = [field: string, used: unknown, feature?: Feature];

/** Admission adds this volume to nearly every pod, so its presence does not show that the pod needs it. */
export const isAutomaticToken = (volume: Volume): boolean =>
  volume.name.startsWith('kube-api-access-') && volume.projected !== undefined;

/** A kubelet ignores a volume that no container mounts. */
export function mountedVolumes(pod: Pod): Volume[] {
  const mounted = new Set(allContainers(pod).flatMap(({ volumeMounts = [] }) => volumeMounts.map(({ name }) => name)));
  return (pod.spec.volumes ?? []).filter(({ name }) => mounted.has(name));
}

function volumeUses(volume: Volume): Use[] {
  const kinds = Object.keys(volume).filter((key) => key !== 'name');
  const foreign = (volume.projected?.sources ?? [])
    .flatMap((source) => Object.keys(source))
    .filter((kind) => !PROJECTED_KINDS.includes(kind));
  return [...kinds, ...foreign].map((kind) => [`the ${kind} volume "${volume.name}"`, true, VOLUME_FEATURES[kind]]);
}

/** Running without one of these would be unsafe, or would give a wrong result. */
function essentialUses(pod: Pod): Use[] {
  const { initContainers = [], securityContext, resourceClaims } = pod.spec;
  const some = (test: (container: Container) => unknown): boolean => allContainers(pod).some(test);
  return [
    ['securityContext.privileged', some((c) => c.securityContext?.privileged)],
    [
      'securityContext.runAsNonRoot',
      some((c) => c.securityContext?.runAsNonRoot ?? securityContext?.runAsNonRoot),
      'securityContext',
    ],
    ['volumeDevices', some((c) => c.volumeDevices?.length)],
    ['resourceClaims', resourceClaims?.length],
    ['initContainers', initContainers.length, 'initContainers'],
    ['sidecars (init containers with restartPolicy: Always)', initContainers.some(isSidecar), 'sidecars'],
    ...mountedVolumes(pod)
      .filter((volume) => !isAutomaticToken(volume))
      .flatMap(volumeUses),
  ];
}

function dispensableUses(pod: Pod): Use[] {
  const { spec } = pod;
  const containers = allContainers(pod);
  const some = (test: (container: Container) => unknown): boolean => containers.some(test);
  const contexts = [spec.securityContext, ...containers.map((c) => c.securityContext)];
  return [
    [`restartPolicy: ${spec.restartPolicy}`, spec.restartPolicy !== 'Never', 'restarts'],
    ['startupProbe', some((c) => c.startupProbe), 'probes'],
    ['readinessProbe', some((c) => c.readinessProbe), 'probes'],
    ['livenessProbe', some((c) => c.livenessProbe), 'probes'],
    ['lifecycle.postStart', some((c) => c.lifecycle?.postStart), 'hooks'],
    ['lifecycle.preStop', some((c) => c.lifecycle?.preStop), 'hooks'],
    ['hostname', spec.hostname, 'hostname'],
    ['hostAliases', spec.hostAliases?.length, 'hostname'],
    ['securityContext.runAsUser', contexts.some((context) => context?.runAsUser !== undefined), 'securityContext'],
    [
      'securityContext.readOnlyRootFilesystem',
      some((c) => c.securityContext?.readOnlyRootFilesystem),
      'securityContext',
    ],
    [
      'securityContext.capabilities.drop',
      some((c) => c.securityContext?.capabilities?.drop?.length),
      'securityContext',
    ],
    [
      'securityContext.allowPrivilegeEscalation',
      some((c) => c.securityContext?.allowPrivilegeEscalation === false),
      'securityContext',
    ],
    ['emptyDir.sizeLimit', mountedVolumes(pod).some(({ emptyDir }) => emptyDir?.sizeLimit)],
    ['the service account token volume (automountServiceAccountToken)', spec.volumes?.some(isAutomaticToken), 'files'],
    ['securityContext.capabilities.add', some((c) => c.securityContext?.capabilities?.add?.length)],
    ['securityContext.sysctls', spec.securityContext?.sysctls?.length],
    ['securityContext.supplementalGroups', spec.securityContext?.supplementalGroups?.length],
    [
      'securityContext.seccompProfile',
      contexts.some((context) => (context?.seccompProfile?.type ?? 'Unconfined') !== 'Unconfined'),
    ],
    [
      'securityContext.appArmorProfile',
      contexts.some((context) => (context?.appArmorProfile?.type ?? 'Unconfined') !== 'Unconfined'),
    ],
    ['securityContext.seLinuxOptions', contexts.some((context) => context?.seLinuxOptions)],
    [
      'volumeMounts.mountPropagation',
      some((c) => c.volumeMounts?.some(({ mountPropagation = 'None' }) => mountPropagation !== 'None')),
    ],
    [
      'ports.hostPort',
      some((c) => c.ports?.some(({ hostPort, containerPort }) => hostPort && hostPort !== containerPort)),
    ],
    ['shareProcessNamespace', spec.shareProcessNamespace],
    ['hostPID', spec.hostPID],
    ['hostIPC', spec.hostIPC],
    ['dnsConfig', spec.dnsConfig && Object.keys(spec.dnsConfig).length],
    ['subdomain', spec.subdomain],
    ['runtimeClassName', spec.runtimeClassName],
  ];
}

const unmet = (uses: Use[], features: readonly Feature[]): string[] =>
  uses.filter(([, used, feature]) => used && !(feature && features.includes(feature))).map(([field]) => field);

/** Why a provider with these features must not run the pod, if there is a reason. */
export function refusal(pod: Pod, features: readonly Feature[]): Cause | undefined {
  const os = pod.spec.os?.name ?? 'linux';
  if (os !== 'linux')
    return { reason: 'PodOSNotSupported', message: `the pod asks for ${os}, and this node runs linux` };
  const fields = unmet(essentialUses(pod), features);
  if (fields.length === 0) return undefined;
  return {
    reason: 'UnsupportedPodFeature',
    message: `this node cannot honour ${fields.join(', ')}; remove that, or use another node`,
  };
}

/** The fields that the pod would run without. */
export const ignoredFields = (pod: Pod, features: readonly Feature[]): string[] =>
  unmet(dispensableUses(pod), features);
