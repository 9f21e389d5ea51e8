import { once } from 'node:events';
import { createServer } from 'node:http';
import type { Logger, Provider } from '../../provider/index.js';
import { DEFAULT_HEARTBEAT_SECONDS, GREETING } from '../protocol.js';
import { Multiplexer } from '../../common/multiplexer.js';
import { RequestRouter, SERVER_OPTIONS } from './router.js';

/** A provider that is being served on standard input and output. */
export interface StdioExecutor {
  /** Resolves when the node has gone or fallen silent, or after `close`. */
  readonly closed: Promise<void>;
  close(): Promise<void>;
}

/** Serves the link to the process that started this one. SSH has authenticated it. */
export function listenOnStdio(provider: Provider, maxBodyBytes: number, logger: Logger): StdioExecutor {
  const { stdin, stdout, stderr } = process;
  const write = stdout.write.bind(stdout);
  // One `console.log` in a provider would corrupt the link.
  stdout.write = stderr.write.bind(stderr);
  const server = createServer(SERVER_OPTIONS);
  new RequestRouter({ provider, authenticate: () => ({}), maxBodyBytes, logger }).attach(server);
  const accept = (socket: unknown): unknown => server.emit('connection', socket);
  const multiplexer = new Multiplexer({ input: stdin, write, accept, heartbeatSeconds: DEFAULT_HEARTBEAT_SECONDS });
  const closed = once(multiplexer.signal, 'abort').then(() => void stdin.destroy());
  for (const stream of [stdout, stderr]) stream.on('error', (error: Error) => multiplexer.destroy(error));
  write(GREETING);
  return {
    closed,
    close() {
      multiplexer.destroy(new Error('the executor is closing'));
      return closed;
    },
  };
}
