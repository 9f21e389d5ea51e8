import { once } from 'node:events';
import { chmod, link, lstat, mkdtemp, rm } from 'node:fs/promises';
import { createServer, type Server } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { type AddressInfo, connect, isIPv6, type Socket } from 'node:net';
import { dirname, join, resolve } from 'node:path';
import type { SecureContextOptions } from 'node:tls';
import { OptionsError } from '../../common/options.js';
import { reloaderOf } from '../../common/reload.js';
import { readSetting } from '../../common/setting-file.js';
import type { Logger, Provider } from '../../provider/index.js';
import { RequestRouter, SERVER_OPTIONS } from './router.js';
import { authenticatorFor } from './authenticator.js';
import type { Routes } from './http.js';
import { type ListenSettings, objectionTo } from './options.js';

const MAX_CONNECTIONS = 16_384;
/** The system cuts a longer path short. Ten bytes are kept for the private folder in which the socket is made. */
const MAX_SOCKET_PATH = 93;

/** A provider that is being served. */
export interface Executor {
  /** What to give a `RemoteProvider`. */
  readonly url: string;
  /** Ends every call and connection. The provider and its pods are left alone. */
  close(): Promise<void>;
}

function secureServer({ certFile, keyFile, clientCaFile }: NonNullable<ListenSettings['tls']>, logger: Logger): Server {
  const read = (): SecureContextOptions => ({
    cert: readSetting('tls.certFile', certFile),
    key: readSetting('tls.keyFile', keyFile),
    ca: clientCaFile && readSetting('tls.clientCaFile', clientCaFile),
  });
  const initial = read();
  const server = createHttpsServer({
    ...SERVER_OPTIONS,
    ...initial,
    requestCert: clientCaFile !== undefined,
    handshakeTimeout: 30_000,
  });
  const reload = reloaderOf({
    initial,
    apply: (latest) => server.setSecureContext(latest),
    onProblem: (error) => logger.warn('cannot load the new certificate, so the old one is kept', { error }),
  });
  return server.prependListener('connection', () => reload(read));
}

/** Removes the socket that a killed executor left behind, but no other file and no socket in use. */
async function removeStale(path: string): Promise<void> {
  if (!(await lstat(path).catch(() => undefined))?.isSocket()) return;
  const probe = connect(path);
  const isStale = await once(probe, 'connect').then(
    () => false,
    (error: NodeJS.ErrnoException) => error.code === 'ECONNREFUSED',
  );
  probe.destroy();
  if (isStale) await rm(path);
}

/** The socket is made in a private folder, so that it is at no moment open to others. */
async function listenOnSocket(server: Server, path: string): Promise<string> {
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH) throw new Error(`the path is longer than ${MAX_SOCKET_PATH} bytes`);
  await removeStale(path);
  const hidden = join(await mkdtemp(join(dirname(path), '.')), 's');
  try {
    await once(server.listen(hidden), 'listening');
    await chmod(hidden, 0o600);
    await link(hidden, path);
  } finally {
    await rm(dirname(hidden), { recursive: true });
  }
  return `unix://${path}`;
}

async function listenOnPort(server: Server, { host = '127.0.0.1', port = 0, tls }: ListenSettings): Promise<string> {
  await once(server.listen(port, host), 'listening');
  return `${tls ? 'https' : 'http'}://${isIPv6(host) ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
}

/** Serves the link, and any other `routes`, on a port or a unix socket. */
export async function listen(
  provider: Provider,
  settings: ListenSettings,
  logger: Logger,
  routes?: Routes,
): Promise<Executor> {
  const objection = objectionTo(settings);
  if (objection) throw new OptionsError(`the executor will not listen: ${objection}`);
  const server = settings.tls ? secureServer(settings.tls, logger) : createServer(SERVER_OPTIONS);
  const sockets = new Set<Socket>();
  server.maxConnections = MAX_CONNECTIONS;
  server.on('connection', (socket) => sockets.add(socket.once('close', () => sockets.delete(socket))));
  new RequestRouter({
    provider,
    authenticate: authenticatorFor(settings, logger),
    routes,
    maxBodyBytes: settings.maxBodyBytes,
    logger,
  }).attach(server);
  const path = settings.socketFile && resolve(settings.socketFile);
  const listening = path ? listenOnSocket(server, path) : listenOnPort(server, settings);
  const url = await listening.catch((error: NodeJS.ErrnoException) => {
    server.close();
    const place = path ?? `port ${settings.port ?? 0}`;
    const isTaken = error.code === 'EADDRINUSE' || error.code === 'EEXIST';
    const advice = isTaken ? '; stop what is using it, or choose another' : '';
    throw new Error(`the executor cannot listen on ${place}: ${error.message}${advice}`, { cause: error });
  });
  server.on('error', (error) => logger.error('cannot accept a connection', { error: error.message }));
  return {
    url,
    async close() {
      if (!server.listening) return;
      const closed = [server.close(), ...sockets].map((closing) => new Promise((done) => closing.once('close', done)));
      for (const socket of sockets) socket.destroy();
      await Promise.all([...closed, path && rm(path, { force: true })]);
    },
  };
}
