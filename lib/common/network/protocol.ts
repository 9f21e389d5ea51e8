// What a pod's runner, the node and the pod's stand-in say to each other. docs/network.md describes it.

export const NETWORK_VERSION = 1;

/** Where a runner takes connections from other runners. The node turns its own key into one for each caller. */
export interface DirectRoute {
  host: string;
  port: number;
  key: string;
}

/** A port of another pod at the site, and the way to its runner. */
export interface DirectTarget {
  address: string;
  port: number;
  route: DirectRoute;
}

/** What a pod is told once it has a place in the cluster's network. */
export interface Attachment {
  /** Its stand-in's. */
  address: string;
  /** The cluster's pod and Service ranges, as CIDRs. */
  ranges: string[];
  /** The stand-in's `/etc/resolv.conf`, which names the cluster's DNS and domain. */
  resolvConf: string;
}

/** A pod's standing in the cluster's network. */
export type Standing =
  | ({ is: 'attached' } & Attachment)
  | { is: 'waiting'; message: string }
  /** It may have no traffic at all. */
  | { is: 'barred'; message: string };

/** The first line on each connection of a session. */
export type NetworkCall =
  // From the runner. The node passes the last three on to the stand-in.
  | { do: 'api' }
  | { do: 'join'; version: number; direct: DirectRoute }
  | { do: 'listen'; ports: number[] }
  | { do: 'dial'; address: string; port: number; mayGoDirect?: boolean }
  | { do: 'resolve'; query: string; server?: string }
  // From the node, and from the stand-in through it.
  | { do: 'configure'; standing: Standing }
  | { do: 'accept'; port: number; from: string };

/** The line that answers a call. */
export interface NetworkReply {
  error?: string;
  /** Plain bytes follow. */
  isConnected?: boolean;
  /** To `dial`: the address is that of a pod at the site, or of a Service of such pods. */
  direct?: DirectTarget;
  /** To `resolve`. DNS messages are in base64. */
  answer?: string;
}

/** A stand-in's first line to the node, which answers with a `NetworkReply`. */
export interface Introduction {
  version: number;
  token: string;
  resolvConf: string;
}

/** Where stand-ins find the node, and the certificate that it must show. */
export interface NodeEndpoint {
  host: string;
  port: number;
  cert: string;
}
