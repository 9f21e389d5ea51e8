import { execFile } from 'node:child_process';
import { pause } from '../../common/time.js';
import type { Container, ResolvedPod, ResolvedVolume } from '../../provider/index.js';
import { isSidecar } from '../../pod-spec/pods.js';
import { parseQuantity } from '../../pod-spec/quantity.js';

type EmptyDir = Extract<ResolvedVolume, { kind: 'emptyDir' }>;

const LEAST_INTERVAL_MS = 2000;
/** Walking many files is costly, so it gets one part in so many of the time. */
const REST_FACTOR = 20;

/** Where a pod writes on its host. */
export interface PodStorage {
  /** Goes before a command to let it read all of the pod's files. */
  asOwner: string[];
  writableLayer(container: string): string | undefined;
  logBytes(container: string): number;
  emptyDir(volume: EmptyDir): string;
}

/** A limit on what some folders and logs hold together. */
interface StorageLimit {
  bytes: number;
  folders: (string | undefined)[];
  logBytes: number;
  /** In the kubelet's words. */
  breach: string;
}

const limitOf = ({ resources }: Container): string | undefined => resources?.limits?.['ephemeral-storage'];
const bytesOf = (container: Container): number => parseQuantity(limitOf(container) ?? '0');
const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

/** The most that the containers which run at one time may use. */
function podLimitBytes({ initContainers = [], containers }: ResolvedPod['pod']['spec']): number {
  const stages = initContainers.map((init, i) => [...initContainers.slice(0, i).filter(isSidecar), init]);
  stages.push([...initContainers.filter(isSidecar), ...containers]);
  return Math.max(...stages.map((stage) => sum(stage.map(bytesOf))));
}

function limitsOf({ pod: { spec }, volumes }: ResolvedPod, storage: PodStorage): StorageLimit[] {
  const emptyDirs = volumes.filter((volume) => volume.kind === 'emptyDir');
  const containers = [...(spec.initContainers ?? []), ...spec.containers];
  const sizeLimit = (name: string): string | undefined =>
    spec.volumes?.find((volume) => volume.name === name)?.emptyDir?.sizeLimit;
  const ofVolumes = emptyDirs.map((volume) => ({
    bytes: volume.sizeLimitBytes ?? 0,
    folders: [storage.emptyDir(volume)],
    logBytes: 0,
    breach: `Usage of EmptyDir volume "${volume.name}" exceeds the limit "${sizeLimit(volume.name)}".`,
  }));
  const ofContainers = containers.map((container) => ({
    bytes: bytesOf(container),
    folders: [storage.writableLayer(container.name)],
    logBytes: storage.logBytes(container.name),
    breach: `Container ${container.name} exceeded its local ephemeral storage limit "${limitOf(container)}".`,
  }));
  const bytes = podLimitBytes(spec);
  const onDisk = emptyDirs.filter(({ memory }) => !memory).map((volume) => storage.emptyDir(volume));
  const ofPod = {
    bytes,
    folders: [...onDisk, ...ofContainers.flatMap(({ folders }) => folders)],
    logBytes: sum(ofContainers.map(({ logBytes }) => logBytes)),
    breach: `Pod ephemeral local storage usage exceeds the total limit of containers, ${bytes} bytes.`,
  };
  return [...ofVolumes, ...ofContainers, ofPod].filter((limit) => limit.bytes > 0);
}

/** What a folder takes on its disk. `du` also fails when a file goes while it counts, and its sum still holds then. */
function usedBytes(folder: string, asOwner: string[]): Promise<number> {
  const [program = '', ...args] = [...asOwner, 'du', '-skx', '--', folder];
  return new Promise((resolve) => {
    execFile(program, args, (_error, stdout) => resolve(1024 * (parseInt(stdout, 10) || 0)));
  });
}

/** Which of the pod's `ephemeral-storage` and `emptyDir` limits it is over, if any. */
export async function findBreach(resolved: ResolvedPod, storage: PodStorage): Promise<string | undefined> {
  const measured = new Map<string, number>();
  for (const { bytes, folders, logBytes, breach } of limitsOf(resolved, storage)) {
    const present = folders.filter((folder) => folder !== undefined);
    for (const folder of present.filter((each) => !measured.has(each))) {
      measured.set(folder, await usedBytes(folder, storage.asOwner));
    }
    if (logBytes + sum(present.map((folder) => measured.get(folder) ?? 0)) > bytes) return breach;
  }
  return undefined;
}

export const hasStorageLimits = (resolved: ResolvedPod, storage: PodStorage): boolean =>
  limitsOf(resolved, storage).length > 0;

/** Measures until the pod is over a limit, and says which. Gives `undefined` if `signal` aborts first. */
export async function awaitBreach(
  resolved: ResolvedPod,
  storage: PodStorage,
  signal: AbortSignal,
): Promise<string | undefined> {
  let tookMs = 0;
  for (;;) {
    await pause(Math.max(LEAST_INTERVAL_MS, tookMs * REST_FACTOR), signal);
    if (signal.aborted) return undefined;
    const startMs = performance.now();
    const breach = await findBreach(resolved, storage);
    if (breach !== undefined) return breach;
    tookMs = performance.now() - startMs;
  }
}
