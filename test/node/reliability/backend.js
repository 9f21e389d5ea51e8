import { once } from 'node:events';

export const running = (name = 'main') => ({ name, state: { running: {} } });
export const exited = (exitCode, name = 'main') => ({ name, state: { terminated: { exitCode } } });

const ALL_FEATURES = ['files', 'emptyDir', 'initContainers', 'sidecars', 'restarts', 'probes', 'hooks'];

/** A backend for one node that tests steer by hand. It outlives the node, and keeps a record of all it was asked. */
export class Backend {
  /** What `backendId` answers. */
  id = 'store-a';
  honoured = [...ALL_FEATURES];
  reports = new Map();
  /** Every pod that was started, once for each start. */
  started = [];
  calls = [];
  /** By method: runs first, and may throw or wait. */
  before = {};
  /** What a new pod reports. */
  firstReport = (pod) => ({ containers: pod.containers.map(({ name }) => running(name)) });
  #watchers = new Set();

  /** A provider with the three required methods and these optional ones. */
  provider(optional = ['backendId', 'features', 'stopPod', 'updatePod', 'watchPods', 'nodeStatus']) {
    return Object.fromEntries(
      ['createPod', 'deletePod', 'listPods', ...optional].map((method) => [
        method,
        async (...args) => {
          this.calls.push({ method, args });
          await this.before[method]?.(...args);
          return this[method](...args);
        },
      ]),
    );
  }

  /** The arguments of each call of a method. */
  asked(method) {
    return this.calls.filter((call) => call.method === method).map(({ args }) => args);
  }

  set({ uid, namespace, name }, fields) {
    this.say(uid, { uid, namespace, name, containers: [], ...this.reports.get(uid), ...fields });
  }

  /** Makes any value the pod's report. */
  say(uid, report) {
    this.reports.set(uid, report);
    for (const watcher of this.#watchers) watcher(report);
  }

  createPod(pod) {
    if (this.reports.has(pod.uid)) return;
    this.started.push(pod);
    this.set(pod, this.firstReport(pod));
  }

  deletePod({ uid }) {
    this.reports.delete(uid);
  }

  listPods() {
    return [...this.reports.values()];
  }

  features() {
    return this.honoured;
  }

  backendId() {
    return this.id;
  }

  stopPod(pod) {
    const report = this.reports.get(pod.uid);
    if (report)
      this.set(pod, {
        done: true,
        containers: report.containers.map((each) => (each.state.running ? exited(0, each.name) : each)),
      });
  }

  updatePod() {}

  nodeStatus() {
    return {};
  }

  async watchPods(watcher, { signal }) {
    this.reports.forEach((report) => watcher(report));
    this.#watchers.add(watcher);
    if (!signal.aborted) await once(signal, 'abort');
    this.#watchers.delete(watcher);
  }
}

/** The text of a file in the volumes of a resolved pod or an update. */
export function fileIn({ volumes }, path) {
  const file = volumes.flatMap(({ files = [] }) => files).find((each) => each.path === path);
  return file && String(Buffer.from(file.data));
}
