import type { Context, Logger, PodEvent, ResolvedPod } from 'podferry';
import { BatchProvider } from 'podferry/runner';
import { imageOptionsOf } from './images.js';
import { jobRequestOf } from './job-request.js';
import type { Settings, SlurmOptions } from './options.js';
import { settingsOf } from './settings.js';
import { Slurm } from './slurm.js';

const REPEATS: PodEvent = {
  type: 'Warning',
  reason: 'RestartPolicyAlways',
  message: 'This pod has no owner and restartPolicy: Always, so its containers start again each time they finish, until the job\'s time limit. '
    + 'To run it once, set restartPolicy: Never, or ask the site\'s operator for runOwnerlessPodsOnce',
};

/** Runs each pod as one Slurm job, in Apptainer. It needs Slurm's commands and a folder that the compute nodes share. */
export class SlurmProvider extends BatchProvider {
  readonly #settings: Settings;

  /** Throws if an option is wrong, naming it. It starts nothing. */
  constructor(options: SlurmOptions, logger?: Logger) {
    const settings = settingsOf(options, logger);
    const { directory, allowedFolders, claims, pollSeconds, executorAddress } = settings;
    super(new Slurm(settings), { directory, allowedFolders, claims, pollSeconds, executorAddress, logger, images: imageOptionsOf(settings) });
    this.#settings = settings;
  }

  /** Also warns of annotations that have no effect, and of a pod that would repeat its work until the time limit. */
  override async createPod(pod: ResolvedPod, ctx: Context): Promise<void> {
    const repeats = pod.restartPolicy === 'Always' && !pod.pod.metadata.ownerReferences?.length;
    const runsOnce = repeats && this.#settings.runOwnerlessPodsOnce;
    for (const warning of jobRequestOf(pod.pod, this.#settings).warnings) ctx.event(warning);
    if (repeats && !runsOnce) ctx.event(REPEATS);
    await super.createPod(runsOnce ? { ...pod, restartPolicy: 'Never' } : pod, ctx);
  }
}
