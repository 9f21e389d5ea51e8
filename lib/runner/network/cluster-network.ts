import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { messageOf } from '../../common/logger.js';
import { parseResolvConf } from '../../common/network/dns.js';
import { type Attachment, NETWORK_VERSION, type NetworkCall, type Standing } from '../../common/network/protocol.js';
import { type CallOutcome, unknownCall } from '../../common/network/session.js';
import { reset, splice } from '../../common/network/streams.js';
import { Alarm, untilAborted, withDeadline } from '../../common/time.js';
import { podHostname } from '../apptainer/pod-files.js';
import type { NetworkContext, NetworkEntry, PodInterface, PodNetwork } from '../ports/pod-network.js';
import type { AgentNews } from './agent-messages.js';
import { type DirectCall, type DirectServer, type DirectVerdict, serveDirect } from './direct.js';
import { Gateway } from './gateway.js';
import { PortWatcher } from './listening-ports.js';
import { NodeConnection } from './node-connection.js';
import { PodDns } from './pod-dns.js';
import { RelaySocket } from './relay-socket.js';
import { Router } from './router.js';

/** The job holds its allocation meanwhile, so it does not wait for ever. */
const ATTACH_LIMIT_MS = 600_000;
const DRAIN_MS = 5000;
const NO_NODE: Standing = { is: 'waiting', message: "the node has not yet reached the pod's runner" };

/** What the network has once the pod has an address. */
interface Attached {
  gateway: Gateway;
  dns: PodDns;
  router: Router;
  ports: PortWatcher;
}

/** A network namespace of the pod's own, joined to the cluster through the node and a stand-in pod. */
export class ClusterNetwork implements PodNetwork {
  readonly #context: NetworkContext;
  readonly #node = new NodeConnection((call) => this.#answer(call));
  readonly #news = new Alarm();
  readonly #connections = new Set<Duplex>();
  #standing = NO_NODE;
  #gateway: Gateway | undefined;
  #direct: DirectServer | undefined;
  #attached: Attached | undefined;
  #isClosed = false;
  #hasDetoured = false;
  /** The address of its first stand-in, which the pod keeps on its interface. The node reports a later one. */
  address: string | undefined;
  /** The address of its latest stand-in. */
  #clusterAddress = '';
  enter: NetworkEntry = {};

  constructor(context: NetworkContext) {
    this.#context = context;
  }

