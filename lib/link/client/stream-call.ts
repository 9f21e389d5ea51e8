import { finished } from 'node:stream/promises';
import { WebSocket } from 'ws';
import { withDeadline } from '../../common/time.js';
import type { Context, Streams, TerminalSize } from '../../provider/index.js';
import { CallSocket, SOCKET_OPTIONS } from '../call-socket.js';
import type { Direction, MuxStream } from '../../common/mux-stream.js';
import { type Control, decodeError, PATHS } from '../protocol.js';
import { type Connection, HANDSHAKE_MS } from './connection.js';
import { refusalOf } from './exchange.js';
import { Unreachable } from './http.js';

export function openSocket(connection: Connection, parent: AbortSignal): Promise<WebSocket> {
  return withDeadline(HANDSHAKE_MS, parent, (signal) =>
    connection.authenticated(
      (headers, agent) =>
        new Promise((resolve, reject) => {
          signal.throwIfAborted();
          const socket = new WebSocket(connection.baseUrl + PATHS.streams, { ...SOCKET_OPTIONS, headers, agent });
          signal.addEventListener('abort', () => socket.terminate());
          socket.on('error', (error) => reject(new Unreachable(connection.peer, error)));
          socket.once('open', () => resolve(socket));
          socket.once(
            'unexpected-response',
            (_request, reply) =>
              void refusalOf(reply, connection.peer)
                .then(reject)
                .then(() => socket.terminate()),
          );
        }),
    ),
  );
}

/** The caller's end of one logs, exec, attach or port-forward call. */
export class StreamCall {
  readonly #ctx: Context;
  readonly channel: CallSocket;
  #outcome: { result: unknown } | undefined;
  #onOpened = (): void => undefined;

  constructor(socket: WebSocket, ctx: Context, open: NonNullable<Control['open']> & { heartbeatSeconds: number }) {
    this.#ctx = ctx;
    const channel = (this.channel = new CallSocket(socket, open.heartbeatSeconds, (message) => this.#receive(message)));
    const onAbort = (): void => channel.destroy(ctx.signal.reason as Error);
    ctx.signal.addEventListener('abort', onAbort);
    channel.signal.addEventListener('abort', () => ctx.signal.removeEventListener('abort', onAbort));
    if (ctx.signal.aborted) onAbort();
    channel.send({ open });
  }

  /** The log or the port, once the provider has opened it. Destroying it ends the call. */
  async data(direction: Direction): Promise<MuxStream> {
    const lane = this.channel.lane('data', direction);
    lane.once('close', () => {
      // After both directions have ended, the executor may still be writing the last bytes to the pod.
      if (!lane.readableEnded || !lane.writableFinished) this.channel.destroy(new Error('the stream was closed'));
    });
    await new Promise((resolve, reject) => {
      this.#onOpened = () => resolve(undefined);
      this.#result().then(resolve, reject);
    });
    return lane;
  }

  /** Joins the caller's streams to the call, and gives its result once all output is written. */
  async join({ stdin, stdout, stderr, resize }: Streams): Promise<unknown> {
    const channel = this.channel;
    const input = channel.lane('stdin', 'out');
    const onResize = ({ columns, rows }: TerminalSize): void => channel.send({ resize: { columns, rows } });
    const lanes: MuxStream[] = [];
    const leave = (): void => {
      channel.destroy(new Error('the caller has gone'));
      for (const lane of lanes) lane.destroy(channel.signal.reason as Error);
    };
    // An input that is destroyed must not look as if it had ended: half an upload is not a whole one.
    const onInputClosed = (): unknown => stdin?.readableEnded || leave();
    for (const [name, output] of [
      ['stdout', stdout],
      ['stderr', stderr],
    ] as const) {
      if (!output) continue;
      const lane = channel.lane(name, 'in');
      lane.pipe(output.once('close', leave), { end: false });
      lanes.push(lane);
    }
    this.#ctx.signal.addEventListener('abort', leave);
    stdin?.once('close', onInputClosed).pipe(input);
    resize?.on('data', onResize);
    if (stdin?.destroyed) onInputClosed();
    try {
      await Promise.all(lanes.map((lane) => finished(lane).catch(() => undefined)));
      const result = await this.#result();
      if (lanes.some((lane) => !lane.readableEnded)) throw new Error('the caller left before the last of the output');
      return result;
    } finally {
      this.#ctx.signal.removeEventListener('abort', leave);
      stdin?.off('close', onInputClosed).unpipe(input);
      resize?.off('data', onResize);
      for (const output of [stdout, stderr]) output?.off('close', leave);
    }
  }

  async #result(): Promise<unknown> {
    const { signal } = this.channel;
    if (!signal.aborted) await new Promise((resolve) => signal.addEventListener('abort', resolve));
    if (!this.#outcome) throw signal.reason;
    return this.#outcome.result;
  }

  #receive({ opened, event, result, error }: Control): void {
    if (opened) this.#onOpened();
    if (event) this.#ctx.event(event);
    if (error) return this.channel.destroy(decodeError(error));
    if (result === undefined) return;
    this.#outcome = { result };
    this.channel.endLanes();
    this.channel.destroy(new Error('the stream has ended'));
  }
}
