import { type IncomingMessage, type Server, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { WebSocketServer } from 'ws';
import { HttpError } from '../../common/http-error.js';
import { messageOf } from '../../common/logger.js';
import { METRICS_TYPE } from '../../common/provider-metrics.js';
import type { Logger, Owner, Provider } from '../../provider/index.js';
import { SOCKET_OPTIONS } from '../call-socket.js';
import { InvalidInput } from '../input.js';
import { PATHS } from '../protocol.js';
import type { Authenticator } from './authenticator.js';
import { CallService } from './calls.js';
import { CallDispatcher } from './dispatch.js';
import { type Caller, replyJson, requireOwner, type Routes, tooLarge, visitOf } from './http.js';
import { ExecutorMonitor } from './monitor.js';
import { ServedStream } from './streams.js';

/** The network streams of pods are not counted, so that many pods leave room for logs and exec. */
const MAX_STREAMS = 2048;
/** How long the rest of a refused request is read and dropped, so that its sender gets to see the refusal. */
const DRAIN_MS = 5000;
/** A failed handshake has no status of its own. This is the one that nginx gives it. */
const TLS_REFUSAL = 495;

export const SERVER_OPTIONS = {
  keepAliveTimeout: 75_000,
  headersTimeout: 30_000,
  connectionsCheckingInterval: 10_000,
  keepAlive: true,
  keepAliveInitialDelay: 30_000,
};

export interface RequestRouterOptions {
  provider: Provider;
  authenticate: Authenticator;
  /** Served beside the link's own, behind the same authentication and limits. */
  routes?: Routes;
  maxBodyBytes: number;
  logger: Logger;
}

const pathOf = (request: IncomingMessage): string => request.url?.split('?')[0] ?? '';

function statusOf(error: unknown): number {
  if (error instanceof HttpError) return error.status;
  return error instanceof InvalidInput ? 400 : 500;
}

const PLAIN_TEXT = { 'Content-Type': 'text/plain; charset=utf-8', 'X-Content-Type-Options': 'nosniff' };

function refusalHeaders(status: number): Record<string, string> {
  return { ...PLAIN_TEXT, 'Podferry-Protocol': '1', ...(status === 401 && { 'WWW-Authenticate': 'Bearer' }) };
}

/** Authenticates each request that reaches a server, and routes it. */
export class RequestRouter {
  readonly #options: RequestRouterOptions;
  readonly #routes: Routes;
  readonly #monitor: ExecutorMonitor;
  readonly #dispatcher: CallDispatcher;
  readonly #sockets = new WebSocketServer({ ...SOCKET_OPTIONS, noServer: true });

  constructor(options: RequestRouterOptions) {
    this.#options = options;
    const { provider, logger, maxBodyBytes } = options;
    this.#monitor = new ExecutorMonitor(provider, logger);
    this.#dispatcher = new CallDispatcher(provider, this.#monitor, logger);
    const calls = new CallService(this.#dispatcher);
    this.#routes = {
      ...options.routes,
      [`GET ${PATHS.capabilities}`]: async ({ response }) =>
        replyJson(response, { methods: this.#dispatcher.offered(), maxBodyBytes }),
      [`POST ${PATHS.calls}`]: (visit) => calls.serve(visit),
      [`GET ${PATHS.streams}`]: () =>
        Promise.reject(new HttpError(426, 'this route needs a WebSocket: let any proxy pass the Upgrade header')),
      [`GET ${PATHS.health}`]: async ({ response }) => {
        const { problem } = this.#monitor;
        response.writeHead(problem ? 503 : 200, PLAIN_TEXT).end(`${problem ?? 'ok'}\n`);
      },
      [`GET ${PATHS.metrics}`]: async ({ response }) => {
        const text = await this.#monitor.metrics();
        response.writeHead(200, { 'Content-Type': METRICS_TYPE }).end(text);
      },
    };
  }

  attach(server: Server): void {
    const onRequest = (request: IncomingMessage, response: ServerResponse): void => {
      this.#route(request, response).catch((error: unknown) => this.#refuse(request, response, error));
    };
    server
      .on('request', onRequest)
      .on('checkContinue', onRequest)
      .on('tlsClientError', (error: Error, socket: Socket) =>
        this.#monitor.refused(TLS_REFUSAL, error, socket.remoteAddress),
      )
      .on('upgrade', (request, socket, head) => this.#upgrade(request, socket, head));
  }

  async #route(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { authenticate, maxBodyBytes } = this.#options;
    const caller = authenticate(request);
    if (Number(request.headers['content-length']) > maxBodyBytes) throw tooLarge(maxBodyBytes);
    const handle = this.#routes[`${request.method} ${pathOf(request)}`];
    if (handle) return handle(visitOf(request, response, caller, maxBodyBytes));
    const allowed = Object.keys(this.#routes)
      .map((route) => route.split(' '))
      .filter(([, path]) => path === pathOf(request))
      .map(([method]) => method);
    if (allowed.length === 0)
      throw new HttpError(404, `no such route: this executor speaks version 1, as in ${PATHS.capabilities}`);
    response.setHeader('Allow', allowed.join(', '));
    throw new HttpError(405, `use ${allowed.join(' or ')}`);
  }

  #refuse(request: IncomingMessage, response: ServerResponse, error: unknown): void {
    const status = statusOf(error);
    this.#monitor.refused(status, error, request.socket.remoteAddress);
    if (response.headersSent) return void response.destroy();
    response.writeHead(status, refusalHeaders(status)).end(`${messageOf(error)}\n`);
    if (!request.complete) setTimeout(() => request.complete || request.socket.destroy(), DRAIN_MS).unref();
  }

  #upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    const from = request.socket.remoteAddress;
    socket.on('error', () => undefined);
    try {
      const caller = this.#options.authenticate(request);
      if (pathOf(request) !== PATHS.streams) throw new HttpError(404, `only ${PATHS.streams} takes an upgrade`);
      if (this.#sockets.clients.size - this.#monitor.openCalls('podNetwork') >= MAX_STREAMS)
        throw new HttpError(503, `the executor already carries ${MAX_STREAMS} streams`);
      this.#sockets.handleUpgrade(request, socket, head, (webSocket) => {
        new ServedStream(webSocket, this.#dispatcher, (owner) => this.#authorize(caller, owner, from));
      });
    } catch (error) {
      const status = statusOf(error);
      this.#monitor.refused(status, error, from);
      const headers = Object.entries({ ...refusalHeaders(status), Connection: 'close' });
      const lines = [`HTTP/1.1 ${status} ${STATUS_CODES[status]}`, ...headers.map((header) => header.join(': '))];
      socket.end(`${lines.join('\r\n')}\r\n\r\n${messageOf(error)}\n`, () => socket.destroy());
    }
  }

  #authorize(caller: Caller, owner: Owner, from: string | undefined): void {
    try {
      requireOwner(caller, owner);
    } catch (error) {
      this.#monitor.refused(403, error, from);
      throw error;
    }
  }
}
