import { isAutomaticToken, mountedVolumes, type Volume } from '../../common/admission.js';
import { refOf } from '../../common/pods.js';
import { DEFAULT_FILE_MODE, type Source, type SourceKind } from '../../common/projection.js';
import type { Container, Feature, Pod, ResolvedContainer, ResolvedPod, ResolvedVolume } from '../../provider/index.js';
import { checked } from '../../remote/input.js';
import { encodeVolume } from '../../remote/protocol.js';
import { resolvedPodSchema } from '../../remote/schemas.js';
import { EXPANDED_ANNOTATION } from '../wire.js';
import type { CreateRequest } from './requests.js';

interface Inputs {
  pod: Pod;
  sources: { read(kind: SourceKind, ref: { name?: string; optional?: boolean }): Promise<Source | undefined> };
  placement: { hostIP: string; podIP: string; allocatable: Record<string, string> };
  serviceVariables: [];
  volumes: Volume[];
  token(): Promise<never>;
}

/** The library's own resolvers, which follow the kubelet's rules. They are given, since this folder knows nothing of the Kubernetes client. */
export interface Resolvers {
  resolveContainer(container: Container, inputs: Inputs): Promise<ResolvedContainer>;
  resolveVolume(volume: Volume, inputs: Inputs): Promise<ResolvedVolume>;
}

const escaped = (text: string): string => text.replaceAll('$', '$$$$');

/** An interLink node has expanded the values of env, but not the command and arguments. Nothing may be expanded twice. */
function unexpanded(container: Container, { metadata }: Pod): Container {
  const env = container.env?.map((variable) => (variable.value ? { name: variable.name, value: escaped(variable.value) } : variable));
  const words = metadata.annotations?.[EXPANDED_ANNOTATION] && { command: container.command?.map(escaped), args: container.args?.map(escaped) };
  return { ...container, env, ...words };
}

/** The node sends what it could of a projected volume as finished files. The rest of its sources are left to resolve. */
async function volumeOf(volume: Volume, request: CreateRequest, resolve: (volume: Volume) => Promise<ResolvedVolume>): Promise<ResolvedVolume> {
  const sent = request.projected.find(({ metadata }) => metadata.name === volume.name);
  if (!volume.projected || !sent) return resolve(volume);
  const { data = {} } = sent;
  const { sources = [], defaultMode = DEFAULT_FILE_MODE } = volume.projected;
  const unsent = sources.map(({ secret, downwardAPI }) =>
    ({ secret, downwardAPI: { items: downwardAPI?.items?.filter(({ path }) => !Object.hasOwn(data, path)) } }));
  const rest = await resolve({ name: volume.name, projected: { defaultMode, sources: unsent } });
  const items = sources.flatMap(({ configMap, downwardAPI }) => [...configMap?.items ?? [], ...downwardAPI?.items ?? []]);
  const files = Object.entries(data).map(([path, text]) =>
    ({ path, data: Buffer.from(text), mode: items.find((item) => item.path === path)?.mode ?? defaultMode }));
  return { kind: 'files', name: volume.name, files: [...files, ...rest.kind === 'files' ? rest.files : []] };
}

function inputsOf(request: CreateRequest, features: readonly Feature[]): Inputs {
  const { pod } = request;
  // With DisableProjectedVolumes the node withholds the token that nearly every pod has and few need.
  const hasToken = ({ name }: Volume): boolean => features.includes('files') && request.projected.some(({ metadata }) => metadata.name === name);
  const read: Inputs['sources']['read'] = async (kind, { name, optional }) => {
    const sent = request[kind].find(({ metadata }) => metadata.name === name);
    if (!sent && !optional) throw new Error(`the interLink node did not send the ${kind} "${name}": mount it as a volume of its own`);
    return sent;
  };
  return {
    pod,
    sources: { read },
    placement: { hostIP: pod.status?.hostIP ?? '127.0.0.1', podIP: pod.status?.podIP ?? '127.0.0.1', allocatable: {} },
    serviceVariables: [],
    volumes: mountedVolumes(pod).filter((volume) => !isAutomaticToken(volume) || hasToken(volume)),
    token: () => Promise.reject(new Error('the interLink node sent no token: turn its DisableProjectedVolumes off')),
  };
}

/** Containers run once, since an interLink node takes a pod whose containers have stopped for finished. */
export async function resolveSentPod(request: CreateRequest, features: readonly Feature[], resolvers: Resolvers): Promise<ResolvedPod> {
  const { pod } = request;
  const inputs = inputsOf(request, features);
  const resolveAll = (containers: Container[] = []): Promise<ResolvedContainer[]> =>
    Promise.all(containers.map((container) => resolvers.resolveContainer(unexpanded(container, pod), inputs)));
  const resolved: ResolvedPod = {
    ...refOf(pod),
    pod,
    restartPolicy: 'Never',
    initContainers: await resolveAll(pod.spec.initContainers),
    containers: await resolveAll(pod.spec.containers),
    volumes: await Promise.all(inputs.volumes.map((volume) => volumeOf(volume, request, (rest) => resolvers.resolveVolume(rest, inputs)))),
    pullCredentials: [],
  };
  checked(resolvedPodSchema, { ...resolved, volumes: resolved.volumes.map(encodeVolume) }, 'the pod');
  return resolved;
}
