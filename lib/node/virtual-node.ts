import { setMaxListeners } from 'node:events';
import { messageOf, silentLogger } from '../common/logger.js';
import { parseOptions } from '../common/options.js';
import { pause, untilAborted, whenAborted } from '../common/time.js';
import type { Logger } from '../provider/index.js';
import { ActiveNode, type NodeParts } from './active-node.js';
import { KubeClient } from './kube/client.js';
import { EventRecorder } from './kube/events.js';
import { recordedBackend } from './pods/conditions.js';
import { ProviderCalls } from './pods/provider-calls.js';
import { preflight } from './preflight.js';
import { findAddress } from './registration/address.js';
import { Election } from './registration/election.js';
import { LeaseController } from './registration/lease-controller.js';
import { Presence } from './registration/presence.js';
import { NodeMetrics } from './server/metrics.js';
import { NodeServer } from './server/node-server.js';
import type { NodeView } from './server/node-view.js';
import { type NodeConfig, type VirtualNodeOptions, virtualNodeSchema } from './virtual-node-options.js';

const TAKEOVER_RETRY_MS = 2000;
/** A standby's question to its provider must not hold up its watch on the Lease. */
const STANDBY_QUESTION_MS = 2000;

/** The parts with which a process stands by, and from which it makes an `ActiveNode` for each term. */
interface Candidate extends NodeParts {
  view: NodeView;
  election: Election;
}

/**
 * Runs a provider as a Kubernetes node: registration, lease, pods, tokens, and the API for logs and exec.
 * Of several with one name, one acts and the others stand by.
 *
 * ```ts
 * const node = new VirtualNode({ name: 'hpc', provider });
 * await node.start();
 * ```
 */
export class VirtualNode {
  /** The node's connection to the API server. It is closed when the node stops. */
  readonly client: KubeClient;
  readonly #settings: NodeConfig;
  readonly #logger: Logger;
  readonly #stopped = new AbortController();
  /** How to stop each part, in the order in which they started. */
  readonly #stops: (() => unknown)[] = [];
  #server: { instance: NodeServer; port: Promise<number> } | undefined;
  #active: ActiveNode | undefined;
  #starting: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;

