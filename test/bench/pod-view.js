import { randomBytes } from 'node:crypto';
import { until } from '../support/until.js';

export const isRunning = (pod) => pod?.status.phase === 'Running';
export const isGone = (pod) => pod === undefined;

export class TimedOut extends Error {}

/** A new namespace, with its pods as a watch shows them. */
export class PodView {
  /** How many changes of pods the watch has shown. */
  changes = 0;
  #pods = new Map();
  #waiters = new Map();

  constructor(namespace) {
    this.base = `/api/v1/namespaces/${namespace}`;
    this.path = `${this.base}/pods`;
  }

  static async open(api, prefix) {
    const name = `${prefix}-${randomBytes(4).toString('hex')}`;
    const view = new PodView(name);
    await api.text('POST', '/api/v1/namespaces', { metadata: { name } });
    for (const object of ['serviceaccounts/default', 'configmaps/kube-root-ca.crt']) {
      await until(`${object} in ${name}`, () => api.text('GET', `${view.base}/${object}`).catch(() => false));
    }
    await api.follow(
      view.path,
      {},
      {
        onList: (pods) => {
          const listed = new Map(pods.map((pod) => [pod.metadata.name, pod]));
          for (const each of new Set([...view.#pods.keys(), ...listed.keys()])) view.#take(each, listed.get(each));
        },
        onChange: (pod, deleted) => view.#take(pod.metadata.name, deleted ? undefined : pod),
      },
    );
    return view;
  }

  get(name) {
    return this.#pods.get(name);
  }

  /** Gives the pod as soon as it passes the test, which sees an absent one as undefined. One wait a name at a time. */
  wait(name, test, limitMs) {
    return new Promise((resolve, reject) => {
      const end = (settle, value) => {
        clearTimeout(timer);
        this.#waiters.delete(name);
        settle(value);
      };
      const describe = () => `after ${limitMs / 1000} s, pod ${name} is at ${JSON.stringify(this.get(name))}`;
      const timer = setTimeout(() => end(reject, new TimedOut(describe())), limitMs).unref();
      const look = () => test(this.get(name)) && end(resolve, this.get(name));
      this.#waiters.set(name, look);
      look();
    });
  }

  #take(name, pod) {
    const { uid, resourceVersion, deletionTimestamp } = pod?.metadata ?? {};
    if (resourceVersion === this.get(name)?.resourceVersion) return;
    this.changes += 1;
    if (pod) this.#pods.set(name, { uid, resourceVersion, deletionTimestamp, status: pod.status });
    else this.#pods.delete(name);
    this.#waiters.get(name)?.();
  }
}
