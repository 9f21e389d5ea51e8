import { isSidecar } from '../../pod-spec/pods.js';
import { type PodContext, SupervisedContainer, graceOf } from './supervised-container.js';

/** Starts and stops a pod's containers in the kubelet's order. */
export class SupervisedPod {
  readonly #context: PodContext;
  readonly #init: SupervisedContainer[];
  readonly #apps: SupervisedContainer[];
  #isStopping = false;

  constructor(context: PodContext) {
    this.#context = context;
    const {
      pod: { spec },
      restartPolicy,
    } = context.resolved;
    const initPolicy = restartPolicy === 'Never' ? 'Never' : 'OnFailure';
    this.#init = (spec.initContainers ?? []).map(
      (init) => new SupervisedContainer(init, isSidecar(init) ? 'Always' : initPolicy, context),
    );
    this.#apps = spec.containers.map((app) => new SupervisedContainer(app, restartPolicy, context));
  }

  get containers(): SupervisedContainer[] {
    return [...this.#init, ...this.#apps];
  }

  /** Settles when no container runs and none will. */
  async run(): Promise<void> {
    const ends = (): Promise<boolean>[] => this.containers.map(({ finished }) => finished);
    try {
      if (await this.#initialize()) await this.#runApps();
      if (!this.#isStopping) this.stop(graceOf(this.#context.resolved));
      await Promise.all(ends());
    } catch (error) {
      this.kill();
      await Promise.allSettled(ends());
      throw error;
    }
  }

  /** Ends all containers by one deadline. Sidecars get their SIGTERM after the others have exited, the last one first. */
  stop(graceSeconds: number): void {
    this.#isStopping = true;
    const sidecars = this.#init.filter(({ spec }) => isSidecar(spec));
    const earlier = this.containers.filter((container) => !sidecars.includes(container));
    for (const container of earlier) container.stop(graceSeconds);
    for (const sidecar of sidecars.reverse()) {
      sidecar.stop(graceSeconds, Promise.allSettled(earlier.map(({ finished }) => finished)));
      earlier.push(sidecar);
    }
  }

  kill(): void {
    this.#isStopping = true;
    for (const container of this.containers) container.kill();
  }

  async #initialize(): Promise<boolean> {
    for (const container of this.#init) {
      container.begin();
      if (isSidecar(container.spec)) await container.started.reached;
      else if (!(await container.finished)) return false;
    }
    return true;
  }

  async #runApps(): Promise<void> {
    for (const container of this.#apps) {
      container.begin();
      // Pods rely on a postStart hook holding back the containers after it.
      if (container.spec.lifecycle?.postStart) await container.hooked.reached;
    }
    await Promise.all(this.#apps.map(({ finished }) => finished));
  }
}
