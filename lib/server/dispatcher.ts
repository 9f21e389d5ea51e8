import { setMaxListeners } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { messageOf } from '../common/logger.js';
import { pause } from '../common/time.js';
import type { KubeClient } from '../kube/client.js';
import type { Logger } from '../provider/index.js';
import { sendText } from './call.js';
import { Gate } from './gate.js';
import { type Hook, hookFailure, HttpError } from './http-error.js';
import type { NodeMetrics } from './metrics.js';
import type { NodeView } from './node-view.js';
import { createRouter } from './routes.js';

export interface ServerParts {
  view: NodeView;
  client: KubeClient;
  metrics: NodeMetrics;
  logger: Logger;
}

/** How long callers get to hear that the node is stopping. */
const FAREWELL_MS = 1000;

/** Takes each request through the gate to its route, and turns what goes wrong into a reply. */
export class Dispatcher {
  private readonly parts: ServerParts;
  private readonly stopping = new AbortController();
  private readonly gate: Gate;
  private readonly route: ReturnType<typeof createRouter>;
  private readonly open = new Map<AbortController, Promise<unknown>>();

  constructor(parts: ServerParts) {
    this.parts = parts;
    setMaxListeners(0, this.stopping.signal);
    this.gate = new Gate(parts.client, parts.view.name, parts.logger, this.stopping.signal);
    this.route = createRouter(parts.metrics);
  }

  dispatch(request: IncomingMessage, response: ServerResponse): void {
    const call = new AbortController();
    setMaxListeners(0, call.signal);
    const closed = new Promise((resolve) => response.once('close', resolve));
    this.open.set(call, closed);
    void closed.then(() => {
      this.open.delete(call);
      call.abort(new Error('the caller went away'));
    });
    this.serve(request, response, call.signal, closed).catch((error: unknown) => this.refuse(request, response, error));
  }

  /** Cancels every call, and waits a moment for each to tell its caller. */
  async stop(): Promise<void> {
    this.stopping.abort();
    for (const call of this.open.keys()) call.abort(new Error('the node is shutting down'));
    const told = new AbortController();
    void Promise.all(this.open.values()).then(() => told.abort());
    await pause(FAREWELL_MS, told.signal);
  }

  private async serve(request: IncomingMessage, response: ServerResponse, signal: AbortSignal, closed: Promise<unknown>): Promise<void> {
    const { view, metrics, logger } = this.parts;
    const [path = '', ...search] = (request.url ?? '').split('?');
    const route = this.route(request.method ?? '', path);
    const { username } = await this.gate.admit(request, route.right);
    if (signal.aborted || this.stopping.signal.aborted) throw new HttpError(503, 'the node is shutting down');
    // The query stays out of the log: a command can hold a secret.
    logger.debug('Serving a request', { user: username, path });
    void closed.then(metrics.opened(route.name));
    const failed = (hook: Hook, error: unknown): HttpError => {
      if (signal.aborted) return new HttpError(503, messageOf(signal.reason));
      const failure = hookFailure(hook, error);
      if (failure.status === 500) {
        metrics.providerFailed(hook);
        logger.warn('A provider call failed', { method: hook, path, error: failure.message });
      }
      return failure;
    };
    await route.serve({ view, request, response, target: route.target, query: new URLSearchParams(search.join('?')), signal, failed });
  }

  private refuse(request: IncomingMessage, response: ServerResponse, error: unknown): void {
    const { metrics, logger } = this.parts;
    if (!(error instanceof HttpError)) logger.warn('A request failed', { path: request.url?.split('?')[0], error: messageOf(error) });
    const { status, message, headers } = error instanceof HttpError ? error : new HttpError(500, messageOf(error));
    metrics.refused(status);
    if (response.headersSent) return void response.destroy();
    for (const [name, value = ''] of Object.entries({ ...headers, Connection: 'close' })) response.setHeader(name, value);
    sendText(response, status, message);
  }
}
