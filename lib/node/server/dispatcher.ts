import { setMaxListeners } from 'node:events';
import { type IncomingMessage, ServerResponse } from 'node:http';
import { messageOf, withFields } from '../../common/logger.js';
import { pause } from '../../common/time.js';
import type { KubeClient } from '../kube/client.js';
import type { Logger } from '../../provider/index.js';
import { type NodeRequest, sendText } from './call.js';
import { Authorizer } from './authorizer.js';
import { HttpError } from '../../common/http-error.js';
import { type Hook, hookFailure } from './hook-errors.js';
import type { NodeMetrics } from './metrics.js';
import type { NodeView } from './node-view.js';
import { createRouter } from './routes.js';
import { UsageMeter } from './usage.js';

export interface ServerParts {
  view: NodeView;
  client: KubeClient;
  metrics: NodeMetrics;
  logger: Logger;
}

/** How long callers get to hear that the node is stopping. */
const FAREWELL_MS = 1000;
const SHUTTING_DOWN = 'the node is shutting down';

type Exchange = Pick<NodeRequest, 'request' | 'response' | 'upgrading' | 'signal' | 'cancel'>;

/** Takes each request through the authorizer to its route, and turns what goes wrong into a reply. */
export class Dispatcher {
  readonly #parts: ServerParts;
  readonly #idleMs: number;
  readonly #stopping: AbortSignal;
  readonly #authorizer: Authorizer;
  readonly #route: ReturnType<typeof createRouter>;
  /** Each with the promise of its end. */
  readonly #open = new Map<Exchange, Promise<void>>();

  constructor(parts: ServerParts, idleMs: number, stopping: AbortSignal) {
    this.#parts = parts;
    this.#idleMs = idleMs;
    this.#stopping = stopping;
    this.#authorizer = new Authorizer(parts.client, parts.view.name, parts.logger, stopping);
    this.#route = createRouter(parts.metrics, new UsageMeter(parts.view, stopping));
  }

  request(request: IncomingMessage, response: ServerResponse): void {
    const { cancel } = this.#begin(request, response, false);
    response.once('close', () => cancel());
  }

  /** Until a route takes the socket over, it is answered like any request. The connection then sees to cancelling. */
  upgrade(request: IncomingMessage, head: Buffer): void {
    const { socket } = request;
    socket.on('error', () => socket.destroy()).unshift(head);
    const response = new ServerResponse(request).once('finish', () => socket.destroySoon());
    try {
      response.assignSocket(socket);
    } catch {
      // The caller did not wait for the reply to its previous request.
      return void socket.destroy();
    }
    this.#begin(request, response, true);
  }

  /** Cancels every call, and waits a moment for each to tell its caller. */
  async stop(): Promise<void> {
    for (const { cancel } of this.#open.keys()) cancel(SHUTTING_DOWN);
    const told = new AbortController();
    void Promise.all(this.#open.values()).then(() => told.abort());
    await pause(FAREWELL_MS, told.signal);
  }

  #begin(request: IncomingMessage, response: ServerResponse, upgrading: boolean): Exchange {
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    const cancel = (reason = 'the caller went away'): void => controller.abort(new Error(reason));
    const exchange = { request, response, upgrading, signal: controller.signal, cancel };
    const closed = new Promise((resolve) => response.once('close', resolve));
    const served = this.#serve(exchange).catch((error: unknown) => this.#refuse(exchange, error));
    this.#open.set(
      exchange,
      Promise.all([served, closed]).then(() => {
        this.#open.delete(exchange);
        cancel();
      }),
    );
    return exchange;
  }

  async #serve(exchange: Exchange): Promise<void> {
    const { view, metrics } = this.#parts;
    const { request, signal, upgrading } = exchange;
    const [path = '', ...search] = (request.url ?? '').split('?');
    const route = this.#route(request.method ?? '', path, upgrading);
    const { username } = await this.#authorizer.admit(request, route.right);
    if (this.#stopping.aborted) throw new HttpError(503, SHUTTING_DOWN);
    if (signal.aborted) return;
    // The query stays out of the log: a command can hold a secret.
    const logger = withFields(this.#parts.logger, { user: username, path });
    logger.debug('Serving a request');
    const failed = (hook: Hook, error: unknown): HttpError => {
      if (signal.aborted) return new HttpError(503, messageOf(signal.reason));
      const failure = hookFailure(hook, error);
      if (failure.status === 500) {
        metrics.providerFailed(hook);
        logger.warn('A provider call failed', { method: hook, error: failure.message });
      }
      return failure;
    };
    const query = new URLSearchParams(search.join('?'));
    await metrics.whileOpen(route.name, () =>
      route.serve({ ...exchange, view, logger, idleMs: this.#idleMs, target: route.target, query, failed }),
    );
  }

  #refuse({ request, response }: Exchange, error: unknown): void {
    const { metrics, logger } = this.#parts;
    if (request.socket.destroyed) return;
    if (!(error instanceof HttpError))
      logger.warn('A request failed', { path: request.url?.split('?')[0], error: messageOf(error) });
    const { status, message, headers } = error instanceof HttpError ? error : new HttpError(500, messageOf(error));
    metrics.refused(status);
    if (response.headersSent) return void response.destroy();
    for (const [name, value = ''] of Object.entries({ ...headers, Connection: 'close' }))
      response.setHeader(name, value);
    sendText(response, status, message);
  }
}
