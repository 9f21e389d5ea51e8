import { setMaxListeners } from 'node:events';
import type { Duplex } from 'node:stream';
import { messageOf } from '../../common/logger.js';
import { NetworkSession, type CallOutcome, unknownCall } from '../../common/network/session.js';
import { connectTcp } from '../../common/network/streams.js';
import { retry } from '../../common/retry.js';
import { pause, untilAborted, whenAborted } from '../../common/time.js';
import { hasEnded, refOf } from '../../pod-spec/pods.js';
import {
  type Feature,
  type Logger,
  type Pod,
  type PodRef,
  type PodReport,
  ProviderError,
  type ResolvedPod,
} from '../../provider/index.js';
import type { KubeClient } from '../kube/client.js';
import type { EventRecorder } from '../kube/events.js';
import { type RunnerCall, parseRunnerCall } from './calls.js';
import { Membership } from './membership.js';
import type { NetworkSettings } from './options.js';

const MODE_ANNOTATION = 'podferry/network';
const HTTPS_PORT = 443;
const REOPEN = { firstMs: 100, maxMs: 2000 };
/** A restart of the executor is over before this many tries, and needs no warning. */
const FAILURES_BEFORE_WARNING = 10;

export interface NodeNetworkOptions {
  settings: NetworkSettings;
  nodeName: string;
  ip: string;
  /** Those that the node serves. Default: all. */
  namespaces?: string[];
  /** The API server's host in pods' variables, if those on the host's network need a relay to reach it. */
  apiServerHost?: string;
  client: KubeClient;
  events: EventRecorder;
  logger: Logger;
  /** Calls the provider's `podNetwork`. */
  open(pod: PodRef, signal: AbortSignal): Promise<Duplex>;
  /** The status of this pod has to be derived again. */
  changed(uid: string): void;
}

interface Followed {
  pod: Pod;
  /** Aborts to end its stream. */
  ended: AbortController;
}

const rejected = (reason: string, message: string): Error => new ProviderError('Rejected', message, { reason });

/** The node's side of pods' networks: which one each pod gets, and the stream that carries its connections. */
export class NodeNetwork {
  readonly #options: NodeNetworkOptions;
  readonly #stopped = new AbortController();
  /** Only where the cluster network is offered. */
  readonly #membership: Membership | undefined;
  readonly #followed = new Map<string, Followed>();

  constructor(options: NodeNetworkOptions) {
    this.#options = options;
    const { signal } = this.#stopped;
    setMaxListeners(0, signal);
    const { standInImage: image, ranges, port } = options.settings;
    if (image !== undefined) this.#membership = new Membership({ ...options, image, ranges, port, signal });
  }

  async start(): Promise<void> {
    await this.#membership?.start();
  }

