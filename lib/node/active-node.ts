import { setMaxListeners } from 'node:events';
import { messageOf, messageWithCauses } from '../common/logger.js';
import { retry } from '../common/retry.js';
import { hasCode, type Logger, type NodeStatus, ProviderError } from '../provider/index.js';
import { ClaimReader } from './claims/claim-reader.js';
import type { ProvisionerOptions } from './claims/options.js';
import { provisionVolumes } from './claims/provisioner.js';
import type { KubeClient } from './kube/client.js';
import type { EventRecorder } from './kube/events.js';
import { NodeNetwork } from './network/index.js';
import { BACKEND_CLASH, WRITE_OFF_ANNOTATION } from './pods/backends.js';
import { recordedBackend } from './pods/conditions.js';
import { PodController } from './pods/pod-controller.js';
import { notSupported, type ProviderCalls } from './pods/provider-calls.js';
import type { Preflight } from './preflight.js';
import type { NodeAddress } from './registration/address.js';
import type { Predecessor } from './registration/election.js';
import type { LeaseController } from './registration/lease-controller.js';
import { NodeController } from './registration/node-controller.js';
import type { Node } from './registration/node-object.js';
import type { PodAmender } from './resolve/amender.js';
import { awsIdentityAmender, awsIdentityWarnings } from './resolve/aws-identity.js';
import type { NodeMetrics } from './server/metrics.js';
import type { NodeConfig } from './virtual-node-options.js';

/** What a process has whether it acts for the node or stands by. */
export interface NodeParts extends Preflight, NodeAddress {
  settings: NodeConfig;
  client: KubeClient;
  calls: ProviderCalls;
  events: EventRecorder;
  lease: LeaseController;
  metrics: NodeMetrics;
  logger: Logger;
}

function amendersOf({ injectAwsIdentity, amendPod }: NodeConfig): PodAmender[] {
  const builtIn = injectAwsIdentity ? [awsIdentityAmender(injectAwsIdentity)] : [];
  return amendPod ? [...builtIn, amendPod] : builtIn;
}

/** All that a process does only while it holds the node's Lease. Each term has a new one. */
export class ActiveNode {
  readonly pods: PodController;
  readonly #parts: NodeParts;
  readonly #node: NodeController;
  readonly #network: NodeNetwork;
  readonly #stopped = new AbortController();
  readonly #running: Promise<unknown>[] = [];
  #hadProblem = false;
  #writingOff: Promise<void> | undefined;

