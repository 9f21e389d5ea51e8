import { mkdirSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import pLimit from 'p-limit';
import type { PlannedImage } from '../../pod-dir/plan.js';
import { CannotCreate, type Launch } from '../process/launcher.js';
import { outcomeOf } from '../process/output.js';
import { startProcess } from '../process/spawn.js';
import type { ApptainerContext } from './context.js';
import { checkNonRoot } from './identity.js';
import { ImageWatch } from './image-watch.js';
import { asOwnerOf } from './user-namespaces.js';
import type { EnterableContainer } from './running.js';
import { ContainerStart } from './start.js';

/** Each running Apptainer takes tens of megabytes of the job's memory. */
const STARTS_AT_ONCE = 4;

/** Starts a pod's containers in Apptainer on this host. */
export class ApptainerHost {
  /** The folder of each container's latest run. */
  readonly #folders = new Map<string, string>();
  readonly #latest = new Map<string, EnterableContainer>();
  readonly #images = new ImageWatch();
  readonly #limit = pLimit(STARTS_AT_ONCE);

  constructor(readonly context: ApptainerContext) {}

  /** The image of a launch. Throws if the container must not run it. */
  async imageOf({ image: given, container, spec }: Launch): Promise<PlannedImage> {
    const image = given ?? this.context.settings.images[container.name];
    if (!image) throw new Error(`the plan has no image for container ${container.name}`);
    checkNonRoot(this.context.pod, spec, image.user);
    await this.#images.check(image);
    return image;
  }

  /** A `Launcher`. */
  async start(launch: Launch, signal: AbortSignal): Promise<EnterableContainer> {
    const { name } = launch.container;
    const image = await this.imageOf(launch);
    const folder = await this.#nextFolder(name);
    const container = await this.#limit(() => {
      const request = { launch, image, folder, pidNamespace: this.#pidNamespaceOf(launch) };
      return new ContainerStart(this.context, request, signal).run();
    });
    this.#latest.set(name, container);
    return container;
  }

  #pidNamespaceOf({ container: { targetContainer } }: Launch): string | undefined {
    const { pid } = this.context.namespaces.shared;
    if (pid !== undefined || targetContainer === undefined) return pid;
    const target = this.#latest.get(targetContainer);
    if (!target || target.hasExited())
      throw new CannotCreate('CreateContainerError', `the target container "${targetContainer}" is not running here`);
    return `/proc/${target.entry.pid}/ns/pid`;
  }

  /** What cannot be removed of the last run's folder stays until the pod ends, and holds up no restart. */
  async #nextFolder(name: string): Promise<string> {
    const { helperShell, namespaces } = this.context;
    const previous = this.#folders.get(name);
    if (previous !== undefined) {
      // Unlike Node, `rm` copes with paths of any length.
      const argv = [...asOwnerOf(namespaces.shared), 'rm', '-rf', '--', previous];
      await startProcess(helperShell, { argv, env: process.env, sockets: true }, false).then(
        outcomeOf,
        () => undefined,
      );
    }
    mkdirSync(helperShell.scratch, { recursive: true, mode: 0o700 });
    const folder = mkdtempSync(join(helperShell.scratch, 'run-'));
    this.#folders.set(name, folder);
    return folder;
  }
}
