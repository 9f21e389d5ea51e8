import { once } from 'node:events';
import { type AddressInfo, type Socket, createServer } from 'node:net';
import type { Duplex } from 'node:stream';
import { messageOf } from '../../common/logger.js';
import { connectionOf, unknownCall } from '../../common/network/session.js';
import { reset, splice } from '../../common/network/streams.js';
import type { ResolvedContainer } from '../../provider/index.js';
import type { NetworkContext, NetworkEntry, PodInterface, PodNetwork } from '../ports/pod-network.js';
import { NodeConnection } from './node-connection.js';

/** Every API server's certificate has this name, and TLS runs from the pod to the API server itself. */
const API_NAME = 'kubernetes.default.svc';
const HOSTS_LINE = `127.0.0.1\t${API_NAME} ${API_NAME}.cluster.local kubernetes.default`;

/** Points the variables that announce the API server at the relay. Those that the pod has set otherwise stay. */
export function relayedEnv(env: Record<string, string>, apiHost: string, relayPort: number): Record<string, string> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: apiPort } = env;
  if (host !== apiHost) return env;
  const url = `tcp://${API_NAME}:${relayPort}`;
  const link = `KUBERNETES_PORT_${apiPort}_TCP`;
  const relayed = {
    KUBERNETES_SERVICE_HOST: API_NAME,
    KUBERNETES_SERVICE_PORT: String(relayPort),
    KUBERNETES_SERVICE_PORT_HTTPS: String(relayPort),
    KUBERNETES_PORT: url,
    [link]: url,
    [`${link}_ADDR`]: API_NAME,
    [`${link}_PORT`]: String(relayPort),
  };
  return { ...env, ...Object.fromEntries(Object.entries(relayed).filter(([name]) => name in env)) };
}

/** The compute node's network, with a port on its loopback that takes this pod, and no one else, to the API server. */
export class ApiRelay implements PodNetwork {
  readonly #context: NetworkContext;
  readonly #host: PodNetwork;
  readonly #apiHost: string;
  readonly #node = new NodeConnection((call) => Promise.reject(unknownCall(call)));
  readonly #server = createServer({ allowHalfOpen: true, noDelay: true, pauseOnConnect: true });
  #port = 0;
  #isStreamWanted = false;
  #isFailing = false;

  constructor(context: NetworkContext, host: PodNetwork, apiHost: string) {
    this.#context = context;
    this.#host = host;
    this.#apiHost = apiHost;
  }

  get address(): string | undefined {
    return this.#host.address;
  }

  get enter(): NetworkEntry {
    const { enter } = this.#host;
    return { ...enter, hosts: [...(enter.hosts ?? []), HOSTS_LINE] };
  }

  async open(signal: AbortSignal): Promise<void> {
    await this.#host.open(signal);
    this.#server.on('connection', (caller) => void this.#relay(caller));
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    // A connection that cannot be accepted, for lack of file descriptors, concerns only its caller.
    this.#server.on('error', () => undefined);
    this.#port = (this.#server.address() as AddressInfo).port;
  }

  connect(port: number, at: PodInterface, signal: AbortSignal): Promise<Socket> {
    return this.#host.connect(port, at, signal);
  }

  adapt(container: ResolvedContainer): ResolvedContainer {
    return { ...container, env: relayedEnv(container.env, this.#apiHost, this.#port) };
  }

  accept(stream: Duplex): void {
    this.#node.accept(stream);
  }

  async close(): Promise<void> {
    this.#server.close();
    this.#node.close();
    await this.#host.close();
  }

  async #relay(caller: Socket): Promise<void> {
    caller.on('error', () => undefined);
    const isOwn = await this.#context.sockets.isOwnCaller(caller).catch(() => false);
    if (!isOwn) return reset(caller);
    // Most pods never call the API server, and so cost no stream.
    if (!this.#isStreamWanted) this.#context.wantStream();
    this.#isStreamWanted = true;
    try {
      splice(caller, connectionOf(await this.#node.call({ do: 'api' })));
      this.#isFailing = false;
    } catch (error) {
      reset(caller);
      const message = `The pod's connection to the API server could not be relayed: ${messageOf(error)}`;
      if (!this.#isFailing) this.#context.event({ type: 'Warning', reason: 'FailedApiRelay', message });
      this.#isFailing = true;
    }
  }
}
