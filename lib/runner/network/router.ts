import type { Duplex } from 'node:stream';
import { messageOf } from '../../common/logger.js';
import { DNS_PORT } from '../../common/network/dns.js';
import type { DirectRoute, DirectTarget } from '../../common/network/protocol.js';
import { inRanges, isUnroutable } from '../../common/network/ranges.js';
import { connectionOf } from '../../common/network/session.js';
import { connectTcp } from '../../common/network/streams.js';
import { GATEWAY_ADDRESS } from './devices.js';
import { type DirectCall, dialDirect } from './direct.js';
import type { NodeConnection } from './node-connection.js';
import type { PodDns } from './pod-dns.js';
import { RelaySocket } from './relay-socket.js';

/** How long a route to another pod is used without asking the node again, and how long one that failed is left out. */
const ROUTE_MS = 30_000;

export interface RouterOptions {
  node: Pick<NodeConnection, 'call'>;
  dns: PodDns;
  ranges: string[];
  /** Hears that a pod at the site could be reached only through the cluster. */
  onDetour(cause: string): void;
}

function keepForAWhile<T>(map: Map<string, T>, key: string, value: T): void {
  if (!map.has(key)) setTimeout(() => map.delete(key), ROUTE_MS).unref();
  map.set(key, value);
}

/** Opens each of a pod's connections by the way that its address calls for. */
export class Router {
  readonly #options: RouterOptions;
  readonly #isInCluster: (address: string) => boolean;
  /** By both pods' addresses, since a route's key is for one caller. */
  readonly #routes = new Map<string, DirectRoute>();
  /** Why a route failed, by its key. It spares each connection the wait for a firewall. */
  readonly #failures = new Map<string, string>();

  constructor(options: RouterOptions) {
    this.#options = options;
    this.#isInCluster = inRanges(options.ranges);
  }

  isInCluster(address: string): boolean {
    return this.#isInCluster(address) || this.#options.dns.isClusterServer(address);
  }

  /** `from` is the pod's own address in the cluster. */
  async dial(from: string, address: string, port: number): Promise<Duplex> {
    if (this.isInCluster(address)) return this.#dialInCluster({ from, to: address, port });
    const isSiteDns = address === GATEWAY_ADDRESS && port === DNS_PORT;
    if (isSiteDns) return connectTcp({ host: this.#options.dns.siteServers[0], port });
    if (address === GATEWAY_ADDRESS || isUnroutable(address)) throw new Error(`${address} is no address to call`);
    return RelaySocket.replace(await connectTcp({ host: address, port }));
  }

  async #dialInCluster({ from, to: address, port }: DirectCall): Promise<Duplex> {
    const { node } = this.#options;
    const pair = `${from}>${address}`;
    const route = this.#routes.get(pair);
    const reused = route && (await this.#tryDirect(from, { address, port, route }));
    if (reused) return reused;
    this.#routes.delete(pair);

    const outcome = await node.call({ do: 'dial', address, port, mayGoDirect: true });
    const { direct } = outcome;
    if (!direct) return connectionOf(outcome);
    // For a Service, the node picks a pod for each connection.
    if (direct.address === address) keepForAWhile(this.#routes, pair, direct.route);
    const connection = await this.#tryDirect(from, direct);
    if (connection) return connection;

    const detour = connectionOf(await node.call({ do: 'dial', address, port }));
    const failure = this.#failures.get(direct.route.key);
    if (failure !== undefined) this.#options.onDetour(failure);
    return detour;
  }

  /** Gives nothing where the route does not lead to that pod, and throws where the pod refuses. */
  async #tryDirect(from: string, { address, port, route }: DirectTarget): Promise<Duplex | undefined> {
    if (this.#failures.has(route.key)) return undefined;
    const verdict = await dialDirect(route, { from, to: address, port }).catch((error: unknown) => {
      keepForAWhile(this.#failures, route.key, `${route.host}:${route.port}: ${messageOf(error)}`);
    });
    if (verdict === 'refused') throw new Error('the connection was refused');
    return typeof verdict === 'object' ? verdict : undefined;
  }
}
