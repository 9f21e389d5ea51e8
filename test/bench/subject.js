import pLimit from 'p-limit';
import { IMAGE } from '../support/pods.js';
import { isGone, isRunning, PodView } from './pod-view.js';

/** Enough to keep the API server busy, so that the node is what is waited for. */
const CALLS_IN_FLIGHT = 32;
export const WAIT_LIMIT_MS = 600_000;

/**
 * A node under test, seen through the API server alone. Each method resolves once a watch shows that every pod has got
 * there.
 */
export class Subject {
  /** Laid over the spec of each new pod. */
  podSpec = {};
  /** Of each new pod. */
  annotations = {};
  #serial = 0;
  #limit = pLimit(CALLS_IN_FLIGHT);

  constructor(api, view, node, image) {
    Object.assign(this, { api, view, node, image });
  }

  static async open(api, node, image = IMAGE) {
    return new Subject(api, await PodView.open(api, 'bench'), node, image);
  }

  /** Creates pods that run for ever, and gives their names. */
  start(count) {
    return this.#create(count, ['sleep', '86400'], isRunning);
  }

  /** Creates pods that end at once, and gives their names. */
  complete(count) {
    return this.#create(count, ['true'], (pod) => pod?.status.phase === 'Succeeded');
  }

  async delete(names) {
    await Promise.all(
      names.map(async (name) => {
        await this.#limit(() => this.api.text('DELETE', `${this.view.path}/${name}`));
        await this.view.wait(name, isGone, WAIT_LIMIT_MS);
      }),
    );
  }

  #create(count, command, isThere) {
    const containers = [{ name: 'main', image: this.image, command }];
    const spec = {
      nodeName: this.node,
      tolerations: [{ operator: 'Exists' }],
      restartPolicy: 'Never',
      containers,
      ...this.podSpec,
    };
    return Promise.all(
      Array.from({ length: count }, async () => {
        this.#serial += 1;
        const name = `pod-${this.#serial}`;
        await this.#limit(() =>
          this.api.text('POST', this.view.path, { metadata: { name, annotations: this.annotations }, spec }),
        );
        const pod = await this.view.wait(
          name,
          (shown) => isThere(shown) || shown?.status.phase === 'Failed',
          WAIT_LIMIT_MS,
        );
        if (!isThere(pod)) throw new Error(`pod ${name} failed on ${this.node}: ${JSON.stringify(pod.status)}`);
        return name;
      }),
    );
  }
}