  /** `port` is that of the node's HTTPS API. */
  constructor(parts: NodeParts, port: number, predecessor: Predecessor | undefined) {
    this.#parts = parts;
    const { settings, client, calls, events, lease, metrics, logger, address, ip, apiService, podCa } = parts;
    const { name, labels, taints, capacity, reregister, keepPodsThroughOutages, provider } = settings;
    setMaxListeners(0, this.#stopped.signal);
    this.#node = new NodeController({
      client,
      logger,
      name,
      labels,
      taints,
      capacity,
      reregister,
      address,
      port,
      backendStatus: (signal) => this.#backendStatus(signal),
      listener: {
        changed: (node) => this.#takeNode(node),
        recreated: () => void lease.renewNow(),
        event: (event) => events.onNode(event),
      },
    });
    this.#network = this.#makeNetwork();
    this.pods = new PodController({
      network: this.#network,
      claims: new ClaimReader(client, { isRequired: settings.provisionVolumes }),
      client,
      calls,
      events,
      logger,
      apiService,
      podCa,
      predecessor,
      nodeName: name,
      namespaces: settings.namespaces,
      taintKeys: taints.map(({ key }) => key),
      runOwnerlessPodsOnce: settings.runOwnerlessPodsOnce,
      liftsTolerations: () => keepPodsThroughOutages ?? provider.podsOutliveNode !== false,
      pollMs: settings.pollSeconds * 1000,
      hostIP: ip,
      allocatable: () => this.#node.capacity(),
      amenders: amendersOf(settings),
      accountWarnings: awsIdentityWarnings,
      onClaimChange: () => void lease.renewNow(),
      telemetry: metrics,
      signal: this.#stopped.signal,
    });
  }

  /** Resolves once the Node is registered. */
  async start(): Promise<void> {
    const { events, lease, shortfall, settings } = this.#parts;
    if (shortfall !== undefined) events.onNode({ type: 'Warning', reason: 'MissingPermissions', message: shortfall });
    await this.#node.start();
    // A new Node becomes the Lease's owner.
    await lease.renewNow();
    this.#stopped.signal.throwIfAborted();
    await this.#network.start();
    this.#running.push(this.pods.run());
    if (settings.provisionVolumes) this.#running.push(this.#provisionVolumes());
  }

  async stop(): Promise<void> {
    this.#stopped.abort();
    await this.#node.stop();
    await Promise.all([...this.#running, this.#writingOff]);
    await this.#network.stop();
  }

  #makeNetwork(): NodeNetwork {
    const { settings, client, calls, events, logger, ip, apiService } = this.#parts;
    return new NodeNetwork({
      client,
      events,
      logger,
      ip,
      settings: settings.network,
      nodeName: settings.name,
      namespaces: settings.namespaces,
      apiServerHost: settings.podApiServer ? undefined : apiService.spec?.clusterIP,
      open: (ref, signal) => {
        const ctx = calls.context(signal, { pod: ref.pod, backend: ref.pod && recordedBackend(ref.pod) });
        return calls.provider.podNetwork?.(ref, ctx) ?? notSupported('podNetwork');
      },
      changed: (uid) => this.pods.writeStatus(uid),
    });
  }

  #provisionVolumes(): Promise<void> {
    const { settings, client, calls, events, logger } = this.#parts;
    const { name: nodeName, namespaces, provider } = settings;
    const call: ProvisionerOptions['call'] = async (method, signal, work) => {
      const { clash } = this.pods;
      if (clash !== undefined) throw new ProviderError('Waiting', clash, { reason: BACKEND_CLASH });
      return calls.act(method, signal, {}, work);
    };
    return provisionVolumes({ client, events, logger, nodeName, namespaces, provider, call }, this.#stopped.signal);
  }

  /** A provider that cannot be listed is as unavailable as one that says so. */
  async #backendStatus(signal: AbortSignal): Promise<NodeStatus> {
    const { calls, metrics } = this.#parts;
    let status: NodeStatus | undefined;
    try {
      status = await calls.call('nodeStatus', signal, {}, async (ctx) => calls.provider.nodeStatus?.(ctx));
    } catch (error) {
      if (!hasCode(error, 'NotSupported')) status = { problem: messageWithCauses(error) };
    }
    if (status?.problem && !this.#hadProblem) this.pods.listSoon();
    this.#hadProblem = Boolean(status?.problem);
    const problem = this.pods.clash ?? (status?.problem || this.pods.providerProblem);
    metrics.backendChecked(problem === undefined);
    return { capacity: status?.capacity, problem };
  }

  #takeNode({ metadata }: Node): void {
    const backend = metadata?.annotations?.[WRITE_OFF_ANNOTATION];
    if (backend === undefined || this.#writingOff) return;
    this.#writingOff = this.#writeOff(backend.trim()).finally(() => {
      this.#writingOff = undefined;
    });
  }

  /** The annotation is an order for one time: if it stayed, it could fail later pods of a backend that came back. */
  async #writeOff(backend: string): Promise<void> {
    const { signal } = this.#stopped;
    try {
      await this.pods.writeOff(backend);
      await retry(() => this.#node.removeAnnotation(WRITE_OFF_ANNOTATION), { firstMs: 200, maxMs: 5000, signal });
    } catch (error) {
      this.#parts.logger.debug('a write-off was cut short', { error: messageOf(error) });
    }
  }
}
