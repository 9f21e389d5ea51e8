import type { Context, Pod, Provider } from '../../provider/index.js';

/** What the server needs to know of the node that it speaks for. */
export interface NodeView {
  name: string;
  /** The IP address or DNS name that the Node advertises. */
  address: string;
  provider: Provider;
  pods(): Pod[];
  /** The pod on this node that has that name now. A miss is confirmed with the API server. */
  findPod(namespace: string, name: string): Promise<Pod | undefined>;
  /** The context for a call to the provider, about a pod or about none. */
  context(signal: AbortSignal, pod?: Pod): Context;
  /** Undefined until the first renewal. */
  leaseAgeSeconds(): number | undefined;
  /** Why the node is not doing its work yet, or undefined once it is. */
  notReady(): string | undefined;
}