  async open(signal: AbortSignal): Promise<void> {
    const context = this.#context;
    context.wantStream();
    const gateway = await Gateway.start(context.asOwner, (news) => void this.#hear(news));
    this.#gateway = gateway;
    void gateway.ended.then((ending) => {
      const message = `A process of the pod's network has ended: ${ending}`;
      if (!this.#isClosed) context.fail({ reason: 'NetworkUnavailable', message });
    });
    this.#direct = await serveDirect(context.hostAddress, (call) => this.#takeDirect(call));
    if (this.#node.isOpen) void this.#join();
    const attachment = await this.#awaitAttachment(signal);
    if (attachment) await this.#attach(gateway, attachment);
  }

  async connect(port: number, at: PodInterface, signal: AbortSignal): Promise<Socket> {
    if (!this.#attached) throw new Error('the pod has no network yet');
    const { gateway, ports } = this.#attached;
    // A probe that passes brings traffic, so by then the stand-in should listen.
    if (at === 'podIP') void ports.sync();
    const connecting = at === 'podIP' ? gateway.connect(port) : gateway.connectToLoopback(port);
    return untilAborted(signal, connecting).catch((error: unknown) => {
      connecting.then(reset, () => undefined);
      throw error;
    });
  }

  accept(stream: Duplex): void {
    this.#node.accept(stream);
    void this.#join();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#attached?.ports.stop();
    this.#direct?.close();
    await this.#drain();
    this.#node.close();
    this.#gateway?.stop();
  }

  /** What a container wrote just before it ended is still on its way. */
  async #drain(): Promise<void> {
    const closings = [...this.#connections].map(
      (connection) => new Promise((closed) => connection.once('close', closed)),
    );
    await withDeadline(DRAIN_MS, undefined, () => Promise.all(closings)).catch(() => undefined);
  }

  /** Each new session starts afresh, since the node keeps nothing over a restart. */
  async #join(): Promise<void> {
    if (!this.#direct) return;
    try {
      await this.#node.call({ do: 'join', version: NETWORK_VERSION, direct: this.#direct.route });
      await this.#attached?.ports.announceAgain();
    } catch (error) {
      if (!this.#attached) this.#configure({ is: 'waiting', message: messageOf(error) });
    }
  }

  async #awaitAttachment(signal: AbortSignal): Promise<Attachment | undefined> {
    const deadline = performance.now() + ATTACH_LIMIT_MS;
    signal.addEventListener('abort', () => this.#news.ring());
    while (!signal.aborted) {
      const standing = this.#standing;
      if (standing.is === 'attached') return standing;
      if (standing.is === 'barred') throw new Error(standing.message);
      const leftMs = deadline - performance.now();
      if (leftMs <= 0)
        throw new Error(`no cluster address within ${ATTACH_LIMIT_MS / 60_000} minutes: ${standing.message}`);
      this.#context.waiting({
        reason: 'ContainerCreating',
        message: `Waiting for the cluster network: ${standing.message}`,
      });
      await this.#news.wait(leftMs);
    }
    return undefined;
  }

  async #attach(gateway: Gateway, { address, ranges, resolvConf }: Attachment): Promise<void> {
    const { pod } = this.#context.resolved;
    const dns = new PodDns(pod, {
      cluster: parseResolvConf(resolvConf),
      site: parseResolvConf(await readFile('/etc/resolv.conf', 'utf8').catch(() => '')),
      ranges,
      askCluster: async (query, server) => {
        const { answer = '' } = await this.#node.call({ do: 'resolve', query: query.toString('base64'), server });
        return Buffer.from(answer, 'base64');
      },
    });
    await gateway.assign(address, dns.servers);
    const ports = new PortWatcher(gateway.podPid, async (listening) => {
      if (!this.#node.isOpen) throw new Error('the node is away');
      await this.#node.call({ do: 'listen', ports: listening });
    });
    const router = new Router({ node: this.#node, dns, ranges, onDetour: (cause) => this.#warnOfDetour(cause) });
    this.#attached = { gateway, dns, ports, router };
    this.address = address;
    const { subdomain } = pod.spec;
    const hasFqdn = subdomain && dns.domain !== undefined;
    this.enter = {
      netNamespace: gateway.namespace,
      resolvConf: dns.resolvConf,
      fqdn: hasFqdn ? `${podHostname(pod)}.${subdomain}.${pod.metadata.namespace}.svc.${dns.domain}` : undefined,
    };
  }

  #warnOfDetour(cause: string): void {
    const message = `Traffic with a pod at the site takes the slow way, through the cluster: cannot reach ${cause}`;
    if (!this.#hasDetoured) this.#context.event({ type: 'Warning', reason: 'NoDirectRoute', message });
    this.#hasDetoured = true;
  }

  #configure(standing: Standing): void {
    // Only an attachment lifts a bar: a node that has just restarted may not know of the policy yet.
    if (this.#standing.is === 'barred' && standing.is === 'waiting') return;
    this.#standing = standing;
    if (standing.is === 'attached') this.#clusterAddress = standing.address;
    if (standing.is === 'barred') for (const connection of this.#connections) reset(connection);
    this.#news.ring();
  }

  async #answer(call: NetworkCall): Promise<CallOutcome> {
    if (call.do === 'accept') return { connection: await this.#connectIn(call.port, call.from) };
    if (call.do !== 'configure') throw unknownCall(call);
    this.#configure(call.standing);
    return {};
  }

  async #takeDirect({ from, to, port }: DirectCall): Promise<DirectVerdict> {
    if (to !== this.#clusterAddress || this.#standing.is === 'waiting') return 'moved';
    return this.#connectIn(port, from).catch(() => 'refused' as const);
  }

  async #connectIn(port: number, from: string): Promise<Duplex> {
    return this.#track(await this.#usable().gateway.connect(port, from));
  }

  #usable(): Attached {
    if (!this.#attached || this.#standing.is === 'barred') throw new Error('the pod has no network');
    return this.#attached;
  }

  /** Keeps the pod's end of a connection where a bar can cut it. */
  #track(socket: Socket): Duplex {
    const connection = RelaySocket.replace(socket);
    if (this.#standing.is === 'barred') reset(connection);
    if (!connection.destroyed)
      this.#connections.add(connection.once('close', () => this.#connections.delete(connection)));
    return connection;
  }

  async #hear(news: AgentNews): Promise<void> {
    try {
      if (news.is === 'syn') return await this.#connectOut(news.syn, news.address, news.port);
      const { gateway, dns } = this.#usable();
      const answer = await dns.answer(news.server, Buffer.from(news.message, 'base64'));
      await gateway.agent.ask({ ...news, do: 'answer', message: answer.toString('base64') });
    } catch {
      if (news.is === 'syn') this.#gateway?.agent.ask({ do: 'refuse', syn: news.syn }).catch(() => undefined);
    }
  }

  async #connectOut(syn: string, address: string, port: number): Promise<void> {
    const { gateway, router, ports } = this.#usable();
    // A program often listens, and then tells a peer to call back.
    if (router.isInCluster(address)) await ports.sync();
    const remote = await router.dial(this.#clusterAddress, address, port);
    try {
      splice(this.#track(await gateway.agent.socketFrom({ do: 'admit', syn })), remote);
    } catch (error) {
      reset(remote);
      throw error;
    }
  }
}
