import { z } from 'zod';
import { messageOf, silentLogger } from '../../common/logger.js';
import { OptionsError, parseOptions } from '../../common/options.js';
import { isQuantity } from '../../pod-spec/quantity.js';
import { Alarm, backoffMs, pause, withDeadline } from '../../common/time.js';
import { hasStatus, undefinedIfAbsent } from '../kube/api-error.js';
import type { Call, KubeClient } from '../kube/client.js';
import { collectionPath, isNewer, named, objectPath, slim } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';
import type { Logger, NodeStatus, PodEvent } from '../../provider/index.js';
import { findAddress, type NodeAddress } from './address.js';
import { Deletions } from './deletions.js';
import {
  DEFAULT_CAPACITY,
  hasStatusOf,
  newNode,
  type Node,
  nodeStatusPatch,
  ownLabels,
  ownStatus,
} from './node-object.js';
import { type NodeSettings, nodeSettingsShape } from './settings.js';

const CHECK_MS = 3000;
const HEARTBEAT_MS = 300_000;
const BACKEND_TIMEOUT_MS = 30_000;
/** How long registration waits for the backend's first answer, so that the Node starts out with its true capacity. */
const FIRST_ANSWER_MS = 3000;
const REAL_RUNTIME = /^(containerd|cri-o|docker):/;

/** The settings of a `NodeController`. */
export interface NodeControllerOptions extends NodeSettings {
  client: KubeClient;
  /** The port of the node's HTTPS API, if it has one. */
  port?: number;
  /** The backend's capacity and health, asked every 3 s. Throwing counts as a problem. */
  backendStatus?: (signal: AbortSignal) => Promise<NodeStatus>;
  /** Default: silence. */
  logger?: Logger;
  /** @internal Hears when the Node has been created again. */
  onRecreated?: () => void;
  /** @internal */
  onEvent?: (event: PodEvent) => void;
}

/**
 * Registers a Node, keeps its status true, and creates it again if it is deleted.
 * It writes only what a node owns: the taints, labels, conditions and cordon of others stay as they are.
 */
export class NodeController {
  readonly #options: NodeControllerOptions;
  readonly #settings: z.output<z.ZodObject<typeof nodeSettingsShape>>;
  readonly #logger: Logger;
  readonly #stopped = new AbortController();
  readonly #alarm = new Alarm();
  readonly #deletions: Deletions;
  readonly #call: Call = { signal: this.#stopped.signal, priority: 'lease', timeoutMs: 10_000 };
  #running: Promise<unknown>[] = [];
  #address: NodeAddress = { address: '', ip: '' };
  #backend: NodeStatus = {};
  /** The newest copy, kept after a deletion for what it held. */
  #node: Node | undefined;
  #isDeleted = false;
  #written = { at: 0, resources: [] as string[] };

  constructor(options: NodeControllerOptions) {
    this.#options = options;
    this.#settings = parseOptions(z.object(nodeSettingsShape), options, 'NodeController');
    this.#logger = options.logger ?? silentLogger;
    this.#deletions = new Deletions(this.#logger, (event) => options.onEvent?.(event));
  }

