import { once } from 'node:events';
import type { AddressInfo, Socket } from 'node:net';
import { type Server, type TLSSocket, createServer } from 'node:tls';
import type { V1TokenReview } from '@kubernetes/client-node';
import pLimit from 'p-limit';
import { messageOf } from '../../common/logger.js';
import {
  type Introduction,
  NETWORK_VERSION,
  type NetworkReply,
  type NodeEndpoint,
} from '../../common/network/protocol.js';
import { readLine, writeLine } from '../../common/network/streams.js';
import type { KubeClient } from '../kube/client.js';
import { selfSigned } from '../server/x509.js';
import { TOKEN_AUDIENCE } from './stand-in-pod.js';

const INTRODUCTION_MS = 10_000;
/** Its key goes with this process, and it must not expire before that. */
const CERTIFICATE_LIFE_MS = 20 * 365 * 24 * 3_600_000;
const POD_UID = 'authentication.kubernetes.io/pod-uid';
/** Callers that are not yet known can take up this much of the API server's time, and no more. */
const PARALLEL_REVIEWS = 2;
const MAX_WAITING_REVIEWS = 1000;

/** Takes the connection of a stand-in that has proved who it is. */
export type StandInTaker = (socket: TLSSocket, resolvConf: string) => void;

/** The pod that a token says it is bound to. Nothing has verified that yet. */
function claimedPodUid(token: string): unknown {
  try {
    const payload = Buffer.from(token.split('.')[1] ?? '', 'base64url').toString();
    return (JSON.parse(payload) as { 'kubernetes.io': { pod: { uid: unknown } } })['kubernetes.io'].pod.uid;
  } catch {
    return undefined;
  }
}

/** The port that stand-ins dial. Each must show a token that the API server has bound to that very pod. */
export class StandInServer {
  readonly #client: KubeClient;
  readonly #takerFor: (standInUid: string) => StandInTaker | undefined;
  readonly #sockets = new Set<Socket>();
  readonly #reviews = pLimit(PARALLEL_REVIEWS);
  #server: Server | undefined;

  /** `takerFor` gives nothing for a pod that is not the present stand-in of one of the node's pods. */
  constructor(client: KubeClient, takerFor: (standInUid: string) => StandInTaker | undefined) {
    this.#client = client;
    this.#takerFor = takerFor;
  }

  /** The certificate lives as long as this process, and reaches stand-ins in an annotation. */
  async start(nodeName: string, host: string, port: number): Promise<NodeEndpoint> {
    const pair = await selfSigned({ name: nodeName.slice(0, 64), address: host }, CERTIFICATE_LIFE_MS);
    const options = { ...pair, minVersion: 'TLSv1.3', handshakeTimeout: INTRODUCTION_MS, noDelay: true } as const;
    const server = createServer(options, (socket) => void this.#greet(socket));
    this.#server = server;
    server.on('tlsClientError', (_error, socket) => socket.destroy());
    server.on('connection', (socket: Socket) =>
      this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket))),
    );
    await once(server.listen(port), 'listening').catch((error: unknown) => {
      throw new Error(`cannot listen for stand-ins on network.port ${port}: ${messageOf(error)}`, { cause: error });
    });
    server.on('error', () => undefined);
    return { host, port: (server.address() as AddressInfo).port, cert: pair.cert };
  }

  stop(): void {
    this.#server?.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  async #greet(socket: TLSSocket): Promise<void> {
    socket.on('error', () => undefined);
    const timer = setTimeout(() => socket.destroy(), INTRODUCTION_MS);
    try {
      const { version, token, resolvConf } = await readLine<Partial<Introduction>>(socket);
      if (version !== NETWORK_VERSION) throw new Error(`the node speaks version ${NETWORK_VERSION} of the network`);
      const uid = await this.#authenticate(String(token));
      const take = uid === undefined ? undefined : this.#takerFor(uid);
      if (!take) throw new Error('the node does not know this stand-in, or has not reached its pod yet');
      writeLine(socket, {} satisfies NetworkReply);
      take(socket, String(resolvConf));
    } catch (error) {
      writeLine(socket, { error: messageOf(error) } satisfies NetworkReply);
      socket.destroySoon();
    } finally {
      clearTimeout(timer);
    }
  }

  async #authenticate(token: string): Promise<string | undefined> {
    const claimed = claimedPodUid(token);
    if (typeof claimed !== 'string' || !this.#takerFor(claimed)) return undefined;
    if (this.#reviews.pendingCount >= MAX_WAITING_REVIEWS) throw new Error('the node is busy');
    const review = { spec: { token, audiences: [TOKEN_AUDIENCE] } };
    const { status } = await this.#reviews(() =>
      this.#client.create<V1TokenReview>('/apis/authentication.k8s.io/v1/tokenreviews', review),
    );
    const isOurs = status?.authenticated && status.audiences?.includes(TOKEN_AUDIENCE);
    return isOurs ? status.user?.extra?.[POD_UID]?.[0] : undefined;
  }
}
