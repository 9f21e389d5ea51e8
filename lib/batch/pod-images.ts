import { join } from 'node:path';
import { messageOf } from '../common/logger.js';
import { allContainers } from '../pod-spec/pods.js';
import { pause } from '../common/time.js';
import { findProviderError, type PodEvent, type ResolvedContainer, type ResolvedPod } from '../provider/index.js';
import type { ImageRequest, ImageSource } from './images/image-source.js';
import type { PlannedImage } from '../pod-dir/plan.js';
import { FILES } from '../pod-dir/format.js';
import type { PodJob } from './pod-job.js';

// The kubelet's back-off.
const FIRST_BACKOFF_MS = 10_000;
const LONGEST_BACKOFF_MS = 300_000;
/** How much of each back-off shows the error itself as the reason. */
const ERROR_SHOWN_MS = 3000;

type Lookup = Pick<ImageRequest, 'prefix' | 'checkPath'> & { source: ImageSource };

const normal = (reason: string, message: string): PodEvent => ({ type: 'Normal', reason, message });

async function pullOnce(
  job: PodJob,
  pod: ResolvedPod,
  { name, image }: ResolvedContainer,
  { source, ...lookup }: Lookup,
): Promise<PlannedImage> {
  const begunAt = Date.now();
  let isPulling = false;
  const found = await source.get(image, {
    ...lookup,
    policy: allContainers(pod.pod).find((container) => container.name === name)?.imagePullPolicy ?? 'IfNotPresent',
    credentials: pod.pullCredentials,
    holder: join(job.directory.path, FILES.key),
    signal: job.launch.signal,
    progress(text) {
      const reason = pod.initContainers.length > 0 ? 'PodInitializing' : 'ContainerCreating';
      const pulling = `Pulling image "${image}"`;
      job.showImage(
        name,
        { reason, message: `${pulling}: ${text}` },
        isPulling ? undefined : normal('Pulling', pulling),
      );
      isPulling = true;
    },
  });
  const message = isPulling
    ? `Successfully pulled image "${image}" in ${(Date.now() - begunAt) / 1000}s`
    : `Container image "${image}" already present on machine`;
  job.showImage(name, undefined, normal('Pulled', message));
  return found;
}

/** Shows a failure as a kubelet does, for the length of the back-off or until the pod gets new logins. */
async function backOff(
  job: PodJob,
  { name, image }: ResolvedContainer,
  error: unknown,
  ms: number,
  credentialChanges: number,
): Promise<void> {
  const { signal } = job.launch;
  const reason = findProviderError(error)?.reason ?? 'ErrImagePull';
  const isPull = reason === 'ErrImagePull';
  const message = isPull
    ? `Failed to pull image "${image}": ${messageOf(error)}`
    : `Container image "${image}" ${messageOf(error)}`;
  job.showImage(name, { reason, message }, { type: 'Warning', reason: isPull ? 'Failed' : reason, message });
  await pause(ERROR_SHOWN_MS, signal);
  signal.throwIfAborted();
  const backingOff = `Back-off pulling image "${image}"`;
  if (isPull)
    job.showImage(
      name,
      { reason: 'ImagePullBackOff', message: `${backingOff}: ${messageOf(error)}` },
      normal('BackOff', backingOff),
    );
  await job.conditions
    .until(() => job.credentialChanges !== credentialChanges, signal, ms - ERROR_SHOWN_MS)
    .catch(() => signal.throwIfAborted());
}

async function pull(
  job: PodJob,
  pod: ResolvedPod,
  container: ResolvedContainer,
  lookup: Lookup,
): Promise<PlannedImage> {
  for (let ms = FIRST_BACKOFF_MS; ; ms = Math.min(2 * ms, LONGEST_BACKOFF_MS)) {
    const { credentialChanges } = job;
    try {
      return await pullOnce(
        job,
        credentialChanges === 0 ? pod : ((await job.directory.resolved()) ?? pod),
        container,
        lookup,
      );
    } catch (error) {
      if (job.launch.signal.aborted || findProviderError(error)?.code === 'Rejected') throw error;
      await backOff(job, container, error, ms, credentialChanges);
    }
  }
}

/** Gets the image of each container, by container name, for however long that takes. Only a rejection or the pod's end stops it. */
export async function pullImages(job: PodJob, pod: ResolvedPod, lookup: Lookup): Promise<Record<string, PlannedImage>> {
  const containers = [...pod.initContainers, ...pod.containers];
  return Object.fromEntries(
    await Promise.all(containers.map(async (each) => [each.name, await pull(job, pod, each, lookup)] as const)),
  );
}