  async stop(): Promise<void> {
    this.#stopped.abort();
    for (const uid of this.#followed.keys()) this.forget(uid);
    await this.#membership?.stop();
  }

  /** The provider's features, as far as they hold for this pod. */
  featuresFor(pod: Pod, features: readonly Feature[]): readonly Feature[] {
    return this.#modeOf(pod) === 'cluster' ? features : features.filter((feature) => feature !== 'clusterNetwork');
  }

  /** Adds the network that the pod is to get. Throws `Rejected` where it cannot have the one that it asks for. */
  async admit(resolved: ResolvedPod, features: readonly Feature[]): Promise<ResolvedPod> {
    const mode = this.#modeOf(resolved.pod);
    if (mode === 'cluster') {
      this.#checkClusterNetwork(resolved.pod, features);
      return { ...resolved, network: { mode } };
    }
    if (mode !== 'host')
      throw rejected('InvalidAnnotation', `${MODE_ANNOTATION} is "${mode}", and must be "host" or "cluster"`);
    // Or else the annotation would be a way round the policies.
    if (this.#options.settings.mode === 'cluster' && !resolved.pod.spec.hostNetwork) this.#checkPolicies(resolved.pod);
    const { apiServerHost } = this.#options;
    if (apiServerHost === undefined || !features.includes('apiRelay')) return resolved;
    return { ...resolved, network: { mode, apiServerHost } };
  }

  /** Keeps the pod's stream open for as long as its report asks for one. */
  follow(pod: Pod, report: PodReport | undefined): void {
    const { uid } = pod.metadata;
    if (this.#stopped.signal.aborted) return;
    if (hasEnded(pod) || report?.done) {
      this.forget(uid);
      return this.#membership?.remove(pod);
    }
    const known = this.#followed.get(uid);
    if (known) {
      known.pod = pod;
      this.#membership?.update(pod);
    } else if (report?.wantsNetwork) {
      const followed = { pod, ended: new AbortController() };
      this.#followed.set(uid, followed);
      void this.#keepStreaming(followed);
    }
  }

  /** Ends the pod's stream. Its stand-in stays for as long as the pod runs. */
  forget(uid: string): void {
    this.#followed.get(uid)?.ended.abort();
    this.#followed.delete(uid);
    this.#membership?.forget(uid);
  }

  /** The report as the cluster sees the pod: with its stand-in's address, and not ready while it is cut off. */
  amend(report: PodReport): PodReport {
    const pod = this.#followed.get(report.uid)?.pod;
    return pod && this.#membership ? this.#membership.amend(pod, report) : report;
  }

  #modeOf({ metadata, spec }: Pod): string {
    return spec.hostNetwork ? 'host' : (metadata.annotations?.[MODE_ANNOTATION]?.trim() ?? this.#options.settings.mode);
  }

  #checkClusterNetwork(pod: Pod, features: readonly Feature[]): void {
    const unavailable = (cause: string): Error =>
      rejected('NetworkUnavailable', `the pod is to have the cluster network, but ${cause}`);
    if (!this.#membership)
      throw unavailable('this node does not offer it: its operator has to set network.standInImage');
    if (!features.includes('clusterNetwork')) throw unavailable("this node's provider cannot give it");
    this.#checkPolicies(pod);
  }

  #checkPolicies(pod: Pod): void {
    if (!this.#membership) return;
    const { policies } = this.#membership;
    if (policies.problem !== undefined) throw new ProviderError('Waiting', policies.problem);
    const objection = policies.objection(pod);
    if (objection !== undefined) throw rejected('NetworkPolicy', objection);
  }

  async #keepStreaming(followed: Followed): Promise<void> {
    const { signal } = followed.ended;
    const onFailure = (error: unknown, failures: number): void => {
      if (failures !== FAILURES_BEFORE_WARNING) return;
      const message = `The node cannot reach the pod's network: ${messageOf(error)}`;
      this.#options.events.onPod(followed.pod, { type: 'Warning', reason: 'FailedNetwork', message });
    };
    while (!signal.aborted) {
      const open = (): Promise<NetworkSession> => this.#openSession(followed);
      const session = await retry(open, { ...REOPEN, signal, onFailure }).catch(() => undefined);
      if (session) await whenAborted(session.ended);
      await pause(REOPEN.firstMs, signal);
    }
  }

  async #openSession(followed: Followed): Promise<NetworkSession> {
    const { signal } = followed.ended;
    const stream = await this.#options.open(refOf(followed.pod), signal);
    const session: NetworkSession = new NetworkSession(stream, 'node', (call) =>
      this.#answer(followed.pod, session, parseRunnerCall(call)),
    );
    untilAborted(signal, whenAborted(session.ended)).catch(() => session.close());
    return session;
  }

  async #answer(pod: Pod, session: NetworkSession, call: RunnerCall): Promise<CallOutcome> {
    if (call.do === 'api') return { connection: await this.#dialApiServer() };
    if (!this.#membership) throw call.do === 'join' ? new Error('the node no longer offers it') : unknownCall(call);
    return this.#membership.answer(pod, session, call);
  }

  async #dialApiServer(): Promise<Duplex> {
    const { server } = await this.#options.client.cluster();
    return connectTcp({ host: server.hostname.replace(/^\[|\]$/g, ''), port: Number(server.port || HTTPS_PORT) });
  }
}
