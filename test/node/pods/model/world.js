import { setMaxListeners } from 'node:events';
import { pause } from '#lib/common/time.js';
import { PodController } from '#lib/node/pods/pod-controller.js';
import { ProviderCalls } from '#lib/node/pods/provider-calls.js';
import { Backend, exited, fileIn, running } from '../../reliability/backend.js';
import { ModelApiServer } from './api-server.js';

const ignoring = new Proxy({}, { get: () => () => undefined });
const HOST_NETWORK = {
  featuresFor: (_, features) => features,
  admit: async (resolved) => resolved,
  amend: (report) => report,
  follow: () => undefined,
  forget: () => undefined,
};
const exitCodeOf = (statuses) => statuses?.[0]?.state.terminated?.exitCode;

function podSpec(needsSecret) {
  const env = needsSecret ? [{ name: 'V', valueFrom: { secretKeyRef: { name: 's', key: 'k' } } }] : [];
  return {
    restartPolicy: 'Never',
    volumes: [{ name: 'v', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } }],
    containers: [{ name: 'main', image: 'i', env, volumeMounts: [{ name: 'v', mountPath: '/v' }] }],
  };
}

/** Keeps the contract and no more: a delete defeats a later create, but nothing remembers a pod that was lost. */
class ModelBackend extends Backend {
  deleted = new Set();
  firstReport = () => ({ waiting: { reason: 'Queued', message: 'queued' } });

  createPod(pod) {
    if (!this.deleted.has(pod.uid)) super.createPod(pod);
  }

  deletePod(pod) {
    this.deleted.add(pod.uid);
    super.deletePod(pod);
  }
}

/** Real pod controllers between a model API server and a model backend, with the rules that must always hold. */
export class World {
  violations = [];
  faults = { api: 0, provider: 0 };
  api = new ModelApiServer(this);
  backend = new ModelBackend();
  #nodes = [];
  #stopping = [];
  #lost = new Set();

  constructor({ hooks, slowestMs }) {
    Object.assign(this, { hooks, slowestMs });
    const { before } = this.backend;
    for (const method of ['createPod', 'deletePod', 'listPods', 'stopPod', 'updatePod']) {
      before[method] = async (pod) => {
        await this.delay();
        if (this.fault('provider')) throw new Error('injected');
        if (method === 'createPod' && fileIn(pod, 'token') !== `token-of-${pod.uid}`)
          this.violation(`${pod.uid} got a wrong token`);
        if (method === 'createPod' && pod.pod.spec.containers[0].env.length > 0 && pod.containers[0].env.V !== 'v')
          this.violation(`${pod.uid} lacks env`);
        if (method === 'deletePod' || method === 'stopPod') this.#checkIsUnwanted(pod);
      };
    }
    this.startNode();
  }

  async delay(signal) {
    await pause(Math.random() ** 4 * this.slowestMs, signal);
    signal?.throwIfAborted();
  }

  fault(kind) {
    return Math.random() < this.faults[kind];
  }

  violation(text) {
    this.violations.push(text);
  }

  ended({ metadata, status }) {
    const report = this.backend.reports.get(metadata.uid);
    if (report?.containers.some(({ state }) => state.running)) this.violation(`${metadata.uid} ended while it runs`);
    if (
      !metadata.deletionTimestamp &&
      !this.#lost.has(metadata.uid) &&
      exitCodeOf(status.containerStatuses) !== exitCodeOf(report?.containers)
    ) {
      this.violation(`${metadata.uid} ended with the wrong exit code: ${JSON.stringify(status)}`);
    }
  }

  create(name, needsSecret) {
    this.api.createPod(name, podSpec(needsSecret));
  }

  /** A queued pod starts, and a running one exits. */
  progress(name, exitCode) {
    for (const report of this.backend.listPods().filter((each) => each.name === name && !each.done)) {
      if (report.waiting) this.backend.set(report, { waiting: undefined, containers: [running()] });
      else if (report.containers[0].state.running) this.backend.set(report, { containers: [exited(exitCode)] });
    }
  }

  /** The backend forgets a pod that the API server knows it to have. */
  lose(name) {
    const { metadata, status } = this.api.pods.get(name) ?? {};
    if (status?.phase !== 'Running' || this.#nodes.length > 1) return;
    this.#lost.add(metadata.uid);
    this.backend.reports.delete(metadata.uid);
  }

  startNode() {
    const stopped = new AbortController();
    const { signal } = stopped;
    setMaxListeners(0, signal);
    const shared = { events: ignoring, logger: ignoring, telemetry: ignoring };
    const calls = new ProviderCalls({
      ...shared,
      provider: this.backend.provider(this.hooks),
      owner: {},
      mayAct: async () => undefined,
      timeoutMs: 120_000,
    });
    const settings = {
      nodeName: 'n',
      taintKeys: [],
      amenders: [],
      accountWarnings: () => [],
      liftsTolerations: () => true,
      onClaimChange: () => undefined,
      network: HOST_NETWORK,
      apiService: {},
      hostIP: '127.0.0.1',
      allocatable: () => ({}),
      pollMs: 1000,
    };
    const controller = new PodController({
      ...shared,
      ...settings,
      calls,
      signal,
      client: this.api.client(() => signal.aborted),
    });
    this.#nodes.push({ stopped, controller, running: controller.run() });
  }

  /** Kills the oldest processes until `count` are left. */
  keepNodes(count) {
    for (const { stopped, running: done } of this.#nodes.splice(0, Math.max(0, this.#nodes.length - count))) {
      stopped.abort();
      this.#stopping.push(done);
    }
  }

  /** What must hold once faults have stopped and time has passed. */
  checkSettled() {
    const { api, backend } = this;
    const uids = backend.started.map(({ uid }) => uid);
    if (new Set(uids).size !== uids.length) this.violation(`a pod ran twice: ${uids}`);
    const known = this.#nodes[0].controller.pods().map(({ metadata }) => metadata.uid);
    const present = [...api.pods.values()].map(({ metadata }) => metadata.uid);
    if (known.sort().join() !== present.sort().join())
      this.violation(`the node knows ${known}, the API server ${present}`);
    for (const uid of backend.reports.keys()) if (!present.includes(uid)) this.violation(`${uid} is an orphan`);
    for (const { metadata, status } of api.pods.values()) {
      const report = backend.reports.get(metadata.uid);
      const state = report?.containers[0]?.state;
      const ending = state?.terminated?.exitCode === 0 ? 'Succeeded' : 'Failed';
      const wanted = this.#lost.has(metadata.uid)
        ? status.reason === 'PodLost' || ['Succeeded', 'Failed'].includes(status.phase)
        : report && status.phase === (report.waiting ? 'Pending' : state.running ? 'Running' : ending);
      const isReady = status.conditions?.find(({ type }) => type === 'Ready')?.status === 'True';
      if (metadata.deletionTimestamp || !wanted || isReady !== (status.phase === 'Running'))
        this.violation(`${metadata.uid} is stuck: ${JSON.stringify(status)}`);
    }
  }

  stop() {
    this.keepNodes(0);
    return Promise.all(this.#stopping);
  }

  #checkIsUnwanted({ name, uid }) {
    const { metadata } = this.api.pods.get(name) ?? {};
    if (metadata?.uid === uid && !metadata.deletionTimestamp && !this.#lost.has(uid))
      this.violation(`${uid} was ended although it is wanted`);
  }
}
