import { isAutomaticToken, mountedVolumes, type Volume } from '../../pod-spec/admission.js';
import { fieldValue, resourceValue } from '../../pod-spec/downward.js';
import { expand } from '../../pod-spec/expand.js';
import { resolveMounts } from '../../pod-spec/mounts.js';
import { refOf } from '../../pod-spec/pods.js';
import { DEFAULT_FILE_MODE } from '../../pod-spec/projection.js';
import { resolveVolume, type VolumeInputs } from '../../pod-spec/volumes.js';
import type { Container, Feature, ResolvedContainer, ResolvedPod, ResolvedVolume } from '../../provider/index.js';
import { checked } from '../../link/input.js';
import { encodeVolume } from '../../link/content.js';
import { resolvedPodSchema } from '../../link/schemas.js';
import { EXPANDED_ANNOTATION } from '../wire.js';
import type { CreateRequest } from './requests.js';

/**
 * An interLink node sends values. A reference that it left, and that the Pod alone cannot answer, must not become an
 * empty value.
 */
function envOf(container: Container, { pod, placement }: VolumeInputs): Map<string, string> {
  if (container.envFrom?.length)
    throw new Error(`the interLink node did not resolve the envFrom of the container ${container.name}`);
  return new Map(
    container.env?.flatMap(({ name, value = '', valueFrom }): [string, string][] => {
      if (value !== '' || !valueFrom) return [[name, value]];
      const { fieldRef, resourceFieldRef, secretKeyRef, configMapKeyRef } = valueFrom;
      if (fieldRef) return [[name, fieldValue(pod, fieldRef.fieldPath, placement)]];
      if (resourceFieldRef)
        return [[name, resourceValue(pod, { containerName: container.name, ...resourceFieldRef }, placement)]];
      if ((secretKeyRef ?? configMapKeyRef)?.optional) return [];
      throw new Error(`the interLink node did not resolve the variable ${name}`);
    }),
  );
}

/** An interLink node has expanded `$(NAME)` in env, but not in the command and arguments. */
function containerOf(container: Container, volumes: Volume[], inputs: VolumeInputs): ResolvedContainer {
  const { name, image = '', command = [], args = [], workingDir } = container;
  const env = envOf(container, inputs);
  const isExpanded = inputs.pod.metadata.annotations?.[EXPANDED_ANNOTATION] !== undefined;
  const final = (words: string[]): string[] =>
    isExpanded ? words : words.map((word) => expand(word, (variable) => env.get(variable)));
  const mounts = resolveMounts(container, env, volumes);
  return { name, image, command: final(command), args: final(args), env: Object.fromEntries(env), workingDir, mounts };
}

/**
 * The node sends what it could of a projected volume as finished files. The rest of its sources are left to resolve.
 */
async function volumeOf(volume: Volume, request: CreateRequest, inputs: VolumeInputs): Promise<ResolvedVolume> {
  const sent = request.projected.find(({ metadata }) => metadata.name === volume.name);
  if (!volume.projected || !sent) return resolveVolume(volume, inputs);
  const { data = {} } = sent;
  const { sources = [], defaultMode = DEFAULT_FILE_MODE } = volume.projected;
  const unsent = sources.map(({ secret, downwardAPI }) => ({
    secret,
    downwardAPI: { items: downwardAPI?.items?.filter(({ path }) => !Object.hasOwn(data, path)) },
  }));
  const rest = await resolveVolume({ name: volume.name, projected: { defaultMode, sources: unsent } }, inputs);
  const items = sources.flatMap(({ configMap, downwardAPI }) => [
    ...(configMap?.items ?? []),
    ...(downwardAPI?.items ?? []),
  ]);
  const files = Object.entries(data).map(([path, text]) => ({
    path,
    data: Buffer.from(text),
    mode: items.find((item) => item.path === path)?.mode ?? defaultMode,
  }));
  return { kind: 'files', name: volume.name, files: [...files, ...(rest.kind === 'files' ? rest.files : [])] };
}

function inputsOf(request: CreateRequest): VolumeInputs {
  const { pod } = request;
  return {
    pod,
    sources: {
      async read(kind, { name, optional }) {
        const sent = request[kind].find(({ metadata }) => metadata.name === name);
        if (!sent && !optional)
          throw new Error(`the interLink node did not send the ${kind} "${name}": mount it as a volume of its own`);
        return sent;
      },
    },
    placement: { hostIP: pod.status?.hostIP ?? '127.0.0.1', podIP: pod.status?.podIP ?? '127.0.0.1', allocatable: {} },
    token: () => Promise.reject(new Error('the interLink node sent no token: turn its DisableProjectedVolumes off')),
  };
}

/** Containers run once, since an interLink node takes a pod whose containers have stopped for finished. */
export async function resolveSentPod(request: CreateRequest, features: readonly Feature[]): Promise<ResolvedPod> {
  const { pod } = request;
  const inputs = inputsOf(request);
  // With DisableProjectedVolumes the node withholds the token that nearly every pod has and few need.
  const hasToken = ({ name }: Volume): boolean =>
    features.includes('files') && request.projected.some(({ metadata }) => metadata.name === name);
  const volumes = mountedVolumes(pod).filter((volume) => !isAutomaticToken(volume) || hasToken(volume));
  const resolved: ResolvedPod = {
    ...refOf(pod),
    pod,
    restartPolicy: 'Never',
    initContainers: pod.spec.initContainers?.map((container) => containerOf(container, volumes, inputs)) ?? [],
    containers: pod.spec.containers.map((container) => containerOf(container, volumes, inputs)),
    volumes: await Promise.all(volumes.map((volume) => volumeOf(volume, request, inputs))),
    pullCredentials: [],
  };
  checked(resolvedPodSchema, { ...resolved, volumes: resolved.volumes.map(encodeVolume) }, 'the pod');
  return resolved;
}
