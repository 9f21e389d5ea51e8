import { setMaxListeners } from 'node:events';
import { createServer } from 'node:https';
import type { z } from 'zod';
import { parseOptions } from '../../common/options.js';
import { Dispatcher, type ServerParts } from './dispatcher.js';
import { createHealthServer } from './health.js';
import { LIMITS } from './limits.js';
import { HTTP_OPTIONS, ServerPort } from './server-port.js';
import { type ServerOptions, serverOptionsSchema } from './options.js';
import { timeAtShare, ServingCertificate, type TlsSettings } from './serving-certificate.js';

/**
 * Longer than the 90 s for which Go's clients keep an idle connection, so that they never write to one being closed.
 */
const KEEP_ALIVE_MS = 120_000;

/**
 * The node's HTTPS API, and the plain port for its own probes. Neither waits for the API server. It can be started
 * once.
 */
export class NodeServer {
  readonly #parts: ServerParts;
  readonly #options: z.output<typeof serverOptionsSchema>;
  readonly #dispatcher: Dispatcher;
  readonly #stopping = new AbortController();
  readonly #listeners: ServerPort[] = [];
  #starting: Promise<number> | undefined;
  #keeping: Promise<void> | undefined;

  constructor(parts: ServerParts, options: ServerOptions = {}) {
    this.#parts = parts;
    this.#options = parseOptions(serverOptionsSchema, options, 'NodeServer');
    this.#dispatcher = new Dispatcher(parts, this.#options.streamIdleSeconds * 1000, this.#stopping.signal);
    setMaxListeners(0, this.#stopping.signal);
  }

  /** Gives the port of the HTTPS API. If it fails, nothing is left open. */
  async start(): Promise<number> {
    try {
      this.#starting ??= this.#listen();
      return await this.#starting;
    } catch (error) {
      await this.stop();
      throw error;
    }
  }

  /** Ends every stream with an error that its caller can see, and closes both ports. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.allSettled([this.#starting]);
    await this.#dispatcher.stop();
    await Promise.all([this.#keeping, ...this.#listeners.splice(0).map((listener) => listener.close())]);
  }

  async #listen(): Promise<number> {
    const { view, logger, metrics } = this.#parts;
    const { host = view.address, port, healthPort } = this.#options;
    const open = (listener: ServerPort, wanted: number, setting: string): Promise<number> => {
      this.#stopping.signal.throwIfAborted();
      this.#listeners.push(listener);
      return listener.listen(host, wanted, setting, logger);
    };
    if (healthPort !== undefined) {
      const bound = await open(new ServerPort(createHealthServer(view)), healthPort, 'healthPort');
      logger.info('Serving health checks', { host, port: bound });
    }
    const server = createServer({
      ...HTTP_OPTIONS,
      maxHeaderSize: LIMITS.requestHeadBytes,
      handshakeTimeout: LIMITS.greetingMs,
      keepAliveTimeout: KEEP_ALIVE_MS,
      // A caller without a good certificate may still have a token, so the authorizer decides.
      requestCert: true,
      rejectUnauthorized: false,
    });
    server.on('request', (request, response) => this.#dispatcher.request(request, response));
    server.on('upgrade', (request, _socket, head) => this.#dispatcher.upgrade(request, head));
    const apply = (settings: TlsSettings): void => {
      server.setSecureContext(settings);
      metrics.certificateExpires(timeAtShare(settings, 1));
    };
    const certificate = new ServingCertificate(this.#parts, this.#options);
    apply(await certificate.load());
    const bound = await open(new ServerPort(server), port, 'port');
    this.#keeping = certificate.keep(apply, this.#stopping.signal);
    logger.info('Serving the node API', { host, port: bound });
    return bound;
  }
}
