import { z } from 'zod';
import { messageOf, silentLogger } from '../../common/logger.js';
import { functionOption, parseOptions } from '../../common/options.js';
import { Alarm, backoffMs, pause } from '../../common/time.js';
import type { Logger, NodeStatus, PodEvent } from '../../provider/index.js';
import { hasStatus, undefinedIfAbsent } from '../kube/api-error.js';
import type { Call, KubeClient } from '../kube/client.js';
import { collectionPath, isNewer, named, objectPath, slim } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';
import { findAddress, type NodeAddress } from './address.js';
import { BackendMonitor, type StatusQuery } from './backend-monitor.js';
import { Deletions } from './deletions.js';
import { KubeletVersion } from './kubelet-version.js';
import {
  DEFAULT_CAPACITY,
  hasStatusOf,
  newNode,
  type Node,
  type NodeObjectStatus,
  nodeStatusPatch,
  outageTaintPatch,
  ownLabels,
  ownStatus,
  providerIdOf,
  refuseRealKubelet,
  UNMANAGED_LABEL,
} from './node-object.js';
import { controllerShape, type NodeSettings, nodeSettingsShape } from './settings.js';

const CHECK_MS = 3000;
const HEARTBEAT_MS = 300_000;
/** How long registration waits for the backend's first answer, so that the Node starts out with its true capacity. */
const FIRST_ANSWER_MS = 3000;
/** A node identity may not set all of these. */
const RESERVED_LABEL = /(^|\.)(kubernetes|k8s)\.io\//;

const schema = z.strictObject({
  ...nodeSettingsShape,
  ...controllerShape,
  port: z.number().int().min(1).max(65535).optional(),
  backendStatus: functionOption<StatusQuery>().optional(),
});

/** How the rest of a `VirtualNode` hears of its Node. */
interface NodeListener {
  changed(node: Node): void;
  recreated(): void;
  event(event: PodEvent): void;
}

/** The settings of a `NodeController`. */
export interface NodeControllerOptions extends NodeSettings {
  client: KubeClient;
  /** The port of the node's HTTPS API, if it has one. */
  port?: number;
  /** The backend's capacity and health, asked every 3 s. Throwing counts as a problem. */
  backendStatus?: (signal: AbortSignal) => Promise<NodeStatus>;
  /** Default: silence. */
  logger?: Logger;
  /** @internal */
  listener?: NodeListener;
}

/**
 * Registers a Node, keeps its status true, and creates it again if it is deleted.
 * It writes only what a node owns: the taints, labels, conditions and cordon of others stay as they are.
 */
export class NodeController {
  readonly #settings: z.output<typeof schema>;
  readonly #listener: NodeListener | undefined;
  readonly #client: KubeClient;
  readonly #logger: Logger;
  readonly #path: string;
  readonly #labels: Record<string, string>;
  readonly #backend: BackendMonitor;
  readonly #version: KubeletVersion;
  readonly #deletions: Deletions;
  readonly #stopped = new AbortController();
  readonly #alarm = new Alarm();
  readonly #call: Call = { signal: this.#stopped.signal, priority: 'lease', timeoutMs: 10_000 };
  readonly #running: Promise<unknown>[] = [];
  #address: NodeAddress = { address: '', ip: '' };
  /** The newest copy, kept after a deletion for what it held. */
  #node: Node | undefined;
  #isDeleted = false;
  #mayTaint = true;
  #written = { at: 0, resources: [] as string[] };

  constructor(input: NodeControllerOptions) {
    const { listener, ...options } = input;
    this.#settings = parseOptions(schema, options, 'NodeController');
    const { client, name, labels, backendStatus, logger = silentLogger } = this.#settings;
    this.#listener = listener;
    this.#client = client;
    this.#logger = logger;
    this.#path = objectPath('nodes', undefined, name);
    this.#labels = ownLabels(name, labels);
    this.#backend = new BackendMonitor(backendStatus, logger);
    this.#version = new KubeletVersion(client);
    this.#deletions = new Deletions(logger, (event) => listener?.event(event));
  }