  /** Throws on a wrong setting, and starts nothing. */
  constructor(options: VirtualNodeOptions) {
    this.#settings = parseOptions(virtualNodeSchema, options, 'VirtualNode');
    const { kubeconfig, context, maxRequests, requestTimeoutSeconds, logger = silentLogger } = this.#settings;
    this.#logger = logger;
    this.client = new KubeClient({ kubeconfig, context, maxRequests, requestTimeoutSeconds });
    setMaxListeners(0, this.#stopped.signal);
  }

  /**
   * Resolves once the Node is registered, or another process is found to act for it; from then on it recovers from
   * every outage by itself. Rejects, leaving nothing open, if the API server cannot be reached or denies rights without
   * which no pod could run.
   */
  start(): Promise<void> {
    this.#starting ??= this.#startParts().catch(async (error: unknown) => {
      await this.#stopParts();
      throw error;
    });
    return this.#starting;
  }

  /**
   * Stops for good, and leaves no handle open. Pods run on, and the Node stays for the next process to adopt.
   * The provider is not closed.
   */
  async stop(): Promise<void> {
    await this.#active?.pods.prepareForOutage();
    const stopping = this.#stopParts();
    await this.#starting?.catch(() => undefined);
    await stopping;
    // Whatever a start that was under way has opened meanwhile.
    await this.#stopParts();
  }

  #stopParts(): Promise<void> {
    this.#stopped.abort();
    const stopAll = async (): Promise<void> => {
      for (const stop of this.#stops.splice(0).reverse()) await stop();
    };
    this.#stopping = (this.#stopping ?? Promise.resolve()).then(stopAll);
    return this.#stopping;
  }

  async #startParts(): Promise<void> {
    const { signal } = this.#stopped;
    const candidate = await this.#assemble();
    const { lease, election } = candidate;
    signal.throwIfAborted();
    this.#stops.push(
      () => lease.stop(),
      () => this.#server?.instance.stop(),
      () => this.#active?.stop(),
    );
    await lease.start();
    const { term } = election;
    if (term) await this.#activate(candidate);
    else await this.#standBy(candidate);
    signal.throwIfAborted();
    const following = this.#followElection(candidate, term);
    this.#stops.push(() => following);
  }

  async #assemble(): Promise<Candidate> {
    const { client } = this;
    const settings = this.#settings;
    const logger = this.#logger;
    const { name, provider, leaseSeconds: durationSeconds } = settings;
    this.#stops.push(() => client.close());
    const found = await preflight(client, settings, this.#stopped.signal);
    if (found.shortfall !== undefined) logger.error(found.shortfall);
    const { address, ip } = await findAddress(settings.address, client);
    const presence = await Presence.open();
    const events = new EventRecorder(client, name, logger);
    events.start();
    this.#stops.push(
      () => presence.close(),
      () => events.stop(),
    );
    const election: Election = new Election({
      presence,
      durationSeconds,
      logger,
      claim: () => this.#active?.pods.claim ?? { own: election.predecessor?.backend, awaited: [] },
      readBackend: () => calls.readBackend(this.#stopped.signal, STANDBY_QUESTION_MS).catch(() => undefined),
    });
    const lease = new LeaseController({ client, name, logger, durationSeconds, election });
    const view: NodeView = {
      name,
      address,
      provider,
      pods: () => this.#active?.pods.pods() ?? [],
      findPod: async (namespace, podName) => this.#active?.pods.findPod(namespace, podName),
      context: (signal, pod) => calls.context(signal, { pod, backend: pod && recordedBackend(pod) }),
      leaseAgeSeconds: () => lease.ageSeconds(),
      notReady: () => (this.#active || !election.term ? this.#active?.pods.problem : 'the node is starting'),
    };
    const metrics = new NodeMetrics(view, logger);
    client.onRetry = () => metrics.apiRetried();
    const calls: ProviderCalls = new ProviderCalls({
      provider,
      client,
      events,
      logger,
      owner: { node: name, cluster: found.clusterId },
      telemetry: metrics,
      timeoutMs: settings.providerTimeoutSeconds * 1000,
      mayAct: (signal) => election.whenHeld(signal),
    });
    return { ...found, address, ip, settings, client, calls, events, lease, metrics, logger, view, election };
  }

  /** Starts the HTTPS API unless it runs, and gives its port. */
  async #serve({ view, client, metrics, logger, settings }: Candidate): Promise<number> {
    this.#stopped.signal.throwIfAborted();
    if (!this.#server) {
      const instance = new NodeServer({ view, client, metrics, logger }, settings.server);
      this.#server = { instance, port: instance.start() };
    }
    try {
      return await this.#server.port;
    } catch (error) {
      this.#server = undefined;
      throw error;
    }
  }

  async #standBy(candidate: Candidate): Promise<void> {
    candidate.metrics.roleChanged(false);
    try {
      await this.#serve(candidate);
    } catch (error) {
      // On one host, the acting process has the same ports.
      if (!messageOf(error).includes('EADDRINUSE')) throw error;
      this.#logger.info('this standby will open its ports when it takes over', { error: messageOf(error) });
    }
  }

  async #activate(candidate: Candidate): Promise<void> {
    const port = await this.#serve(candidate);
    this.#stopped.signal.throwIfAborted();
    this.#active = new ActiveNode(candidate, port, candidate.election.predecessor);
    await this.#active.start();
    candidate.metrics.roleChanged(true);
  }

  /** Acts during each term, and stands by between them. `firstTerm` is one that has been begun already. */
  async #followElection(candidate: Candidate, firstTerm: AbortSignal | undefined): Promise<void> {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      try {
        const term = this.#active && firstTerm ? firstTerm : await candidate.election.whenHeld(signal);
        if (!this.#active) await this.#activate(candidate);
        await untilAborted(signal, whenAborted(term));
      } catch (error) {
        if (!signal.aborted) this.#logger.error('cannot take over the node', { error: messageOf(error) });
        await pause(TAKEOVER_RETRY_MS, signal);
      }
      await this.#active?.stop();
      this.#active = undefined;
      candidate.metrics.roleChanged(false);
    }
  }
}
