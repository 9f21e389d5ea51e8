import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import type { HelperShell } from '../process/helper-shell.js';
import type { Launch } from '../process/launcher.js';
import type { ApptainerPlan, RunPlan } from '../../pod-dir/plan.js';
import { removeTree } from '../../pod-dir/remove-tree.js';
import { statRealPath } from '../volumes/inside.js';
import type { ApptainerContext } from './command.js';
import { checkNonRoot } from './identity.js';
import { type EnterableContainer, Start } from './start.js';

/** Starts a pod's containers in Apptainer on this host. */
export class ApptainerHost {
  /** The folder of each container's latest run. */
  readonly #folders = new Map<string, string>();

  constructor(
    readonly plan: RunPlan,
    readonly settings: ApptainerPlan,
    readonly sandbox: ApptainerContext,
    readonly helperShell: HelperShell,
  ) {}

  /** A `Launcher`. */
  async start(launch: Launch, signal: AbortSignal): Promise<EnterableContainer> {
    const { name } = launch.container;
    const image = this.settings.images[name];
    if (!image) throw new Error(`the plan has no image for container ${name}`);
    checkNonRoot(this.sandbox.pod, launch.spec, image.user);
    statRealPath(image.path);
    const previous = this.#folders.get(name);
    if (previous !== undefined) await removeTree(previous);
    const folder = mkdtempSync(join(this.helperShell.scratch, 'run-'));
    this.#folders.set(name, folder);
    return new Start(this, launch, image, folder).run(signal);
  }
}
