import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import { messageOf } from '../../common/logger.js';
import { withDeadline } from '../../common/time.js';
import { ProviderError, findProviderError } from '../../provider/errors.js';
import type { Endpoint } from '../../pod-dir/format.js';
import type { PodNetwork } from '../ports/pod-network.js';
import type { ContainerRun } from '../supervisor/container-run.js';
import { waitAtMost } from '../supervisor/waiting.js';
import { jsonFrame, jsonOf, readFrame } from '../../pod-dir/control/frames.js';
import type { ControlReply, ControlRequest } from '../../pod-dir/control/messages.js';
import { listen } from '../../pod-dir/control/secure-socket.js';

/** How long a reply may take to leave once the pod has ended. */
const LAST_REPLIES_MS = 10_000;
const CONNECT_MS = 8000;

/** What the executor may ask of a runner. */
export interface Controls {
  refresh(): Promise<void>;
  stop(graceSeconds: number): void;
  /** Resolves once no container runs. */
  abandon(): Promise<void>;
  runs(): ContainerRun[];
  network: PodNetwork;
}

function runOf(controls: Controls, container: string): ContainerRun {
  const run = controls.runs().find(({ spec, hasExited }) => spec.name === container && !hasExited);
  if (!run) throw new ProviderError('NotFound', `container "${container}" is not running`);
  return run;
}

async function portForward(caller: Duplex, port: number, network: PodNetwork): Promise<void> {
  const connection = withDeadline(CONNECT_MS, undefined, (signal) => network.connect(port, 'loopback', signal));
  const target = await connection.catch((error: unknown) => {
    throw new Error(`failed to connect to localhost:${port} of the pod: ${messageOf(error)}`);
  });
  if (caller.destroyed) return void target.destroy();
  caller.write(jsonFrame({}));
  caller.once('close', () => (caller.readableEnded ? target.destroySoon() : target.destroy()));
  target.on('error', () => caller.destroy());
  caller.pipe(target).pipe(caller);
}

function handToNetwork(caller: Duplex, network: PodNetwork): void {
  if (!network.accept) throw new ProviderError('NotSupported', "this pod's network takes no streams");
  caller.write(jsonFrame({}));
  network.accept(caller);
}

/** The reply that ends the call, or `undefined` if the connection now carries plain bytes. */
async function answer(request: ControlRequest, socket: Duplex, controls: Controls): Promise<ControlReply | undefined> {
  switch (request.do) {
    case 'refresh':
      await controls.refresh();
      return {};
    case 'abandon':
      await controls.abandon();
      return {};
    case 'stop':
      controls.stop(request.graceSeconds);
      return {};
    case 'stats': {
      const { measure } = await import('../supervisor/usage.js');
      const stats = await Promise.all(controls.runs().map(measure));
      return { stats: stats.flat() };
    }
    case 'portForward':
      await portForward(socket, request.port, controls.network);
      return undefined;
    case 'network':
      handToNetwork(socket, controls.network);
      return undefined;
    case 'exec': {
      const { exec } = await import('./sessions.js');
      return { exitCode: await exec(runOf(controls, request.container), request, socket) };
    }
    case 'attach': {
      const { attach } = await import('./sessions.js');
      await attach(runOf(controls, request.container), request, socket);
      return {};
    }
    default:
      throw new ProviderError('NotSupported', "this pod's runner is older than the request");
  }
}

async function serve(socket: Duplex, controls: Controls): Promise<void> {
  const first = await readFrame(socket);
  if (!first) return void socket.destroy();
  const reply = await answer(jsonOf<ControlRequest>(first), socket, controls).catch((error: unknown): ControlReply => ({
    error: { message: messageOf(error), code: findProviderError(error)?.code },
  }));
  if (reply === undefined || socket.destroyed) return;
  // The caller hangs up once it has the reply. To close first, with its input unread, would reset it and lose output.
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
      await waitAtMost(LAST_REPLIES_MS, Promise.all(calls));
      server.close();
    },
  };
}
