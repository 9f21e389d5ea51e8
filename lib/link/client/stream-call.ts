import type { IncomingMessage } from 'node:http';
import { finished } from 'node:stream/promises';
import { type ClientOptions, WebSocket } from 'ws';
import { whenAborted, withDeadline } from '../../common/time.js';
import type { Context, Streams, TerminalSize } from '../../provider/index.js';
import { CallSocket, SOCKET_OPTIONS } from '../call-socket.js';
import type { Direction, MuxStream } from '../../common/mux-stream.js';
import { type SocketMessage, decodeError, PATHS } from '../protocol.js';
import { type PeerConnection, HANDSHAKE_MS } from './connection.js';
import { refusalOf } from './exchange.js';
import { Unreachable } from './http.js';

function connect(connection: PeerConnection, options: ClientOptions, signal: AbortSignal): Promise<WebSocket> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const webSocket = new WebSocket(connection.baseUrl + PATHS.streams, { ...SOCKET_OPTIONS, ...options });
    const onRefusal = async (reply: IncomingMessage): Promise<void> => {
      reject(await refusalOf(reply, connection.peer));
      webSocket.terminate();
    };
    signal.addEventListener('abort', () => webSocket.terminate());
    webSocket.on('error', (error) => reject(new Unreachable(connection.peer, error)));
    webSocket.once('open', () => resolve(webSocket));
    webSocket.once('unexpected-response', (_request, reply) => void onRefusal(reply));
  });
}

export function openSocket(connection: PeerConnection, parent: AbortSignal): Promise<WebSocket> {
  return withDeadline(HANDSHAKE_MS, parent, (signal) =>
    connection.authenticated((headers, agent) => connect(connection, { headers, agent }, signal)),
  );
}

/** The caller's end of one call that has a WebSocket to itself. */
export class StreamCall {
  readonly #ctx: Context;
  readonly socket: CallSocket;
  #outcome: { result: unknown } | undefined;
  #onOpened = (): void => undefined;

  constructor(
    webSocket: WebSocket,
    ctx: Context,
    open: NonNullable<SocketMessage['open']> & { heartbeatSeconds: number },
  ) {
    this.#ctx = ctx;
    const socket = new CallSocket(webSocket, open.heartbeatSeconds, (message) => this.#receive(message));
    this.socket = socket;
    const onAbort = (): void => socket.destroy(ctx.signal.reason as Error);
    ctx.signal.addEventListener('abort', onAbort);
    socket.signal.addEventListener('abort', () => ctx.signal.removeEventListener('abort', onAbort));
    if (ctx.signal.aborted) onAbort();
    socket.send({ open });
  }

  /** The log or the port, once the provider has opened it. Destroying it ends the call. */
  async data(direction: Direction): Promise<MuxStream> {
    const stream = this.socket.stream('data', direction);
    stream.once('close', () => {
      // After both directions have ended, the executor may still be writing the last bytes to the pod.
      if (!stream.readableEnded || !stream.writableFinished) this.socket.destroy(new Error('the stream was closed'));
    });
    await new Promise((resolve, reject) => {
      this.#onOpened = () => resolve(undefined);
      this.#result().then(resolve, reject);
    });
    return stream;
  }

  /** Joins the caller's streams to the call, and gives its result once all output is written. */
  async join({ stdin, stdout, stderr, resize }: Streams): Promise<unknown> {
    const socket = this.socket;
    const input = socket.stream('stdin', 'out');
    const onResize = ({ columns, rows }: TerminalSize): void => socket.send({ resize: { columns, rows } });
    const outputs: MuxStream[] = [];
    const leave = (): void => {
      socket.destroy(new Error('the caller has gone'));
      for (const stream of outputs) stream.destroy(socket.signal.reason as Error);
    };
    // An input that is destroyed must not look as if it had ended: half an upload is not a whole one.
    const onInputClosed = (): unknown => stdin?.readableEnded || leave();
    for (const [name, output] of [
      ['stdout', stdout],
      ['stderr', stderr],
    ] as const) {
      if (!output) continue;
      const stream = socket.stream(name, 'in');
      stream.pipe(output.once('close', leave), { end: false });
      outputs.push(stream);
    }
    this.#ctx.signal.addEventListener('abort', leave);
    stdin?.once('close', onInputClosed).pipe(input);
    resize?.on('data', onResize);
    if (stdin?.destroyed) onInputClosed();
    try {
      await Promise.all(outputs.map((stream) => finished(stream).catch(() => undefined)));
      const result = await this.#result();
      if (outputs.some((stream) => !stream.readableEnded))
        throw new Error('the caller left before the last of the output');
      return result;
    } finally {
      this.#ctx.signal.removeEventListener('abort', leave);
      stdin?.off('close', onInputClosed).unpipe(input);
      resize?.off('data', onResize);
      for (const output of [stdout, stderr]) output?.off('close', leave);
    }
  }

  async #result(): Promise<unknown> {
    const { signal } = this.socket;
    await whenAborted(signal);
    if (!this.#outcome) throw signal.reason;
    return this.#outcome.result;
  }

  #receive({ opened, event, result, error }: SocketMessage): void {
    if (opened) this.#onOpened();
    if (event) this.#ctx.event(event);
    if (error) return this.socket.destroy(decodeError(error));
    if (result === undefined) return;
    this.#outcome = { result };
    this.socket.endStreams();
    this.socket.destroy(new Error('the stream has ended'));
  }
}
