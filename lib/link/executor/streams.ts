import { type Duplex, PassThrough, type Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import type { WebSocket } from 'ws';
import type { Context, Logger, Provider, Streams } from '../../provider/index.js';
import { CallSocket } from '../call-socket.js';
import { type Control, DEFAULT_HEARTBEAT_SECONDS, encodeError, type Params, type StreamMethod } from '../protocol.js';
import { dispatch, type Handlers } from './dispatch.js';
import { type Caller, requireOwner } from './http.js';

interface Extra {
  channel: CallSocket;
  resize: Readable;
}

function streamsFor(wanted: Params<'attach'>['wanted'], { channel, resize }: Extra): Streams {
  return {
    ...(wanted.stdin && { stdin: channel.lane('stdin', 'in') }),
    ...(wanted.stdout && { stdout: channel.lane('stdout', 'out') }),
    ...(wanted.stderr && { stderr: channel.lane('stderr', 'out') }),
    ...(wanted.tty && { resize }),
  };
}

/** Carries a log or a connection until it has ended or the caller has gone. */
async function relay(source: Readable, channel: CallSocket, sink?: Duplex): Promise<void> {
  const lane = channel.lane('data', sink ? 'both' : 'out');
  channel.send({ opened: true });
  source.pipe(lane);
  if (sink) lane.pipe(sink);
  try {
    await finished(source, { signal: channel.signal, writable: sink !== undefined });
  } finally {
    source.on('error', () => undefined).destroy();
  }
}

const HANDLERS: Handlers<StreamMethod, Extra> = {
  logs: async (provider, { pod, container, options }, ctx, { channel }) =>
    relay(await provider.logs(pod, container, options, ctx), channel),
  exec: (provider, { pod, container, command, wanted }, ctx, extra) =>
    provider.exec(pod, container, command, streamsFor(wanted, extra), ctx),
  attach: (provider, { pod, container, wanted }, ctx, extra) =>
    provider.attach(pod, container, streamsFor(wanted, extra), ctx),
  async portForward(provider, { pod, port }, ctx, { channel }) {
    const socket = await provider.portForward(pod, port, ctx);
    await relay(socket, channel, socket);
  },
};

/** Serves the one call that a WebSocket carries. */
export function serveStream(socket: WebSocket, caller: Caller, provider: Provider, logger: Logger): void {
  const resize = new PassThrough({ objectMode: true });
  let isOpened = false;

  async function run(open: NonNullable<Control['open']>): Promise<unknown> {
    const owner = { node: open.owner.node, cluster: open.owner.cluster };
    requireOwner(caller, owner);
    channel.heartbeat.every(open.heartbeatSeconds ?? DEFAULT_HEARTBEAT_SECONDS);
    const ctx: Context = { owner, logger, signal: channel.signal, event: (event) => channel.send({ event }) };
    return dispatch(HANDLERS, provider, open, ctx, { channel, resize });
  }

  const channel: CallSocket = new CallSocket(socket, DEFAULT_HEARTBEAT_SECONDS, (message) => {
    // Sizes that the provider does not read must not pile up.
    if (message.resize && !resize.writableNeedDrain) resize.write(message.resize);
    if (!message.open || isOpened) return;
    isOpened = true;
    void run(message.open)
      .then(
        (result) => ({ result }),
        (error: unknown) => ({ error: encodeError(error) }),
      )
      .then((outcome) => channel.finish(outcome));
  });
  channel.signal.addEventListener('abort', () => resize.end());
}
