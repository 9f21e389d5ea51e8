import { setMaxListeners } from 'node:events';
import { pause } from '#lib/common/time.js';
import { PodController } from '#lib/node/pods/pod-controller.js';
import { ProviderCalls } from '#lib/node/pods/provider-calls.js';
import { condition } from '../../reliability/conditions.js';
import { Backend, exited, fileIn, running } from '../../reliability/backend.js';
import { ModelApiServer } from './api-server.js';

const BACKEND = 'podferry/Backend';
const GARBAGE = [null, 7, {}, { uid: 'uid-1', containers: 'none' }];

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
  /** Where a mistyped setting leads. */
  otherBackend = Object.assign(new ModelBackend(), { id: 'store-b' });
  reached = this.backend;
  /** How lists are wrong, and until when. */
  wrongAnswers = { until: 0 };
  events = [];
  /** Warnings and errors. */
  logged = [];
  #nodes = [];
  #stopping = [];
  #lost = new Set();

  constructor({ hooks, slowestMs }) {
    Object.assign(this, { hooks, slowestMs });
    const { before } = this.backend;
    this.otherBackend.before.createPod = ({ name, uid }) => {
      const pod = this.api.pods.get(name);
      if (pod?.metadata.uid === uid && condition(pod, BACKEND)?.message === this.backend.id)
        this.violation(`${uid} went to a second backend`);
    };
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
    if (this.#wentAstray({ status }) || metadata.name === 'bad') return;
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

  create(name, needsSecret, { restartPolicy = 'Never', ...metadata } = {}) {
    this.api.createPod(name, { ...podSpec(needsSecret), restartPolicy }, metadata);
  }

  /** A queued pod starts, and a running one exits. */
  progress(name, exitCode) {
    for (const report of this.backend.listPods().filter((each) => each?.name === name && !each.done)) {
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

  /** The executor restarts with another directory, or with the right one again. */
  switchBackend() {
    if (!this.hooks.includes('backendId')) return;
    this.keepNodes(1);
    this.reached = this.reached === this.backend ? this.otherBackend : this.backend;
  }

  /** What an operator does in the end: gives up what went to the wrong place. */
  writeOffOtherBackend() {
    this.#nodes[0].controller.writeOff(this.otherBackend.id).catch(() => undefined);
  }

  /** A list may lack pods for a moment. It may say "unknown", or hold nonsense in their place, for any time. */
  answerWrongly(kind, ms) {
    if (kind === 'partial' && Date.now() < this.wrongAnswers.until + 40_000) return;
    this.wrongAnswers = { kind, until: Date.now() + (kind === 'partial' ? Math.min(ms, 2000) : ms) };
  }

  #distorted(reports) {
    const { kind, until } = this.wrongAnswers;
    if (Date.now() >= until) return reports;
    return reports.flatMap((report) => {
      if (Math.random() < 0.3) return [report];
      if (kind === 'partial') return [];
      if (kind === 'unknown') return [{ ...report, containers: [], unknown: true }];
      if (kind === 'malformed') return [{ ...report, containers: [{ name: 'main', state: { terminated: {} } }] }];
      return [GARBAGE[Math.floor(Math.random() * GARBAGE.length)]];
    });
  }

  /** Stands for whichever backend is reached, and refuses a call that is meant for the other. */
  #provider() {
    const methods = Object.keys(this.backend.provider(this.hooks));
    const call = async (method, args) => {
      const { reached } = this;
      if ((args.at(-1).backend ?? reached.id) !== reached.id) throw new Error('this is another backend');
      const answer = await reached.provider(this.hooks)[method](...args);
      return method === 'listPods' ? this.#distorted(answer) : answer;
    };
    return Object.fromEntries(methods.map((method) => [method, (...args) => call(method, args)]));
  }

  #wentAstray(pod) {
    return condition(pod, BACKEND)?.message === this.otherBackend.id;
  }

  startNode() {
    const stopped = new AbortController();
    const { signal } = stopped;
    setMaxListeners(0, signal);
    const log = (message) => this.logged.push(message);
    const shared = {
      events: { onNode() {}, onPod: (_, event) => this.events.push(event) },
      logger: { debug() {}, info() {}, warn: log, error: log },
      telemetry: ignoring,
    };
    const calls = new ProviderCalls({
      ...shared,
      provider: this.#provider(),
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
    for (const { metadata, spec, status } of api.pods.values()) {
      const hasEnded = ['Succeeded', 'Failed'].includes(status.phase);
      if (this.#wentAstray({ status }) && hasEnded && !metadata.deletionTimestamp) continue;
      if (!hasEnded && spec.tolerations?.length !== 2) this.violation(`${metadata.uid} would be evicted in an outage`);
      if (condition({ status }, 'podferry/StatusKnown')?.status === 'False')
        this.violation(`${metadata.uid} is in doubt`);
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
