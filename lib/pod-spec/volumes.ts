import type { Volume } from './admission.js';
import { allContainers } from './pods.js';
import { DEFAULT_FILE_MODE, type Projection, projectFiles, type SourceKind, type SourceReader } from './projection.js';
import { parseQuantity } from './quantity.js';
import type { Pod, ResolvedVolume, VolumeFile } from '../provider/index.js';
import { fieldValue, type HostFacts, resourceValue } from './downward.js';

type ProjectedSource = NonNullable<NonNullable<Volume['projected']>['sources']>[number];
export type TokenProjection = NonNullable<ProjectedSource['serviceAccountToken']>;

const GROUP_READ = 0o440;
const OWNER_ONLY = 0o600;

/** All that a volume is resolved against. */
export interface VolumeInputs {
  pod: Pod;
  sources: SourceReader;
  placement: HostFacts;
  token(projection: TokenProjection): Promise<{ token: string; expiresAt: Date }>;
}

async function objectFiles(
  kind: SourceKind,
  ref: Projection & { name?: string },
  mode: number,
  inputs: VolumeInputs,
): Promise<VolumeFile[]> {
  const source = await inputs.sources.read(
    kind,
    ref,
    ref.items?.map(({ key }) => key),
  );
  return source ? projectFiles(kind, source, ref, mode) : [];
}

/** A kubelet narrows a token's mode when it knows who will read it. */
function tokenIsPrivate(pod: Pod): boolean {
  const { fsGroup, runAsUser } = pod.spec.securityContext ?? {};
  const users = new Set(allContainers(pod).map(({ securityContext }) => securityContext?.runAsUser ?? runAsUser));
  return fsGroup !== undefined || (users.size === 1 && !users.has(undefined));
}

async function sourceFiles(source: ProjectedSource, defaultMode: number, inputs: VolumeInputs): Promise<VolumeFile[]> {
  const { pod, placement } = inputs;
  if (source.secret) return objectFiles('secret', source.secret, defaultMode, inputs);
  if (source.configMap) return objectFiles('configmap', source.configMap, defaultMode, inputs);
  if (source.serviceAccountToken) {
    const { token, expiresAt } = await inputs.token(source.serviceAccountToken);
    const mode = tokenIsPrivate(pod) ? OWNER_ONLY : defaultMode;
    return [
      { path: source.serviceAccountToken.path, data: Buffer.from(token), mode, expiresAt: expiresAt.toISOString() },
    ];
  }
  return (source.downwardAPI?.items ?? []).map(({ path, mode = defaultMode, fieldRef, resourceFieldRef }) => {
    const text = resourceFieldRef
      ? resourceValue(pod, resourceFieldRef, placement)
      : fieldValue(pod, fieldRef?.fieldPath ?? '', placement);
    return { path, data: Buffer.from(text), mode };
  });
}

/** A secret, configMap or downwardAPI volume is a projected one with a single source. */
function asProjected({ projected, secret, configMap, downwardAPI }: Volume): NonNullable<Volume['projected']> {
  const source = { secret: secret && { ...secret, name: secret.secretName }, configMap, downwardAPI };
  return projected ?? { defaultMode: (secret ?? configMap ?? downwardAPI)?.defaultMode, sources: [source] };
}

async function volumeFiles(volume: Volume, inputs: VolumeInputs): Promise<VolumeFile[]> {
  const { sources = [], defaultMode = DEFAULT_FILE_MODE } = asProjected(volume);
  const added = inputs.pod.spec.securityContext?.fsGroup === undefined ? 0 : GROUP_READ;
  const byPath = new Map<string, VolumeFile>();
  // Settled first, so that the failure shown is that of the first source and not of the quickest.
  for (const result of await Promise.allSettled(sources.map((source) => sourceFiles(source, defaultMode, inputs)))) {
    if (result.status === 'rejected') throw result.reason;
    for (const file of result.value) {
      const path = file.path
        .split('/')
        .filter((part) => part !== '' && part !== '.')
        .join('/');
      byPath.set(path, { ...file, path, mode: file.mode | added });
    }
  }
  return [...byPath.values()];
}

/** A volume of a kind that admission let through, with its files if it has any. */
export async function resolveVolume(volume: Volume, inputs: VolumeInputs): Promise<ResolvedVolume> {
  const { name, emptyDir, hostPath, persistentVolumeClaim } = volume;
  if (hostPath) return { kind: 'hostPath', name, path: hostPath.path, type: hostPath.type ?? '' };
  if (persistentVolumeClaim) return { kind: 'claim', name, claimName: persistentVolumeClaim.claimName };
  // Kubernetes names the claim of a generic ephemeral volume after the pod and the volume.
  if (volume.ephemeral) return { kind: 'claim', name, claimName: `${inputs.pod.metadata.name}-${name}` };
  if (!emptyDir) return { kind: 'files', name, files: await volumeFiles(volume, inputs) };
  const sizeLimitBytes = Math.ceil(parseQuantity(emptyDir.sizeLimit ?? '0'));
  return {
    kind: 'emptyDir',
    name,
    memory: emptyDir.medium === 'Memory',
    ...(sizeLimitBytes > 0 && { sizeLimitBytes }),
  };
}
