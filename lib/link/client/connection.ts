import type { Agent, IncomingMessage } from 'node:http';
import type { Logger } from '../../provider/index.js';
import { currentToken } from '../secrets.js';
import { agentFor } from './agents.js';
import { type HttpRequest, send, Unreachable } from './http.js';
import { OidcTokens } from './oidc.js';
import type { ConnectionOptions } from './options.js';

/** How long the peer has to answer a request that carries no heartbeats. */
export const HANDSHAKE_MS = 30_000;

export interface PeerRequest extends Pick<HttpRequest, 'method' | 'body' | 'signal'> {
  path: string;
  /** It must not arrive twice, so it takes a new connection, which cannot have gone stale. */
  once?: boolean;
}

/** The peer answered, but with a status that says nothing about any pod. */
export class Refused extends Error {
  constructor(
    peer: string,
    readonly status: number | undefined,
    detail: string,
  ) {
    const advice: Record<number, string> = {
      401: 'check the token and the client certificate',
      403: 'this credential may not act for this node',
      404: 'check the url, and that both ends speak the same protocol version',
    };
    super([`${peer} answered ${status}`, detail || advice[status ?? 0]].filter(Boolean).join(': '));
  }
}

type Target = ConnectionOptions & { url: string; emptyMeansNone?: boolean };

/** Authenticated HTTP to one peer, over whichever transport. */
export class PeerConnection {
  readonly #options: Target;
  /** What messages call the other end. */
  readonly peer: string;
  readonly baseUrl: string;
  readonly #agent: Agent;
  readonly #oidc: OidcTokens | undefined;

  constructor(kind: string, options: Target, logger: Logger, agent?: Agent) {
    this.#options = options;
    this.peer = `${kind} at ${options.url}`;
    this.baseUrl = options.url.startsWith('http') ? options.url.replace(/\/+$/, '') : 'http://localhost';
    this.#agent = agent ?? agentFor(options.url, options.tls);
    this.#oidc = options.oidc && new OidcTokens(options.oidc, logger);
  }

  /** Gives the reply whatever its status, but for 401. The caller must read or destroy it. */
  request({ path, once, ...rest }: PeerRequest): Promise<IncomingMessage> {
    return this.authenticated(async (login, pool) => {
      const agent = once ? agentFor(this.#options.url, this.#options.tls) : pool;
      const headers = {
        ...login,
        ...(rest.body && { 'Content-Type': 'application/json' }),
        ...(once && { Connection: 'close' }),
      };
      const reply = await send(agent, this.peer, { ...rest, url: this.baseUrl + path, headers });
      if (reply.statusCode !== 401) return reply;
      reply.destroy();
      throw new Refused(this.peer, 401, '');
    });
  }

  /** Runs `attempt` with the present credential, and again after a 401 with a newer one or a stale connection. */
  async authenticated<T>(attempt: (headers: Record<string, string>, agent: Agent) => Promise<T>): Promise<T> {
    const using = async (token: string | undefined): Promise<T> => {
      try {
        return await attempt(token === undefined ? {} : { Authorization: `Bearer ${token}` }, this.#agent);
      } catch (error) {
        // Each stale connection leaves the pool, so this ends.
        if (error instanceof Unreachable && error.wasStale) return using(token);
        throw error;
      }
    };
    const token = await this.#token();
    try {
      return await using(token);
    } catch (error) {
      if (!(error instanceof Refused) || error.status !== 401 || token === undefined) throw error;
      this.#oidc?.refused(token);
      const newer = await this.#token();
      if (newer === token) throw error;
      return using(newer);
    }
  }

  /** One dead connection means that the idle ones are probably dead too. */
  dropIdleSockets(): void {
    for (const socket of Object.values(this.#agent.freeSockets).flat()) socket?.destroy();
  }

  async close(): Promise<void> {
    this.#agent.destroy();
    await this.#oidc?.close();
  }

  async #token(): Promise<string | undefined> {
    try {
      return (await this.#oidc?.token()) ?? currentToken(this.#options);
    } catch (error) {
      throw new Unreachable(this.peer, new Error((error as Error).message));
    }
  }
}
