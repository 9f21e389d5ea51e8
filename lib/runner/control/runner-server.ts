import { once } from 'node:events';
import { type Socket, connect } from 'node:net';
import type { Duplex } from 'node:stream';
import { messageOf } from '../../common/logger.js';
import { ProviderError, findProviderError } from '../../provider/errors.js';
import type { Endpoint } from '../../pod-dir/format.js';
import type { ContainerRun } from '../supervisor/container-run.js';
import { jsonFrame, jsonOf, readFrame } from '../../pod-dir/control/frames.js';
import type { Reply, Request } from '../../pod-dir/control/messages.js';
import { listen } from '../../pod-dir/control/secure-socket.js';

/** How long a reply may take to leave once the pod has ended. */
const LAST_REPLIES_MS = 10_000;

/** What the executor may ask of a runner. */
export interface Controls {
  refresh(): Promise<void>;
  stop(graceSeconds: number): void;
  /** Resolves once no container runs. */
  abandon(): Promise<void>;
  runs(): ContainerRun[];
}

function runOf(controls: Controls, container: string): ContainerRun {
  const run = controls.runs().find(({ spec, hasExited }) => spec.name === container && !hasExited);
  if (!run) throw new ProviderError('NotFound', `container "${container}" is not running`);
  return run;
}

async function connectTo(host: string, port: number): Promise<Socket> {
  const socket = connect({ host, port, allowHalfOpen: true, noDelay: true });
  await once(socket, 'connect');
  return socket;
}

async function portForward(caller: Duplex, port: number): Promise<void> {
  const target = await connectTo('127.0.0.1', port).catch((error: unknown) =>
    connectTo('::1', port).catch(() => {
      throw new Error(`failed to connect to localhost:${port} of the pod: ${messageOf(error)}`);
    }),
  );
  if (caller.destroyed) return void target.destroy();
  caller.write(jsonFrame({}));
  caller.once('close', () => (caller.readableEnded ? target.destroySoon() : target.destroy()));
  target.on('error', () => caller.destroy());
  caller.pipe(target).pipe(caller);
}

/** The reply that ends the call, or `undefined` if the connection now carries plain bytes. */
async function answer(request: Request, socket: Duplex, controls: Controls): Promise<Reply | undefined> {
  switch (request.do) {
    case 'refresh':
      return controls.refresh().then(() => ({}));
    case 'abandon':
      return controls.abandon().then(() => ({}));
    case 'stop':
      controls.stop(request.graceSeconds);
      return {};
    case 'stats':
      return {
        stats: (await Promise.all(controls.runs().map((await import('../supervisor/usage.js')).measure))).flat(),
      };
    case 'portForward':
      return portForward(socket, request.port).then(() => undefined);
    case 'exec':
      return {
        exitCode: await (await import('./sessions.js')).exec(runOf(controls, request.container), request, socket),
      };
    case 'attach':
      return (await import('./sessions.js'))
        .attach(runOf(controls, request.container), request, socket)
        .then(() => ({}));
    default:
      throw new ProviderError('NotSupported', "this pod's runner is older than the request");
  }
}

async function serve(socket: Duplex, controls: Controls): Promise<void> {
  const first = await readFrame(socket);
  if (!first) return void socket.destroy();
  const reply = await answer(jsonOf<Request>(first), socket, controls).catch((error: unknown): Reply => ({
    error: { message: messageOf(error), code: findProviderError(error)?.code },
  }));
  if (reply === undefined || socket.destroyed) return;
  // The caller hangs up once it has the reply. Closing first, with its input unread, would reset the connection and lose output.
  await once(socket.end(jsonFrame(reply)).resume(), 'close');
}

/** The runner's open port. Closing lets the calls that are under way send their replies. */
export interface RunnerServer {
  endpoint: Endpoint;
  close(): Promise<void>;
}

/** Takes the requests of whoever has `key`. */
export async function serveRunner(host: string, key: string, controls: Controls): Promise<RunnerServer> {
  const calls = new Set<Promise<unknown>>();
  const server = await listen(host, key, (socket) => {
    const call: Promise<unknown> = serve(socket, controls)
      .catch(() => socket.destroy())
      .finally(() => calls.delete(call));
    calls.add(call);
  });
  return {
    endpoint: { host, port: server.port },
    async close() {
      await Promise.race([Promise.all(calls), new Promise((resolve) => setTimeout(resolve, LAST_REPLIES_MS).unref())]);
      server.close();
    },
  };
}
