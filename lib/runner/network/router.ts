import type { Duplex } from 'node:stream';
import { DNS_PORT } from '../../common/network/dns.js';
import type { DirectRoute } from '../../common/network/protocol.js';
import { inRanges, isUnroutable } from '../../common/network/ranges.js';
import { connectionOf } from '../../common/network/session.js';
import { connectTcp } from '../../common/network/streams.js';
import { GATEWAY_ADDRESS } from './devices.js';
import { dialDirect } from './direct.js';
import type { NodeConnection } from './node-connection.js';
import type { PodDns } from './pod-dns.js';

/** How long the node's word on another pod of the site is used without asking again. */
const ROUTE_MS = 30_000;

/** Opens each of a pod's connections by the way that its address calls for. */
export class Router {
  readonly #node: NodeConnection;
  readonly #dns: PodDns;
  readonly #isInCluster: (address: string) => boolean;
  /** By the address of a pod at the site. `unreachable` spares each connection the wait for a firewall. */
  readonly #routes = new Map<string, DirectRoute | 'unreachable'>();

  constructor(node: NodeConnection, dns: PodDns, ranges: string[]) {
    this.#node = node;
    this.#dns = dns;
    this.#isInCluster = inRanges(ranges);
  }

  isInCluster(address: string): boolean {
    return this.#isInCluster(address) || this.#dns.isClusterServer(address);
  }

  /** `from` is the pod's own address in the cluster. */
  async dial(from: string, address: string, port: number): Promise<Duplex> {
    if (this.isInCluster(address)) return this.#dialInCluster(from, address, port);
    if (address === GATEWAY_ADDRESS && port === DNS_PORT) return connectTcp({ host: this.#dns.siteServers[0], port });
    if (address === GATEWAY_ADDRESS || isUnroutable(address)) throw new Error(`${address} is no address to call`);
    return connectTcp({ host: address, port });
  }

  async #dialInCluster(from: string, address: string, port: number): Promise<Duplex> {
    let route = this.#routes.get(address);
    if (route === undefined) {
      const outcome = await this.#node.call({ do: 'dial', address, port, mayGoDirect: true });
      if (!outcome.direct) return connectionOf(outcome);
      route = outcome.direct;
      this.#remember(address, route);
    }
    if (route !== 'unreachable') {
      const verdict = await dialDirect(route, { from, to: address, port }).catch(() => 'unreachable' as const);
      if (typeof verdict !== 'string') return verdict;
      if (verdict === 'refused') throw new Error('the connection was refused');
      if (verdict === 'moved') this.#routes.delete(address);
      else this.#remember(address, verdict);
    }
    return connectionOf(await this.#node.call({ do: 'dial', address, port }));
  }

  #remember(address: string, route: DirectRoute | 'unreachable'): void {
    if (!this.#routes.has(address)) setTimeout(() => this.#routes.delete(address), ROUTE_MS).unref();
    this.#routes.set(address, route);
  }
}