  /**
   * Resolves once the Node is created or adopted. Rejects if that fails; after that it recovers from every failure by
   * itself.
   */
  async start(): Promise<void> {
    this.#address = await findAddress(this.#settings.address, this.#client);
    const answered = new Alarm();
    const onAnswer = (hasChanged: boolean): void => {
      answered.ring();
      if (hasChanged) this.#alarm.ring();
    };
    this.#running.push(this.#backend.run(this.#stopped.signal, onAnswer));
    try {
      await Promise.all([answered.wait(FIRST_ANSWER_MS), this.#version.refresh(this.#call)]);
      await this.#register();
      await this.#updateStatus();
    } catch (error) {
      await this.stop();
      throw error;
    }
    this.#running.push(this.#keepStatus(), this.#watch());
  }

  /** Stops, and leaves the Node in place for the next process. */
  async stop(): Promise<void> {
    this.#stopped.abort();
    this.#alarm.ring();
    await Promise.all(this.#running);
  }

  /** @internal */
  capacity(): Record<string, string> {
    const { problem, capacity } = this.#backend.status;
    // While the backend is silent, what an earlier process reported is better than a default.
    const earlier = problem === undefined ? undefined : this.#node?.status?.capacity;
    const { cpu, memory, pods } = { ...DEFAULT_CAPACITY, ...earlier };
    return { ...DEFAULT_CAPACITY, cpu, memory, pods, ...capacity, ...this.#settings.capacity };
  }

  /** @internal */
  async removeAnnotation(key: string): Promise<void> {
    await this.#patch({ metadata: { annotations: { [key]: null } } });
  }

  #watch(): Promise<void> {
    return listAndWatch<Node>(
      this.#client,
      {
        path: collectionPath('nodes'),
        fieldSelector: named(this.#settings.name),
        timeoutSeconds: 25,
        onList: ([node]) => (node ? this.#take(node) : this.#takeDeletion()),
        onChange: (node, deleted) => (deleted ? this.#takeDeletion(node) : this.#take(node)),
        onError: (error) => {
          this.#version.outdate();
          this.#logger.debug('the watch of the Node broke', { error: messageOf(error) });
        },
      },
      this.#stopped.signal,
    );
  }

  #take(node: Node): void {
    if (!this.#node || isNewer(node, this.#node)) this.#replace(node);
  }

  #replace(node: Node): void {
    this.#node = slim(node);
    this.#isDeleted = false;
    this.#listener?.changed(node);
  }

  #takeDeletion(last?: Node): void {
    if (last && last.metadata?.uid !== this.#node?.metadata?.uid) return;
    this.#node = last ?? this.#node;
    if (!this.#isDeleted) this.#deletions.note(this.#settings.reregister);
    this.#isDeleted = true;
    this.#alarm.ring();
  }

  async #keepStatus(): Promise<void> {
    const { signal } = this.#stopped;
    let failures = 0;
    while (!signal.aborted) {
      try {
        await this.#reconcile();
        failures = 0;
      } catch (error) {
        const isRoutine = failures > 0 || signal.aborted || hasStatus(error, 404, 409);
        this.#logger[isRoutine ? 'debug' : 'warn']('cannot update the Node', { error: messageOf(error) });
        if (hasStatus(error, 404)) this.#takeDeletion();
        failures += 1;
      }
      await this.#alarm.wait(failures > 0 ? backoffMs(failures, 200, CHECK_MS) : CHECK_MS);
    }
  }

  async #reconcile(): Promise<void> {
    if (this.#isDeleted && this.#settings.reregister) {
      await pause(this.#deletions.delayMs(), this.#stopped.signal);
      await this.#register();
      this.#listener?.recreated();
    }
    if (this.#isDeleted) return;
    await this.#version.refresh(this.#call);
    await this.#updateStatus();
    await this.#updateTaint();
  }

  async #register(): Promise<void> {
    try {
      this.#replace(await this.#createOrAdopt());
    } catch (error) {
      // An admission webhook may reserve the label's prefix.
      if (!(UNMANAGED_LABEL in this.#labels) || !messageOf(error).includes('kubernetes.azure.com')) throw error;
      this.#logger.warn('the cluster refuses the label that keeps its cloud controller from deleting the Node', {
        error: messageOf(error),
      });
      delete this.#labels[UNMANAGED_LABEL];
      this.#replace(await this.#createOrAdopt());
    }
    this.#logger.info('the Node is registered', { node: this.#settings.name });
  }

  async #createOrAdopt(): Promise<Node> {
    const found = await this.#client.get<Node>(this.#path, this.#call).catch(undefinedIfAbsent);
    const node = found ?? (await this.#create());
    refuseRealKubelet(node);
    const labels = this.#labels;
    const hasLabels = Object.entries(labels).every(([key, value]) => node.metadata?.labels?.[key] === value);
    if (this.#node || (hasLabels && node.spec?.providerID)) return node;
    const providerID = node.spec?.providerID ?? providerIdOf(this.#settings.name);
    return this.#client.patch<Node>(this.#path, { metadata: { labels }, spec: { providerID } }, this.#call);
  }

  async #create(): Promise<Node> {
    const { name, taints } = this.#settings;
    const node = newNode(name, this.#labels, taints, this.#status(), this.#node);
    const post = (body: Node): Promise<Node> => this.#client.create<Node>(collectionPath('nodes'), body, this.#call);
    try {
      return await post(node);
    } catch (error) {
      if (hasStatus(error, 409)) return this.#client.get<Node>(this.#path, this.#call);
      if (!this.#node || !hasStatus(error, 403)) throw error;
      const allowed = Object.entries(node.metadata?.labels ?? {}).filter(([key]) => !RESERVED_LABEL.test(key));
      const labels = { ...this.#labels, ...Object.fromEntries(allowed) };
      return post({ ...node, metadata: { ...node.metadata, labels } });
    }
  }

  #status(): NodeObjectStatus {
    const report = {
      ...this.#address,
      port: this.#settings.port,
      capacity: this.capacity(),
      architecture: this.#labels['kubernetes.io/arch'],
      kubeletVersion: this.#version.text,
      problem: this.#backend.status.problem,
      mayTaint: this.#mayTaint,
    };
    return ownStatus(report, this.#node?.status, Date.now());
  }

  async #updateStatus(): Promise<void> {
    const present = this.#node?.status;
    const wanted = this.#status();
    const resources = Object.keys(wanted.capacity ?? {});
    const dropped = this.#written.resources.filter((name) => !resources.includes(name));
    const isHeartbeatDue = Date.now() - this.#written.at >= HEARTBEAT_MS;
    if (dropped.length === 0 && hasStatusOf(present, wanted) && !isHeartbeatDue) return;
    await this.#patch(nodeStatusPatch(present, wanted, dropped), '/status');
    this.#written = { at: Date.now(), resources };
  }

  async #updateTaint(): Promise<void> {
    const hasOutage = this.#backend.status.problem !== undefined;
    const patch = this.#node && outageTaintPatch(this.#node, hasOutage);
    // Lifting is always tried: an API server that has just started refuses for a moment what it later allows.
    if (!patch || (hasOutage && !this.#mayTaint)) return;
    try {
      await this.#patch(patch);
      this.#mayTaint = true;
    } catch (error) {
      if (!hasStatus(error, 403)) throw error;
      this.#mayTaint = false;
      await this.#updateStatus();
    }
  }

  async #patch(body: object, subresource = ''): Promise<void> {
    this.#take(await this.#client.patch<Node>(this.#path + subresource, body, this.#call));
  }
}
