import { isSidecar } from '../../pod-spec/pods.js';
import { type PodContext, graceOf } from './pod-context.js';
import { SupervisedContainer } from './supervised-container.js';

/** Starts and stops a pod's containers in the kubelet's order. */
export class SupervisedPod {
  readonly #context: PodContext;
  readonly #init: SupervisedContainer[];
  readonly #apps: SupervisedContainer[];
  readonly #ephemeral: SupervisedContainer[] = [];
  #hasBegun = false;
  #isStopping = false;

  constructor(context: PodContext) {
    const { pod, restartPolicy } = context.inbox.orders.resolved;
    const { initContainers = [], containers } = pod.spec;
    const initPolicy = restartPolicy === 'Never' ? 'Never' : 'OnFailure';
    this.#context = context;
    this.#init = initContainers.map((init) => new SupervisedContainer(init, initPolicy, context));
    this.#apps = containers.map((app) => new SupervisedContainer(app, restartPolicy, context));
  }

  get containers(): SupervisedContainer[] {
    return [...this.#init, ...this.#apps, ...this.#ephemeral];
  }

  /** Whether it has been told to stop, or its app containers are over. */
  get isStopping(): boolean {
    return this.#isStopping;
  }

  /** Follows the latest orders: new images, and new ephemeral containers. */
  update(): void {
    if (!this.#hasBegun || this.#isStopping) return;
    for (const container of this.containers) container.update();
    const { pod, ephemeralContainers = [] } = this.#context.inbox.orders.resolved;
    for (const { name } of ephemeralContainers) {
      const spec = pod.spec.ephemeralContainers?.find((candidate) => candidate.name === name);
      if (!spec || this.#ephemeral.some((known) => known.spec.name === name)) continue;
      const container = new SupervisedContainer(spec, 'Never', this.#context);
      this.#ephemeral.push(container);
      container.begin();
    }
  }

  /** Settles when no container runs and none will. */
  async run(): Promise<void> {
    const ends = (): Promise<boolean>[] => this.containers.map(({ finished }) => finished);
    this.#hasBegun = true;
    try {
      this.update();
      if (await this.#initialize()) await this.#runApps();
      if (!this.#isStopping) this.stop(graceOf(this.#context.inbox.orders.resolved));
      await Promise.all(ends());
    } catch (error) {
      this.kill();
      await Promise.allSettled(ends());
      throw error;
    }
  }

  /** Ends all containers by one deadline. Sidecars are signalled after the others have exited, the last one first. */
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
