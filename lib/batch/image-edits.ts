import { basename } from 'node:path';
import pLimit from 'p-limit';
import { retry } from '../common/retry.js';
import { IMAGE_MISSING } from '../pod-dir/control/messages.js';
import { updateFiles } from '../pod-dir/format.js';
import type { PlannedImage } from '../pod-dir/plan.js';
import { allContainers } from '../pod-spec/pods.js';
import type { ResolvedPod } from '../provider/index.js';
import type { BatchSystem } from './batch-system.js';
import type { PodJob } from './job/pod-job.js';
import { statusOf } from './job/state.js';
import { everyContainer, type PodImages } from './pod-images.js';

const RETRY = { firstMs: 1000, maxMs: 30_000 };

/**
 * Keeps the plan of a pod that has a job in step with `kubectl set image` and `kubectl debug`.
 * The runner starts a container once the plan has the image that the container names.
 */
export class ImageEdits {
  readonly #job: PodJob;
  readonly #system: BatchSystem;
  readonly #images: PodImages;
  /** Reading and rewriting the plan take turns. */
  readonly #planning = pLimit(1);
  /** The containers whose images are being pulled. */
  readonly #pulling = new Set<string>();
  /** The runner's last status that was searched for missing images. */
  #searchedRevision: number | undefined;

  constructor(job: PodJob, system: BatchSystem, images: PodImages) {
    this.#job = job;
    this.#system = system;
    this.#images = images;
  }

  /** Begins to pull what the plan lacks. It goes by the pod's directory alone, so it also resumes after a restart. */
  catchUp(): void {
    void this.#persist(() => this.#planning(() => this.#compare()));
  }

  /** Pulls again each image that the runner finds gone, as after a purge while the job was queued. */
  replaceMissing(): void {
    const status = statusOf(this.#job.state);
    if (!status || status.revision === this.#searchedRevision) return;
    this.#searchedRevision = status.revision;
    for (const { name, state } of status.containers) {
      if (!('waiting' in state) || state.waiting.reason !== IMAGE_MISSING) continue;
      void this.#persist(async () => {
        const pod = await this.#job.directory.resolved();
        if (pod && !this.#pulling.has(name)) await this.#follow(pod, name);
      });
    }
  }

  /** Tries until the work succeeds or the pod ends. */
  async #persist(work: () => Promise<void>): Promise<void> {
    const job = this.#job;
    const onFailure = (error: unknown, failures: number): void => {
      if (failures === 1) job.warn('cannot apply an edit to a pod', error);
    };
    await retry(work, { ...RETRY, signal: job.signal, onFailure }).catch(() => undefined);
  }

  async #compare(): Promise<void> {
    const { directory } = this.#job;
    const files = await this.#job.read(async () => {
      const found = await updateFiles(directory.path);
      await directory.requireStore();
      return found;
    });
    if (!files.some((path) => basename(path).startsWith('container.'))) return;
    const [pod, record, plan] = [await directory.resolved(), await directory.record(), await directory.plan()];
    if (!pod || !record || plan?.launcher.kind !== 'apptainer') return;
    const { images } = plan.launcher;
    for (const { name, image } of everyContainer(pod)) {
      // A plan of 0.1.0 does not say what its images were called.
      const original = allContainers(record.pod).find((spec) => spec.name === name)?.image;
      if ((images[name]?.reference ?? original) === image || this.#pulling.has(name)) continue;
      if (Object.values(images).some(({ reference }) => reference === undefined)) this.#warnOfOldRunner(name);
      void this.#follow(pod, name);
    }
  }

  async #follow(pod: ResolvedPod, container: string): Promise<void> {
    const job = this.#job;
    this.#pulling.add(container);
    await this.#persist(async () => {
      const settings = this.#system.settings?.(pod) ?? {};
      const image = await this.#images.pull({ job, pod, container, settings, mayReject: false, signal: job.signal });
      await this.#planning(() => this.#record(container, image));
    });
    this.#pulling.delete(container);
    // The container may have been edited again meanwhile.
    this.catchUp();
  }

  async #record(container: string, image: PlannedImage): Promise<void> {
    const { directory } = this.#job;
    const plan = await directory.plan();
    if (plan?.launcher.kind !== 'apptainer') return;
    const images = { ...plan.launcher.images, [container]: image };
    await directory.writePlan({ ...plan, launcher: { ...plan.launcher, images } });
    await directory.refresh().catch(() => undefined);
  }

  #warnOfOldRunner(container: string): void {
    const isRunnerCurrent = statusOf(this.#job.state)?.containers.some(({ image }) => image !== undefined);
    if (isRunnerCurrent) return;
    const message = 'The job was submitted by podferry 0.1.0, whose runner cannot change images or add containers';
    this.#job.showEvent({ type: 'Warning', reason: 'EditIgnored', message, container });
  }
}
