import { messageOf } from '../common/logger.js';
import { pause } from '../common/time.js';
import type { PlannedImage } from '../pod-dir/plan.js';
import { allContainers } from '../pod-spec/pods.js';
import {
  findProviderError,
  type PodEvent,
  type PodUpdate,
  type ResolvedContainer,
  type ResolvedPod,
} from '../provider/index.js';
import type { JobSettings } from './batch-system.js';
import type { HostPaths } from './host-paths.js';
import type { ImageSource } from './images/image-source.js';
import type { PodJob } from './job/pod-job.js';
import type { StorageGuard } from './store/storage-guard.js';

// The kubelet's back-off.
const FIRST_BACKOFF_MS = 10_000;
const LONGEST_BACKOFF_MS = 300_000;
/** How much of each back-off shows the error itself as the reason. */
const ERROR_SHOWN_MS = 3000;

/** One container's need of an image. */
export interface ImageNeed {
  job: PodJob;
  /** As it was read. It is read again after an update. */
  pod: ResolvedPod;
  container: string;
  settings: Pick<JobSettings, 'imagePrefix' | 'architecture'>;
  /** Whether an image that the site refuses fails the pod. One that was edited in only makes its container wait. */
  mayReject: boolean;
  signal: AbortSignal;
}

/** The updates of one pod that this process has seen. */
interface Updates {
  /** Rises with each that may mend a pull. */
  count: number;
  /** By container. */
  images: Map<string, string>;
}

const normal = (reason: string, message: string): PodEvent => ({ type: 'Normal', reason, message });

export const everyContainer = (pod: ResolvedPod): ResolvedContainer[] => [
  ...pod.initContainers,
  ...pod.containers,
  ...(pod.ephemeralContainers ?? []),
];

/** Gets containers their images as a kubelet does: with events, with back-off, and following edits. */
export class PodImages {
  readonly #source: ImageSource;
  readonly #paths: HostPaths;
  readonly #guard: StorageGuard;
  readonly #updates = new WeakMap<PodJob, Updates>();

  constructor(source: ImageSource, paths: HostPaths, guard: StorageGuard) {
    this.#guard = guard;
    this.#source = source;
    this.#paths = paths;
  }

  /** Call it once an update is stored. A new image or credential ends a back-off, and a new image a pull too. */
  noteUpdate(job: PodJob, { containers, pullCredentials }: PodUpdate): void {
    if (containers.length === 0 && !pullCredentials) return;
    const updates = this.#updatesOf(job);
    updates.count++;
    for (const { name, image } of containers) updates.images.set(name, image);
    job.conditions.check();
  }

  /** Gets the image that the container has by then, however long that takes. A rejection or the signal ends it. */
  async pull(need: ImageNeed): Promise<PlannedImage> {
    const { job, signal } = need;
    const updates = this.#updatesOf(job);
    let backoffMs = FIRST_BACKOFF_MS;
    for (;;) {
      const { count } = updates;
      const pod = count === 0 ? need.pod : ((await job.directory.resolved()) ?? need.pod);
      const container = everyContainer(pod).find(({ name }) => name === need.container);
      if (!container) throw new Error(`the pod has no container ${need.container}`);
      const isEdited = (): boolean => updates.count !== count && this.#isEdited(job, container);
      try {
        return await this.#pullUntil(isEdited, { ...need, pod }, container);
      } catch (error) {
        if (signal.aborted) throw error;
        if (isEdited()) continue;
        if (need.mayReject && findProviderError(error)?.code === 'Rejected') throw error;
        await this.#backOff(need, container, error, backoffMs, () => updates.count !== count);
        backoffMs = isEdited() ? FIRST_BACKOFF_MS : Math.min(2 * backoffMs, LONGEST_BACKOFF_MS);
      }
    }
  }

  #updatesOf(job: PodJob): Updates {
    const updates = this.#updates.get(job) ?? { count: 0, images: new Map<string, string>() };
    this.#updates.set(job, updates);
    return updates;
  }

  #isEdited(job: PodJob, { name, image }: ResolvedContainer): boolean {
    return (this.#updatesOf(job).images.get(name) ?? image) !== image;
  }

  async #pullUntil(isEdited: () => boolean, need: ImageNeed, container: ResolvedContainer): Promise<PlannedImage> {
    const pulling = new AbortController();
    const abort = (): void => pulling.abort();
    const signal = pulling.signal;
    const finished = new AbortController();
    need.signal.throwIfAborted();
    need.signal.addEventListener('abort', abort, { signal: finished.signal });
    need.job.conditions.until(isEdited, finished.signal).then(abort, () => undefined);
    try {
      return await this.#pullOnce({ ...need, signal }, container);
    } finally {
      finished.abort();
    }
  }

  async #pullOnce(
    { job, pod, settings, signal }: ImageNeed,
    { name, image }: ResolvedContainer,
  ): Promise<PlannedImage> {
    const begunAt = Date.now();
    const specs = [...allContainers(pod.pod), ...(pod.pod.spec.ephemeralContainers ?? [])];
    const reason = pod.initContainers.length > 0 ? 'PodInitializing' : 'ContainerCreating';
    const pulling = `Pulling image "${image}"`;
    const prefix = settings.imagePrefix ?? '';
    const place = this.#source.placeOf(image, prefix);
    if (place !== undefined && !(await this.#guard.answers(place))) throw new Error(`${place} does not answer`);
    let isPulling = false;
    const found = await this.#source.get(image, {
      prefix,
      architecture: settings.architecture,
      policy: specs.find((spec) => spec.name === name)?.imagePullPolicy ?? 'IfNotPresent',
      credentials: pod.pullCredentials,
      holder: job.directory.holder,
      signal,
      checkPath: (path) => this.#paths.check(path, 'image'),
      warn: (warning) => job.showEvent({ type: 'Warning', container: name, ...warning }),
      progress(text) {
        const event = isPulling ? undefined : normal('Pulling', pulling);
        if (!signal.aborted) job.showImage(name, { reason, message: `${pulling}: ${text}` }, event);
        isPulling = true;
      },
    });
    const message = isPulling
      ? `Successfully pulled image "${image}" in ${(Date.now() - begunAt) / 1000}s`
      : `Container image "${image}" already present on machine`;
    job.showImage(name, undefined, normal('Pulled', message));
    return { ...found, reference: image };
  }

  /** Shows a failure as a kubelet does, for the length of the back-off or until the pod is updated. */
  async #backOff(
    { job, signal }: ImageNeed,
    { name, image }: ResolvedContainer,
    error: unknown,
    ms: number,
    isUpdated: () => boolean,
  ): Promise<void> {
    const reason = findProviderError(error)?.reason ?? 'ErrImagePull';
    const isPull = reason === 'ErrImagePull';
    const message = isPull
      ? `Failed to pull image "${image}": ${messageOf(error)}`
      : `Container image "${image}" ${messageOf(error)}`;
    job.logger.info('cannot get an image', { container: name, reason, detail: message });
    job.showImage(name, { reason, message }, { type: 'Warning', reason: isPull ? 'Failed' : reason, message });
    await pause(ERROR_SHOWN_MS, signal);
    signal.throwIfAborted();
    if (isUpdated()) return;
    const backingOff = `Back-off pulling image "${image}"`;
    const waiting = { reason: 'ImagePullBackOff', message: `${backingOff}: ${messageOf(error)}` };
    if (isPull) job.showImage(name, waiting, normal('BackOff', backingOff));
    await job.conditions.until(isUpdated, signal, ms - ERROR_SHOWN_MS).catch(() => signal.throwIfAborted());
  }
}
