import { isIPv4 } from 'node:net';
import { type ResolverConfig, askServers } from '../../common/network/dns.js';
import { inRanges, isUnroutable } from '../../common/network/ranges.js';
import type { Pod } from '../../provider/index.js';
import { GATEWAY_ADDRESS } from './devices.js';

/** The kubelet's limits, which are those of the C libraries. */
const MAX_NAMESERVERS = 3;
const MAX_SEARCHES = 32;
const HEADER_BYTES = 12;
const MAX_LABEL_BYTES = 63;

export interface DnsSources {
  /** What the kubelet gave the pod's stand-in. */
  cluster: ResolverConfig;
  /** The compute node's. */
  site: ResolverConfig;
  ranges: string[];
  /** Asks from inside the cluster, by default its own DNS. */
  askCluster(query: Buffer, server?: string): Promise<Buffer>;
}

/** The name that a DNS message asks about, in lower case and without the last dot. */
export function questionOf(query: Buffer): string {
  const labels = [];
  let at = HEADER_BYTES;
  for (let length = query[at] ?? 0; length > 0 && length <= MAX_LABEL_BYTES; length = query[at] ?? 0) {
    labels.push(query.toString('latin1', at + 1, at + 1 + length));
    at += 1 + length;
  }
  return labels.join('.').toLowerCase();
}

/** The query as its own answer, with the code SERVFAIL, so that the client need not wait. */
function serverFailure(query: Buffer): Buffer {
  const answer = Buffer.from(query);
  if (answer.length >= HEADER_BYTES) answer.writeUInt16BE((answer.readUInt16BE(2) & 0x7900) | 0x8082, 2);
  return answer;
}

/** A pod's DNS. The cluster answers for its own names and addresses, and the site for all others. */
export class PodDns {
  readonly #sources: DnsSources;
  readonly #isInCluster: (address: string) => boolean;
  readonly #config: ResolverConfig;
  /** Such as `cluster.local`. */
  readonly domain: string | undefined;

  constructor(pod: Pod, sources: DnsSources) {
    this.#sources = sources;
    this.#isInCluster = inRanges(sources.ranges);
    const [first = ''] = sources.cluster.searches;
    const prefix = `${pod.metadata.namespace}.svc.`;
    this.domain = first.startsWith(prefix) ? first.slice(prefix.length) : undefined;
    this.#config = withDnsConfig(this.#baseConfig(pod), pod);
  }

  get resolvConf(): string {
    const { nameservers, searches, options } = this.#config;
    const line = (key: string, values: string[]): string[] =>
      values.length > 0 ? [`${key} ${values.join(' ')}\n`] : [];
    const servers = nameservers.flatMap((server) => line('nameserver', [server]));
    return [...line('search', searches), ...servers, ...line('options', options)].join('');
  }

  /** The addresses on which the gateway must hear queries. */
  get servers(): string[] {
    const all = [...this.#config.nameservers, ...this.#sources.cluster.nameservers];
    return [...new Set(all)].filter((server) => isIPv4(server) && !isUnroutable(server));
  }

  get siteServers(): string[] {
    const { nameservers } = this.#sources.site;
    return nameservers.length > 0 ? nameservers : ['127.0.0.1'];
  }

  isClusterServer(address: string): boolean {
    return this.#sources.cluster.nameservers.includes(address);
  }

  async answer(server: string, query: Buffer): Promise<Buffer> {
    try {
      if (this.isClusterServer(server) && this.#isClusterName(questionOf(query)))
        return await this.#sources.askCluster(query);
      if (this.isClusterServer(server) || server === GATEWAY_ADDRESS) return await askServers(this.siteServers, query);
      return this.#isInCluster(server)
        ? await this.#sources.askCluster(query, server)
        : await askServers([server], query);
    } catch {
      return serverFailure(query);
    }
  }

  #isClusterName(name: string): boolean {
    const [, reversed] = /^([\d.]+)\.in-addr\.arpa$/.exec(name) ?? [];
    if (reversed !== undefined) return this.#isInCluster(reversed.split('.').reverse().join('.'));
    return this.domain !== undefined && `.${name}`.endsWith(`.${this.domain}`);
  }

  #baseConfig({ metadata, spec }: Pod): ResolverConfig {
    const { cluster, site } = this.#sources;
    if (spec.dnsPolicy === 'None') return { nameservers: [], searches: [], options: [] };
    // The site's own servers can be on the compute node's loopback, so the gateway stands in for them.
    if (spec.dnsPolicy === 'Default' || this.domain === undefined) return { ...site, nameservers: [GATEWAY_ADDRESS] };
    const searches = [`${metadata.namespace}.svc.${this.domain}`, `svc.${this.domain}`, this.domain, ...site.searches];
    return { nameservers: cluster.nameservers, searches, options: ['ndots:5'] };
  }
}

function withDnsConfig(base: ResolverConfig, { spec }: Pod): ResolverConfig {
  const { nameservers = [], searches = [], options = [] } = spec.dnsConfig ?? {};
  const added = options.map(({ name = '', value }) => (value ? `${name}:${value}` : name));
  const byName = new Map([...base.options, ...added].map((option) => [option.split(':')[0], option]));
  return {
    nameservers: [...new Set([...base.nameservers, ...nameservers])].slice(0, MAX_NAMESERVERS),
    searches: [...new Set([...base.searches, ...searches])].slice(0, MAX_SEARCHES),
    options: [...byName.values()],
  };
}
