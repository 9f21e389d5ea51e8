import { createServer } from 'node:http';
import { createServer as createHttp2Server } from 'node:http2';
import { Duplex, Writable } from 'node:stream';
import type { Logger, Provider } from '../../provider/index.js';
import { DEFAULT_HEARTBEAT_SECONDS } from '../protocol.js';
import { asSocket, GREETING, SESSION_OPTIONS, tend } from '../tunnel.js';
import { Front, SERVER_OPTIONS } from './front.js';

/** A provider that is being served on standard input and output. */
export interface StdioExecutor {
  /** Resolves when the node has gone or fallen silent, or after `close`. */
  readonly closed: Promise<void>;
  close(): Promise<void>;
}

/** Keeps standard output for the link: one `console.log` in a provider would corrupt it. */
function takeStdout(): Writable {
  const { stdout, stderr } = process;
  const write = stdout.write.bind(stdout);
  const output = new Writable({ write: (chunk: Buffer, _encoding, done) => void write(chunk, done) });
  stdout.write = stderr.write.bind(stderr);
  for (const stream of [stdout, stderr]) stream.on('error', () => output.destroy());
  return output;
}

/** Serves the link to the process that started this one. SSH has authenticated it. */
export function listenOnStdio(provider: Provider, maxBodyBytes: number, logger: Logger): StdioExecutor {
  const inner = createServer(SERVER_OPTIONS);
  new Front({ provider, gate: () => ({}), maxBodyBytes, logger }).attach(inner);
  const pipes = Duplex.from({ readable: process.stdin, writable: takeStdout() }).on('error', () => undefined);
  const outer = createHttp2Server(SESSION_OPTIONS).on('stream', (stream) => {
    stream.respond();
    inner.emit('connection', asSocket(stream));
  });
  const closed = new Promise<void>((resolve) => outer.once('session', (session) => {
    tend(session, DEFAULT_HEARTBEAT_SECONDS);
    pipes.once('end', () => session.destroy()).once('close', () => session.destroy());
    session.once('close', () => resolve(void pipes.destroy()));
  }));
  pipes.write(GREETING);
  outer.emit('connection', pipes);
  return {
    closed,
    close() {
      pipes.destroy();
      return closed;
    },
  };
}
