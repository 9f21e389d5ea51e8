import { type IncomingMessage, type Server, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { WebSocketServer } from 'ws';
import { messageOf } from '../../common/logger.js';
import type { Logger, Provider } from '../../provider/index.js';
import { SOCKET_OPTIONS } from '../call-socket.js';
import { InvalidInput } from '../input.js';
import { PATHS } from '../protocol.js';
import { CallService } from './calls.js';
import { methodsOf } from './dispatch.js';
import type { Authenticator } from './authenticator.js';
import { HttpError } from '../../common/http-error.js';
import { replyJson, type Routes, tooLarge, visitOf } from './http.js';
import { serveStream } from './streams.js';

const MAX_STREAMS = 2048;
/** How long the rest of a refused request is read and dropped, so that its sender gets to see the refusal. */
const DRAIN_MS = 5000;

export const SERVER_OPTIONS = {
  keepAliveTimeout: 75_000,
  headersTimeout: 30_000,
  connectionsCheckingInterval: 10_000,
  keepAlive: true,
  keepAliveInitialDelay: 30_000,
};

export interface FrontOptions {
  provider: Provider;
  authenticate: Authenticator;
  /** Served beside the link's own, behind the same authenticate and limits. */
  routes?: Routes;
  maxBodyBytes: number;
  logger: Logger;
}

const pathOf = (request: IncomingMessage): string => request.url?.split('?')[0] ?? '';

function statusOf(error: unknown): number {
  if (error instanceof HttpError) return error.status;
  return error instanceof InvalidInput ? 400 : 500;
}

function refusalHeaders(status: number): Record<string, string> {
  const plain = {
    'Content-Type': 'text/plain; charset=utf-8',
    'X-Content-Type-Options': 'nosniff',
    'Podferry-Protocol': '1',
  };
  return status === 401 ? { ...plain, 'WWW-Authenticate': 'Bearer' } : plain;
}

/** Authenticates each request that reaches a server, and routes it. */
export class Front {
  readonly #options: FrontOptions;
  readonly #routes: Routes;
  readonly #sockets = new WebSocketServer({ ...SOCKET_OPTIONS, noServer: true });

  constructor(options: FrontOptions) {
    this.#options = options;
    const { provider, logger, maxBodyBytes } = options;
    const calls = new CallService(provider, logger);
    this.#routes = {
      ...options.routes,
      [`GET ${PATHS.capabilities}`]: async ({ response }) =>
        replyJson(response, { methods: methodsOf(provider), maxBodyBytes }),
      [`POST ${PATHS.calls}`]: (visit) => calls.serve(visit),
      [`GET ${PATHS.streams}`]: () =>
        Promise.reject(new HttpError(426, 'this route needs a WebSocket: let any proxy pass the Upgrade header')),
    };
  }

  attach(server: Server): void {
    const onRequest = (request: IncomingMessage, response: ServerResponse): void => {
      this.#route(request, response).catch((error: unknown) => this.#refuse(request, response, error));
    };
    server
      .on('request', onRequest)
      .on('checkContinue', onRequest)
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
    this.#options.logger[status === 500 ? 'warn' : 'debug']('refused a request', { status, error: messageOf(error) });
    if (response.headersSent) return void response.destroy();
    response.writeHead(status, refusalHeaders(status)).end(`${messageOf(error)}\n`);
    if (!request.complete) setTimeout(() => request.complete || request.socket.destroy(), DRAIN_MS).unref();
  }

  #upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    const { authenticate, provider, logger } = this.#options;
    socket.on('error', () => undefined);
    try {
      const caller = authenticate(request);
      if (pathOf(request) !== PATHS.streams) throw new HttpError(404, `only ${PATHS.streams} takes an upgrade`);
      if (this.#sockets.clients.size >= MAX_STREAMS)
        throw new HttpError(503, `the executor already carries ${MAX_STREAMS} streams`);
      this.#sockets.handleUpgrade(request, socket, head, (webSocket) =>
        serveStream(webSocket, caller, provider, logger),
      );
    } catch (error) {
      const status = statusOf(error);
      const headers = Object.entries({ ...refusalHeaders(status), Connection: 'close' }).map(
        ([name, value]) => `${name}: ${value}\r\n`,
      );
      socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${headers.join('')}\r\n${messageOf(error)}\n`, () =>
        socket.destroy(),
      );
    }
  }
}
