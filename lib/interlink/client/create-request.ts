import { posix } from 'node:path';
import type {
  Container,
  FilesVolume,
  Mount,
  Pod,
  ResolvedContainer,
  ResolvedPod,
  VolumeFile,
} from '../../provider/index.js';
import { EXPANDED_ANNOTATION } from '../wire.js';
import type { InterlinkSettings } from './options.js';

type VolumeMount = NonNullable<Container['volumeMounts']>[number];

/** Files of one folder, by name. */
type Folder = Map<string, VolumeFile>;

/**
 * Sends every volume of files as Secrets, one for each folder that is mounted. That is the one form that all plugins
 * get right: they drop or garble projected volumes, binary ConfigMaps, `items`, nested paths and `subPath`.
 */
class SecretVolumes {
  readonly #pod: ResolvedPod;
  readonly #folders = new Map<string, { name: string; folder: Folder }>();
  readonly #names: Set<string>;

  constructor(pod: ResolvedPod) {
    this.#pod = pod;
    this.#names = new Set(pod.volumes.filter(({ kind }) => kind !== 'files').map(({ name }) => name));
  }

  mountsFor({ volume: name, path: mountPath, subPath, readOnly }: Mount): VolumeMount[] {
    const volume = this.#pod.volumes.find((candidate) => candidate.name === name);
    if (volume?.kind !== 'files') return [{ name, mountPath, subPath, readOnly }];
    const root = posix.join('/', subPath ?? '', '.');
    const file = volume.files.find(({ path }) => posix.join('/', path) === root);
    if (file) {
      const key = posix.basename(root);
      return [{ name: this.#nameOf(name, root, new Map([[key, file]])), mountPath, subPath: key, readOnly: true }];
    }
    return [...foldersUnder(volume, root)].map(([inner, folder]) => ({
      name: this.#nameOf(name, posix.join(root, inner), folder),
      mountPath: posix.join(mountPath, inner),
      readOnly: true,
    }));
  }

  /** A plugin that ignores `items` gives every file `defaultMode`, so that must let each be used. */
  volumes(): NonNullable<Pod['spec']['volumes']> {
    return [...this.#folders.values()].map(({ name, folder }) => {
      const items = [...folder].map(([key, { mode }]) => ({ key, path: key, mode }));
      return {
        name,
        secret: { secretName: name, defaultMode: items.reduce((all, { mode }) => all | mode, 0) || 0o644, items },
      };
    });
  }

  secrets(): { metadata: { name: string; namespace: string }; type: string; data: Record<string, string> }[] {
    return [...this.#folders.values()].map(({ name, folder }) => ({
      metadata: { name, namespace: this.#pod.namespace },
      type: 'Opaque',
      data: Object.fromEntries([...folder].map(([key, { data }]) => [key, Buffer.from(data).toString('base64')])),
    }));
  }

  #nameOf(volume: string, path: string, folder: Folder): string {
    const known = this.#folders.get(volume + path);
    if (known) return known.name;
    let name = volume;
    for (let suffix = 2; this.#names.has(name); suffix += 1) name = `${volume.slice(0, 56)}-${suffix}`;
    this.#names.add(name);
    this.#folders.set(volume + path, { name, folder });
    return name;
  }
}

/** The folders that hold files, by their path from `root`, outer ones first. */
function foldersUnder({ files }: FilesVolume, root: string): Map<string, Folder> {
  const folders = new Map<string, Folder>();
  const inside = files
    .map((file) => ({ file, path: posix.relative(root, posix.join('/', file.path)) }))
    .filter(({ path }) => !path.startsWith('../'));
  for (const { file, path } of inside.sort((one, other) => one.path.split('/').length - other.path.split('/').length)) {
    const inner = posix.dirname(path);
    folders.set(inner, (folders.get(inner) ?? new Map<string, VolumeFile>()).set(posix.basename(path), file));
  }
  return folders.size > 0 ? folders : new Map([['.', new Map<string, VolumeFile>()]]);
}

function literalContainers(
  resolved: ResolvedContainer[],
  specs: Container[] = [],
  secrets: SecretVolumes,
): Container[] {
  return resolved.map(({ name, image, command, args, env, workingDir, mounts }) => ({
    ...specs.find((spec) => spec.name === name),
    name,
    image,
    command: command.length > 0 ? command : undefined,
    args: args.length > 0 ? args : undefined,
    workingDir,
    envFrom: undefined,
    env: Object.entries(env).map(([variable, value]) => ({ name: variable, value })),
    volumeMounts: mounts.flatMap((mount) => secrets.mountsFor(mount)),
  }));
}

/** The body of a create, for an API server or for a plugin. */
export function createRequest(resolved: ResolvedPod, { peer, jobScriptUrl = '' }: InterlinkSettings): object {
  const { metadata, spec, status } = resolved.pod;
  const files = new SecretVolumes(resolved);
  const initContainers = literalContainers(resolved.initContainers, spec.initContainers, files);
  const containers = literalContainers(resolved.containers, spec.containers, files);
  const others =
    spec.volumes?.filter(({ name }) =>
      resolved.volumes.some((volume) => volume.name === name && volume.kind !== 'files'),
    ) ?? [];
  const pod = {
    metadata: {
      ...metadata,
      managedFields: undefined,
      annotations: { ...metadata.annotations, [EXPANDED_ANNOTATION]: 'true' },
    },
    spec: {
      ...spec,
      restartPolicy: resolved.restartPolicy,
      initContainers,
      containers,
      volumes: [...others, ...files.volumes()],
    },
    status: { ...status, phase: 'Pending' },
  };
  const secrets = files.secrets();
  if (peer === 'api-server')
    return { pod, configmaps: [], secrets, projectedvolumesmaps: [], jobscriptURL: jobScriptUrl };
  const container = [...initContainers, ...containers].map(({ name, volumeMounts = [] }) => {
    const mounted = secrets.filter((secret) => volumeMounts.some((mount) => mount.name === secret.metadata.name));
    return { name, configMaps: [], projectedvolumemaps: [], secrets: mounted, emptyDirs: null };
  });
  return { pod, container, jobConfig: {} };
}
