import type { Context, Logger, ResolvedPod } from 'podferry';
import { BatchProvider } from 'podferry/runner';
import { batchOptionsOf } from './batch-options.js';
import { repeats } from './job-request.js';
import type { SlurmOptions } from './options.js';
import { PooledSlurm } from './pools/pooled-slurm.js';
import { settingsOf } from './settings.js';

/** Runs pods on Slurm, in Apptainer. It needs Slurm's commands and a folder that the compute nodes share. */
export class SlurmProvider extends BatchProvider {
  readonly #slurm: PooledSlurm;
  readonly #runsOwnerlessPodsOnce: boolean;

  /** Throws if an option is wrong, naming it. It starts nothing. */
  constructor(options: SlurmOptions, logger?: Logger) {
    const settings = settingsOf(options, logger);
    const slurm = new PooledSlurm(settings, logger);
    super(slurm, batchOptionsOf(settings, logger));
    this.#slurm = slurm;
    this.#runsOwnerlessPodsOnce = settings.runOwnerlessPodsOnce ?? false;
  }

  /** As in `BatchProvider`, with `runOwnerlessPodsOnce` applied. */
  override createPod(pod: ResolvedPod, ctx: Context): Promise<void> {
    return super.createPod(this.#runsOwnerlessPodsOnce && repeats(pod) ? { ...pod, restartPolicy: 'Never' } : pod, ctx);
  }

  /** As in `BatchProvider`, with the series of pools. */
  override async metrics(): Promise<string> {
    return (await Promise.all([super.metrics(), this.#slurm.metrics()])).join('\n');
  }

  /** Jobs and steps keep running, and the next provider on the same directory takes them over. */
  override async close(): Promise<void> {
    await super.close();
    await this.#slurm.close();
  }
}
