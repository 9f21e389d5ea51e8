import { setMaxListeners } from 'node:events';
import { silentLogger } from '../common/logger.js';
import { OptionsError, parseOptions } from '../common/options.js';
import { KubeClient } from './kube/client.js';
import { EventRecorder } from './kube/events.js';
import { findAddress } from './registration/address.js';
import { LeaseController } from './registration/lease-controller.js';
import { NodeController } from './registration/node-controller.js';
import { PodController } from './pods/pod-controller.js';
import { ProviderCalls } from './pods/provider-calls.js';
import { preflight, type Settings } from './preflight.js';
import { hasCode, type Logger, type NodeStatus, type Provider } from '../provider/index.js';
import type { PodAmender } from './resolve/amender.js';
import { injectAwsIdentity } from './resolve/aws-identity.js';
import { NodeMetrics } from './server/metrics.js';
import { NodeServer } from './server/node-server.js';
import type { NodeView } from './server/node-view.js';
import { nodeOptionsSchema, type VirtualNodeOptions } from './virtual-node-options.js';

const REQUIRED_METHODS = ['createPod', 'deletePod', 'listPods'] as const;

/**
 * Runs a provider as a Kubernetes node: registration, lease, pods, tokens, and the API for logs and exec.
 *
 * ```ts
 * const node = new VirtualNode({ name: 'hpc', provider });
 * await node.start();
 * ```
 */
export class VirtualNode {
  readonly #settings: Settings;
  readonly #provider: Provider;
  readonly #logger: Logger;
  readonly #amenders: PodAmender[];
  readonly #client: KubeClient;
  readonly #events: EventRecorder;
  readonly #stopped = new AbortController();
  /** How to stop each part, in the order in which they started. */
  readonly #parts: (() => unknown)[] = [];
  #starting: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;

  /** Throws on a wrong setting, and starts nothing. */
  constructor({ provider, logger = silentLogger, amendPod, ...settings }: VirtualNodeOptions) {
    const lacking = REQUIRED_METHODS.filter(
      (method) => typeof (provider as Provider | undefined)?.[method] !== 'function',
    );
    if (lacking.length > 0)
      throw new OptionsError(`VirtualNode: provider: expected an object with the methods ${lacking.join(', ')}`);
    this.#settings = parseOptions(nodeOptionsSchema, settings, 'VirtualNode');
    const { name, kubeconfig, context, maxRequests, requestTimeoutSeconds } = this.#settings;
    this.#provider = provider;
    this.#logger = logger;
    this.#amenders = [
      ...(this.#settings.injectAwsIdentity ? [injectAwsIdentity] : []),
      ...(amendPod ? [amendPod] : []),
    ];
    this.#client = new KubeClient({ kubeconfig, context, maxRequests, requestTimeoutSeconds });
    this.#events = new EventRecorder(this.#client, name, logger);
    setMaxListeners(0, this.#stopped.signal);
  }

  /**
   * Resolves once the Node is registered; from then on it recovers from every outage by itself.
   * Rejects, leaving nothing open, if the API server cannot be reached or denies rights without which no pod could run.
   */
  start(): Promise<void> {
    return (this.#starting ??= this.#startParts().catch(async (error: unknown) => {
      await this.#stopParts();
      throw error;
    }));
  }

  /** Stops for good, and leaves no handle open. Pods run on, and the Node stays for the next process to adopt. The provider is not closed. */
  async stop(): Promise<void> {
    this.#stopped.abort();
    await this.#starting?.catch(() => undefined);
    await this.#stopParts();
  }

  #stopParts(): Promise<void> {
    this.#stopped.abort();
    return (this.#stopping ??= (async () => {
      for (const stop of this.#parts.toReversed()) await stop();
    })());
  }

  async #startParts(): Promise<void> {
    const settings = this.#settings;
    const provider = this.#provider;
    const client = this.#client;
    const events = this.#events;
    const logger = this.#logger;
    const parts = this.#parts;
    const { name } = settings;
    const { signal } = this.#stopped;
    parts.push(() => client.close());
    const found = await preflight(client, settings, signal);
    const { address, ip } = await findAddress(settings.address, client);
    events.start();
    parts.push(() => events.stop());
    if (found.shortfall !== undefined) {
      logger.error(found.shortfall);
      events.onNode({ type: 'Warning', reason: 'MissingPermissions', message: found.shortfall });
    }

    const lease = new LeaseController({ client, name, logger });
    const view: NodeView = {
      name,
      address,
      provider,
      pods: () => pods.pods(),
      findPod: (namespace, podName) => pods.findPod(namespace, podName),
      context: (callSignal, pod) => calls.context(callSignal, pod),
      leaseAgeSeconds: () => lease.ageSeconds(),
      notReady: () => pods.problem,
    };
    const metrics = new NodeMetrics(view);
    client.onRetry = () => metrics.apiRetried();
    const owner = { node: name, cluster: found.clusterId };
    const calls = new ProviderCalls({
      provider,
      owner,
      events,
      logger,
      telemetry: metrics,
      timeoutMs: settings.providerTimeoutSeconds * 1000,
    });
    const pods: PodController = new PodController({
      ...found,
      nodeName: name,
      namespaces: settings.namespaces,
      taintKeys: settings.taints.map(({ key }) => key),
      runOwnerlessPodsOnce: settings.runOwnerlessPodsOnce,
      pollMs: settings.pollSeconds * 1000,
      hostIP: ip,
      allocatable: () => node.capacity(),
      amenders: this.#amenders,
      telemetry: metrics,
      client,
      calls,
      events,
      logger,
      signal,
    });

    const server = new NodeServer({ view, client, metrics, logger }, settings.server);
    parts.push(() => server.stop());
    const node: NodeController = new NodeController({
      ...settings,
      client,
      logger,
      address,
      port: await server.start(),
      backendStatus: (callSignal) => backendStatus(calls, pods, callSignal),
      onRecreated: () => lease.renewNow(),
      onEvent: (event) => events.onNode(event),
    });
    parts.push(
      () => node.stop(),
      () => lease.stop(),
    );
    await node.start();
    await lease.start();
    signal.throwIfAborted();
    const running = pods.run();
    parts.push(() => running);
  }
}

/** A provider that cannot be listed is as unavailable as one that says so. */
async function backendStatus(calls: ProviderCalls, pods: PodController, signal: AbortSignal): Promise<NodeStatus> {
  const status = await calls
    .call('nodeStatus', signal, undefined, async (ctx) => calls.provider.nodeStatus?.(ctx))
    .catch((error: unknown) => {
      if (!hasCode(error, 'NotSupported')) throw error;
    });
  return { capacity: status?.capacity, problem: status?.problem ?? pods.providerProblem };
}
