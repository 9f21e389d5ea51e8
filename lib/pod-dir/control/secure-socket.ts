import { once } from 'node:events';
import { type AddressInfo, type Socket, createServer } from 'node:net';
import type { SecureContextOptions, Server, TLSSocket } from 'node:tls';
import type { Endpoint } from '../format.js';

// A key that only the account can read stands in for certificates. This suite has no way to connect without it.
// With no authorities, Node does not spend 30 ms loading its own.
const SUITE: SecureContextOptions = {
  ciphers: 'ECDHE-PSK-CHACHA20-POLY1305:PSK-AES256-GCM-SHA384',
  maxVersion: 'TLSv1.2',
  ca: [],
};
const HANDSHAKE_MS = 5000;
const KEEP_ALIVE_MS = 30_000;

/** A listening port. Closing it drops its connections. */
export interface SecureServer {
  port: number;
  close(): void;
}

/** Opens an encrypted connection to a peer that proves it has `key`. Each direction can end on its own. */
export async function dial({ host, port }: Endpoint, key: string): Promise<TLSSocket> {
  const { connect } = await import('node:tls');
  return new Promise((resolve, reject) => {
    const pskCallback = (): { psk: Buffer; identity: string } => ({
      psk: Buffer.from(key, 'hex'),
      identity: 'podferry',
    });
    const socket = connect({ ...SUITE, host, port, pskCallback, checkServerIdentity: () => undefined });
    const timer = setTimeout(
      () => socket.destroy(new Error(`no answer within ${HANDSHAKE_MS / 1000} s`)),
      HANDSHAKE_MS,
    );
    socket.allowHalfOpen = true;
    socket.on('error', (error: Error) => {
      clearTimeout(timer);
      reject(new Error(`cannot reach ${host}:${port}: ${error.message}`));
    });
    socket.once('secureConnect', () => {
      clearTimeout(timer);
      resolve(socket.setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS));
    });
  });
}

/** Gives `onSocket` those of the connections that are handed to it whose peers have `key`. */
async function handshaker(key: string, onSocket: (socket: TLSSocket) => void): Promise<Server> {
  const tls = await import('node:tls');
  const options = { ...SUITE, pskCallback: () => Buffer.from(key, 'hex'), handshakeTimeout: HANDSHAKE_MS };
  const server = tls.createServer(options, (socket) => {
    socket.allowHalfOpen = true;
    onSocket(socket.on('error', () => socket.destroy()));
  });
  return server.on('tlsClientError', (_error, socket) => socket.destroy());
}

/** Listens on a free port, of every address if `host` is left out. Only peers that have `key` reach `onSocket`. */
export async function listen(
  host: string | undefined,
  key: string,
  onSocket: (socket: TLSSocket) => void,
): Promise<SecureServer> {
  const sockets = new Set<Socket>();
  // Most pods are never called, so TLS is set up at the first call.
  let secured: Promise<Server> | undefined;
  const options = { pauseOnConnect: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS };
  const server = createServer(options, (socket) => {
    sockets.add(socket);
    socket.on('error', () => undefined).once('close', () => sockets.delete(socket));
    secured ??= handshaker(key, onSocket);
    void secured.then((tls) => socket.destroyed || tls.emit('connection', socket));
  });
  await once(server.listen({ host, port: 0, backlog: 4096 }), 'listening');
  // A connection that cannot be accepted, for lack of file descriptors, concerns only its caller.
  server.on('error', () => undefined);
  return {
    port: (server.address() as AddressInfo).port,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
