import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { isDeepStrictEqual } from 'node:util';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { messageOf } from '../../common/logger.js';
import { withDeadline } from '../../common/time.js';
import type { Credentials, CredentialSource } from './credentials.js';

const CREDENTIALS_FRESH_MS = 10_000;
const CREDENTIALS_TIMEOUT_MS = 60_000;
/** Below the API server's own 90 s, so that a pooled socket is rarely found closed. */
const IDLE_SOCKET_MS = 60_000;
/** An API server that has just started takes calls before it has read its RBAC rules. */
const STARTING_MS = 10_000;

export interface RawRequest {
  method: string;
  path: string;
  headers?: Record<string, string>;
  body?: string;
  signal: AbortSignal;
}

interface Pool {
  credentials: Credentials;
  agent: http.Agent;
}

function agentFor({ server, proxyUrl, tls }: Credentials): http.Agent {
  const options = { keepAlive: true, timeout: IDLE_SOCKET_MS };
  if (proxyUrl !== undefined) return new HttpsProxyAgent(proxyUrl, options);
  return server.protocol === 'http:' ? new http.Agent(options) : new https.Agent({ ...options, ...tls });
}

/** One long-lived pool of sockets to the API server, rebuilt when certificates change. */
export class ApiConnection {
  readonly #source: CredentialSource;
  #pool: Pool | undefined;
  #readAt = 0;
  #reading: Promise<Pool> | undefined;
  #isDown = false;
  #backAt = -Infinity;

  constructor(source: CredentialSource) {
    this.#source = source;
  }

  async credentials(): Promise<Credentials> {
    return (await this.#current(false)).credentials;
  }

  /** Gives the reply once its headers are in. After a 401 it reads the credentials again and tries once more. */
  async send(request: RawRequest): Promise<IncomingMessage> {
    const reply = await this.#sendOn(await this.#current(false), request);
    if (reply.statusCode !== 401) return reply;
    reply.resume();
    return this.#sendOn(await this.#current(true), request);
  }

  /** Whether the API server has only just begun to answer, after refusing connections. */
  isStarting(): boolean {
    return performance.now() - this.#backAt < STARTING_MS;
  }

  /** When one connection has gone dead in silence, the idle ones probably have too. */
  dropIdleSockets(): void {
    for (const socket of Object.values(this.#pool?.agent.freeSockets ?? {}).flat()) socket?.destroy();
  }

  close(): void {
    this.#pool?.agent.destroy();
    this.#pool = undefined;
  }

  async #current(distrust: boolean): Promise<Pool> {
    if (this.#pool && !distrust && Date.now() - this.#readAt < CREDENTIALS_FRESH_MS) return this.#pool;
    this.#reading ??= this.#reread(distrust).finally(() => {
      this.#reading = undefined;
    });
    return this.#reading;
  }

  async #reread(distrust: boolean): Promise<Pool> {
    const old = this.#pool;
    let credentials: Credentials;
    try {
      credentials = await withDeadline(CREDENTIALS_TIMEOUT_MS, undefined, () => this.#source.read(distrust));
    } catch (error) {
      // A file caught halfway through its rotation must not stop calls that the old credentials still serve.
      if (!old || distrust) throw error;
      credentials = old.credentials;
    }
    const reusable =
      old &&
      isDeepStrictEqual([old.credentials.tls, old.credentials.proxyUrl], [credentials.tls, credentials.proxyUrl]);
    if (old && !reusable) {
      old.agent.maxFreeSockets = 0;
      this.dropIdleSockets();
    }
    this.#readAt = Date.now();
    this.#pool = { credentials, agent: reusable ? old.agent : agentFor(credentials) };
    return this.#pool;
  }

  #sendOn(pool: Pool, request: RawRequest): Promise<IncomingMessage> {
    const { server, headers, tls, proxyUrl } = pool.credentials;
    const { method, path, body, signal } = request;
    return new Promise((resolve, reject) => {
      const outgoing = (server.protocol === 'http:' ? http : https).request({
        ...(proxyUrl !== undefined && tls),
        agent: pool.agent,
        host: server.hostname.replace(/^\[|\]$/g, ''),
        port: server.port,
        method,
        path: server.pathname.replace(/\/$/, '') + path,
        signal,
        headers: {
          ...headers,
          Accept: 'application/json',
          'User-Agent': 'podferry',
          ...request.headers,
          ...(body !== undefined && { 'Content-Length': Buffer.byteLength(body) }),
        },
      });
      let answered = false;
      outgoing.on('response', (reply) => {
        answered = true;
        if (this.#isDown) this.#backAt = performance.now();
        this.#isDown = false;
        resolve(reply);
      });
      outgoing.on('error', (error: NodeJS.ErrnoException) => {
        if (answered) return;
        this.#isDown ||= error.code === 'ECONNREFUSED';
        const wasClosedWhilePooled = outgoing.reusedSocket && (error.code === 'ECONNRESET' || error.code === 'EPIPE');
        if (wasClosedWhilePooled) resolve(this.#sendOn(pool, request));
        else
          reject(new Error(`cannot reach the API server at ${server.origin}: ${messageOf(error)}`, { cause: error }));
      });
      outgoing.end(body);
    });
  }
}
