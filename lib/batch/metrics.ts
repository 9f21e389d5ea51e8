import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { ImageStatistics } from './images/puller.js';
import type { PodStage } from './job/next-step.js';

const STAGES: PodStage[] = ['preparing', 'queued', 'running', 'unknown', 'ended'];
const CALL_BUCKETS = [0.01, 0.05, 0.25, 1, 5, 15, 60];
const QUEUE_BUCKETS = [1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600];

const IMAGE_SERIES: Record<keyof ImageStatistics, [name: string, help: string]> = {
  pulls: ['podferry_image_pulls_total', 'Images pulled from a registry.'],
  failedPulls: ['podferry_image_pull_failures_total', 'Pulls that failed.'],
  cacheHits: ['podferry_image_cache_hits_total', 'Images found in the cache.'],
  downloadedBytes: ['podferry_image_downloaded_bytes_total', 'Bytes downloaded from registries.'],
  damagedImages: ['podferry_image_cache_damaged_total', 'Cached images that were found damaged.'],
  cachedImages: ['podferry_image_cache_images', 'Images in the cache.'],
  cachedBytes: ['podferry_image_cache_bytes', 'The size of the images in the cache.'],
};

/** The series of one `BatchProvider`. */
export class BatchMetrics {
  readonly #registry = new Registry();
  readonly #pods = new Gauge({
    name: 'podferry_batch_pods',
    help: 'Pods held, by state.',
    labelNames: ['state'],
    registers: [this.#registry],
  });
  readonly #queueSeconds = new Histogram({
    name: 'podferry_batch_queue_seconds',
    help: 'The time from submitting a job until its runner started.',
    buckets: QUEUE_BUCKETS,
    registers: [this.#registry],
  });
  readonly #callSeconds = new Histogram({
    name: 'podferry_batch_command_duration_seconds',
    help: 'How long each kind of call to the batch system took.',
    labelNames: ['command'],
    buckets: CALL_BUCKETS,
    registers: [this.#registry],
  });
  readonly #callFailures = new Counter({
    name: 'podferry_batch_command_failures_total',
    help: 'Calls to the batch system that failed or were refused.',
    labelNames: ['command'],
    registers: [this.#registry],
  });

  async time<T>(command: string, work: () => Promise<T>): Promise<T> {
    const finish = this.#callSeconds.startTimer({ command });
    // A series that starts at 0 lets a rule see the first failure.
    this.#callFailures.inc({ command }, 0);
    try {
      return await work();
    } catch (error) {
      this.#callFailures.inc({ command });
      throw error;
    } finally {
      finish();
    }
  }

  observeQueueTime(ms: number): void {
    this.#queueSeconds.observe(ms / 1000);
  }

  /** In Prometheus's text format. */
  text(stages: PodStage[], images: ImageStatistics | undefined): Promise<string> {
    for (const state of STAGES) this.#pods.set({ state }, stages.filter((stage) => stage === state).length);
    const ofImages = new Registry();
    for (const [key, [name, help]] of images ? Object.entries(IMAGE_SERIES) : []) {
      const Series = name.endsWith('_total') ? Counter : Gauge;
      new Series({ name, help, registers: [ofImages] }).inc(images?.[key as keyof ImageStatistics] ?? 0);
    }
    return Registry.merge([this.#registry, ofImages]).metrics();
  }
}