  /** Resolves once the Node is created or adopted. Rejects if that fails; after that it recovers from every failure by itself. */
  async start(): Promise<void> {
    const { signal } = this.#stopped;
    this.#address = await findAddress(this.#settings.address, this.#options.client);
    const answered = new Alarm();
    this.#running.push(this.#followBackend(() => answered.ring()));
    try {
      await answered.wait(FIRST_ANSWER_MS);
      await this.#register();
      await this.#updateStatus();
    } catch (error) {
      await this.stop();
      throw error;
    }
    this.#running.push(
      this.#keepStatus(),
      listAndWatch<Node>(
        this.#options.client,
        {
          path: collectionPath('nodes'),
          fieldSelector: named(this.#settings.name),
          timeoutSeconds: 25,
          onList: ([node]) => (node ? this.#take(node) : this.#takeDeletion()),
          onChange: (node, deleted) => (deleted ? this.#takeDeletion(node) : this.#take(node)),
          onError: (error) => this.#logger.debug('the watch of the Node broke', { error: messageOf(error) }),
        },
        signal,
      ),
    );
  }

  /** Stops, and leaves the Node in place for the next process. */
  async stop(): Promise<void> {
    this.#stopped.abort();
    this.#alarm.ring();
    await Promise.all(this.#running);
  }

  /** @internal */
  capacity(): Record<string, string> {
    // While the backend is silent, what an earlier process reported is better than a default.
    const { cpu, memory, pods } = {
      ...DEFAULT_CAPACITY,
      ...(this.#backend.problem !== undefined && this.#node?.status?.capacity),
    };
    return { ...DEFAULT_CAPACITY, cpu, memory, pods, ...this.#backend.capacity, ...this.#settings.capacity };
  }

  get #path(): string {
    return objectPath('nodes', undefined, this.#settings.name);
  }

  async #followBackend(answered: () => void): Promise<void> {
    const { backendStatus } = this.#options;
    const { signal } = this.#stopped;
    if (!backendStatus) return answered();
    this.#backend = { problem: 'the backend has not answered yet' };
    while (!signal.aborted) {
      const status = await withDeadline(BACKEND_TIMEOUT_MS, signal, async (deadline) =>
        checked(await backendStatus(deadline)),
      ).catch((error: unknown): NodeStatus => ({ problem: messageOf(error) }));
      answered();
      if (signal.aborted) return;
      if (status.problem !== this.#backend.problem) {
        if (status.problem !== undefined)
          this.#logger.warn('the backend is unavailable, so no new pods are scheduled', { problem: status.problem });
        this.#alarm.ring();
      }
      this.#backend = { problem: status.problem, capacity: status.capacity ?? this.#backend.capacity };
      await pause(CHECK_MS, signal);
    }
  }

  #take(node: Node): void {
    if (this.#node && !isNewer(node, this.#node)) return;
    this.#node = slim(node);
    this.#isDeleted = false;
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
    for (let failures = 0; !signal.aborted;) {
      try {
        if (this.#isDeleted && this.#settings.reregister) {
          await pause(this.#deletions.delayMs(), signal);
          await this.#register();
          this.#options.onRecreated?.();
        }
        if (!this.#isDeleted) await this.#updateStatus();
        failures = 0;
      } catch (error) {
        if (hasStatus(error, 404)) this.#takeDeletion();
        else if (!signal.aborted)
          this.#logger[failures === 0 ? 'warn' : 'debug']('cannot update the Node', { error: messageOf(error) });
        failures += 1;
      }
      await this.#alarm.wait(failures > 0 ? backoffMs(failures, 200, CHECK_MS) : CHECK_MS);
    }
  }

  async #register(): Promise<void> {
    const { client } = this.#options;
    const { name } = this.#settings;
    const labels = ownLabels(name, this.#settings.labels);
    let node =
      (await client.get<Node>(this.#path, this.#call).catch(undefinedIfAbsent)) ?? (await this.#create(labels));
    if (REAL_RUNTIME.test(node.status?.nodeInfo?.containerRuntimeVersion ?? '')) {
      throw new OptionsError(`the Node ${name} belongs to a real kubelet: give this node another "name"`);
    }
    if (!this.#node && Object.entries(labels).some(([key, value]) => node.metadata?.labels?.[key] !== value)) {
      node = await client.patch<Node>(this.#path, { metadata: { labels } }, this.#call);
    }
    this.#node = slim(node);
    this.#isDeleted = false;
    this.#logger.info('the Node is registered', { node: name });
  }

  async #create(labels: Record<string, string>): Promise<Node> {
    const { client } = this.#options;
    const node = newNode(this.#settings.name, labels, this.#settings.taints, this.#status(), this.#node);
    const post = (body: Node): Promise<Node> => client.create<Node>(collectionPath('nodes'), body, this.#call);
    return post(node).catch((error: unknown) => {
      if (hasStatus(error, 409)) return client.get<Node>(this.#path, this.#call);
      if (!this.#node || !hasStatus(error, 403)) throw error;
      // A node identity may not set some of the labels that an administrator can.
      const allowed = Object.entries(node.metadata?.labels ?? {}).filter(
        ([key]) => !/(^|\.)(kubernetes|k8s)\.io\//.test(key),
      );
      return post({ ...node, metadata: { ...node.metadata, labels: { ...labels, ...Object.fromEntries(allowed) } } });
    });
  }

  #status(): NonNullable<Node['status']> {
    const report = {
      ...this.#address,
      port: this.#options.port,
      capacity: this.capacity(),
      problem: this.#backend.problem,
    };
    return ownStatus(report, this.#node?.status, Date.now());
  }

  async #updateStatus(): Promise<void> {
    const status = this.#status();
    const resources = Object.keys(status.capacity ?? {});
    const dropped = this.#written.resources.filter((name) => !resources.includes(name));
    if (dropped.length === 0 && hasStatusOf(this.#node?.status, status) && Date.now() - this.#written.at < HEARTBEAT_MS)
      return;
    this.#take(
      await this.#options.client.patch<Node>(`${this.#path}/status`, nodeStatusPatch(status, dropped), this.#call),
    );
    this.#written = { at: Date.now(), resources };
  }
}

function checked(status: NodeStatus): NodeStatus {
  const [name] =
    Object.entries(status.capacity ?? {}).find(([, amount]) => typeof amount !== 'string' || !isQuantity(amount)) ?? [];
  if (name !== undefined)
    throw new Error(`the backend's capacity of ${name} must be a quantity in a string, such as "64" or "200Gi"`);
  return status;
}
