import type { NetworkContext, PodNetwork } from '../ports/pod-network.js';
import { ApiRelay } from './api-relay.js';
import { ClusterNetwork } from './cluster-network.js';

/** The network that the node asked for. `host` is the compute node's own. */
export function podNetwork(context: NetworkContext, host: PodNetwork): PodNetwork {
  const { network } = context.resolved;
  if (!network) return host;
  if (context.plan.ranks) {
    // Ranks run on several hosts and use the site's fabric, so neither a namespace nor a relay on this one would do.
    const message = "A pod with ranks keeps the compute nodes' network: it has no cluster address, Services or DNS";
    if (network.mode === 'cluster') context.event({ type: 'Warning', reason: 'HostNetwork', message });
    return host;
  }
  if (network.mode === 'cluster') return new ClusterNetwork(context);
  return network.apiServerHost === undefined ? host : new ApiRelay(context, host, network.apiServerHost);
}
