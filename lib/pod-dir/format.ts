import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type {
  FilesVolume,
  Pod,
  PodReport,
  PodUpdate,
  PullCredential,
  ResolvedContainer,
  ResolvedPod,
} from '../provider/index.js';
import { ifAbsent, makeFolder, readJson, revalidate, writeAtomically } from './files.js';

/** Rises when a reader of the older format would misread a pod directory. */
export const FORMAT_VERSION = 1;

/** The names inside a pod directory. All that is under `secret` goes when the pod ends. */
export const FILES = {
  record: 'pod.json',
  plan: 'plan.json',
  claim: 'claim.json',
  stop: 'stop.json',
  status: 'status.json',
  logs: 'logs',
  sharedVolumes: 'volumes',
  secret: 'secret',
  key: 'secret/key',
  resolved: 'secret/resolved.json',
  updates: 'secret/updates',
  edits: 'secret/edits',
  fileVolumes: 'secret/volumes',
} as const;

/** The folder, beside the pod directories, in which executors leave their addresses. */
export const WATCHERS = '.watchers';

/** What a pod directory says of its pod for as long as it exists. */
export interface PodRecord {
  version: number;
  uid: string;
  namespace: string;
  name: string;
  createdAt: string;
  pod: Pod;
  /** The id in the marker of its store. Version 0.1.0 wrote none. */
  store?: string;
}

/** Who has the one right to run the pod. */
export interface RunClaim {
  by: 'runner' | 'executor';
  /** Tells claimants apart. */
  id: string;
  /** For a runner: where it runs, and its process. */
  host?: string;
  pid?: number;
}

/** A request to end the pod. */
export interface StopRequest {
  graceSeconds: number;
  /** By the executor's clock, and compared only with others of its kind. */
  deadlineMs: number;
}

/** Where something listens. */
export interface Endpoint {
  host: string;
  port: number;
}

/**
 * What the runner says of its pod: the parts of a `PodReport` that it knows.
 * `done` is true only once nothing runs and logs are whole.
 */
export interface RunnerStatus extends Pick<
  PodReport,
  'containers' | 'host' | 'podIP' | 'failure' | 'events' | 'waiting' | 'details'
> {
  /** Rises with every change. A runner that cannot claim the directory yet, and so has run nothing, sends 0. */
  revision: number;
  done: boolean;
  /** Where the runner takes the executor's requests. */
  endpoint?: Endpoint;
  /** The runner waits for the node to open the pod's network stream. */
  wantsNetwork?: boolean;
}

type UpdateEntry =
  | { volume: FilesVolume }
  | { container: ResolvedContainer }
  | { pullCredentials: PullCredential[] }
  | { ephemeralContainer: ResolvedContainer }
  | { pod: Pod };

/** JSON in which the bytes of volume files are base64. */
export const encode = (value: unknown): string =>
  JSON.stringify(value, function (this: Record<string, unknown>, key, item: unknown) {
    const original = this[key];
    return original instanceof Uint8Array ? Buffer.from(original).toString('base64') : item;
  });

const decodeVolume = (volume: FilesVolume): FilesVolume => ({
  ...volume,
  files: volume.files.map((file) => ({ ...file, data: Buffer.from(file.data as unknown as string, 'base64') })),
});

/** Refuses a name that would lead out of its folder. */
export function fileName(name: string): string {
  if (!/^\w[\w.-]{0,199}$/.test(name))
    throw new Error(`${JSON.stringify(name)} cannot name a file: expected letters, digits, "_", "." and "-"`);
  return name;
}

export async function readRecord(directory: string): Promise<PodRecord | undefined> {
  const record = await readJson<PodRecord>(join(directory, FILES.record));
  if (record === undefined || record.version <= FORMAT_VERSION) return record;
  const versions = `has format version ${record.version}, and this podferry reads up to ${FORMAT_VERSION}`;
  throw new Error(`${directory} ${versions}: upgrade podferry`);
}

/**
 * Each entry has a file of its own, so writers that race never lose each other's entries.
 * The kinds that a runner of 0.1.0 would fail on are kept in `edits`, where it does not look.
 */
export async function writeUpdate(directory: string, update: PodUpdate): Promise<void> {
  const { volumes, containers, ephemeralContainers = [], pullCredentials, pod } = update;
  const write = (folder: string, name: string, entry: UpdateEntry): Promise<void> =>
    writeAtomically(join(directory, folder, `${fileName(name)}.json`), encode(entry), { sync: true });
  if (pod || ephemeralContainers.length > 0) await makeFolder(join(directory, FILES.edits));
  // First, so that a runner that finds a new container also finds its spec.
  if (pod) await write(FILES.edits, 'pod', { pod });
  await Promise.all([
    ...volumes.map((volume) => write(FILES.updates, `volume.${volume.name}`, { volume })),
    ...(pullCredentials ? [write(FILES.updates, 'credentials', { pullCredentials })] : []),
  ]);
  await Promise.all([
    ...containers.map((container) => write(FILES.updates, `container.${container.name}`, { container })),
    ...ephemeralContainers.map((each) => write(FILES.edits, `container.${each.name}`, { ephemeralContainer: each })),
  ]);
}

function withEntry(pod: ResolvedPod, entry: UpdateEntry): ResolvedPod {
  const swap = <T extends { name: string }>(items: T[], next: T): T[] =>
    items.map((item) => (item.name === next.name ? next : item));
  const put = <T extends { name: string }>(items: T[], next: T): T[] =>
    items.some(({ name }) => name === next.name) ? swap(items, next) : [...items, next];
  // An ephemeral container may mount a volume that no other does.
  if ('volume' in entry) return { ...pod, volumes: put(pod.volumes, decodeVolume(entry.volume)) };
  if ('pullCredentials' in entry || 'pod' in entry) return { ...pod, ...entry };
  if ('ephemeralContainer' in entry) {
    return { ...pod, ephemeralContainers: put(pod.ephemeralContainers ?? [], entry.ephemeralContainer) };
  }
  return {
    ...pod,
    initContainers: swap(pod.initContainers, entry.container),
    containers: swap(pod.containers, entry.container),
  };
}

async function jsonFilesIn(folder: string): Promise<string[]> {
  const names = (await readdir(folder).catch(ifAbsent)) ?? [];
  return names.filter((name) => name.endsWith('.json')).map((name) => join(folder, name));
}

/** The files of the updates so far. */
export async function updateFiles(directory: string): Promise<string[]> {
  const folders = [FILES.updates, FILES.edits].map((name) => join(directory, name));
  return (await Promise.all(folders.map(jsonFilesIn))).flat();
}

/** The pod with every update applied, or `undefined` once its secrets are removed. */
export async function readResolved(directory: string): Promise<ResolvedPod | undefined> {
  const entries = await Promise.all((await updateFiles(directory)).map((path) => readJson<UpdateEntry>(path)));
  const [record, stored] = await Promise.all([
    readRecord(directory),
    readJson<ResolvedPod>(join(directory, FILES.resolved)),
  ]);
  if (record === undefined || stored === undefined) return undefined;
  const volumes = stored.volumes.map((volume) => (volume.kind === 'files' ? decodeVolume(volume) : volume));
  return entries.filter((entry) => entry !== undefined).reduce(withEntry, { ...stored, volumes, pod: record.pod });
}

/** Reads a file that another host may just have replaced. */
export async function readFresh<T>(directory: string, name: string): Promise<T | undefined> {
  await revalidate(directory);
  return readJson<T>(join(directory, name));
}
