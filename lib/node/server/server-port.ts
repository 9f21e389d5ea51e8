import { once } from 'node:events';
import type { AddressInfo, Server, Socket } from 'node:net';
import { messageOf } from '../../common/logger.js';
import type { Logger } from '../../provider/index.js';
import { LIMITS } from './limits.js';

/**
 * What bounds a caller who has not been admitted yet. No timeout covers a reply, since a followed log may be quiet for
 * days.
 */
export const HTTP_OPTIONS = {
  headersTimeout: LIMITS.greetingMs,
  requestTimeout: LIMITS.greetingMs,
  connectionsCheckingInterval: 1000,
  keepAlive: true,
  keepAliveInitialDelay: 30_000,
};

/** A listening server that can be closed whatever state its connections are in. */
export class ServerPort {
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  constructor(server: Server) {
    this.#server = server;
    server.maxConnections = LIMITS.connections;
    server.on('connection', (socket) => this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket))));
  }

  /** Gives the port. `setting` is the key that chose it. */
  async listen(host: string, port: number, setting: string, logger: Logger): Promise<number> {
    try {
      await once(this.#server.listen(port, host), 'listening');
    } catch (error) {
      const fix =
        (error as NodeJS.ErrnoException).syscall === 'listen' && !messageOf(error).includes('EADDRNOTAVAIL')
          ? `set server.${setting} to another port`
          : 'set server.host to an address of this machine';
      throw new Error(`cannot listen on ${host} port ${port} (${messageOf(error)}); ${fix}`, { cause: error });
    }
    this.#server.on('error', (error) => logger.warn('Could not accept a connection', { error: error.message }));
    return (this.#server.address() as AddressInfo).port;
  }

  async close(): Promise<void> {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    for (const socket of this.#sockets) socket.destroy();
    await closed;
  }
}
