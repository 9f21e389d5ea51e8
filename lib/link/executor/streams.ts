import { type Duplex, PassThrough, type Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import type { WebSocket } from 'ws';
import type { Owner, Streams } from '../../provider/index.js';
import { CallSocket } from '../call-socket.js';
import { SOCKET_METHODS, type SocketEnd, type WantedStreams } from '../methods.js';
import { DEFAULT_HEARTBEAT_SECONDS, encodeError, type SocketMessage } from '../protocol.js';
import type { CallDispatcher } from './dispatch.js';

/** The executor's end of the one call that a WebSocket carries. */
export class ServedStream implements SocketEnd {
  readonly #socket: CallSocket;
  readonly #dispatcher: CallDispatcher;
  readonly #authorize: (owner: Owner) => void;
  readonly #resize = new PassThrough({ objectMode: true });
  #isOpened = false;

  /** `authorize` throws if the caller may not act for the owner. */
  constructor(webSocket: WebSocket, dispatcher: CallDispatcher, authorize: (owner: Owner) => void) {
    this.#dispatcher = dispatcher;
    this.#authorize = authorize;
    this.#socket = new CallSocket(webSocket, DEFAULT_HEARTBEAT_SECONDS, (message) => this.#receive(message));
    this.#socket.signal.addEventListener('abort', () => this.#resize.end());
  }

  streams(wanted: WantedStreams): Streams {
    return {
      ...(wanted.stdin && { stdin: this.#socket.stream('stdin', 'in') }),
      ...(wanted.stdout && { stdout: this.#socket.stream('stdout', 'out') }),
      ...(wanted.stderr && { stderr: this.#socket.stream('stderr', 'out') }),
      ...(wanted.tty && { resize: this.#resize }),
    };
  }

  async relay(source: Readable, sink?: Duplex): Promise<void> {
    const data = this.#socket.stream('data', sink ? 'both' : 'out');
    this.#socket.send({ opened: true });
    source.pipe(data);
    if (sink) data.pipe(sink);
    try {
      await finished(source, { signal: this.#socket.signal, writable: sink !== undefined });
    } finally {
      source.on('error', () => undefined).destroy();
    }
  }

  #receive({ resize, open }: SocketMessage): void {
    // Sizes that the provider does not read must not pile up.
    if (resize && !this.#resize.writableNeedDrain) this.#resize.write(resize);
    if (!open || this.#isOpened) return;
    this.#isOpened = true;
    this.#run(open)
      .then((outcome) => this.#socket.finish(outcome))
      .catch((error: Error) => this.#socket.destroy(error));
  }

  async #run(open: NonNullable<SocketMessage['open']>): Promise<SocketMessage> {
    const socket = this.#socket;
    const owner = { node: open.owner.node, cluster: open.owner.cluster };
    try {
      this.#authorize(owner);
      socket.heartbeat.every(open.heartbeatSeconds ?? DEFAULT_HEARTBEAT_SECONDS);
      const result = await this.#dispatcher.dispatch(open, {
        methods: SOCKET_METHODS,
        end: this,
        owner,
        signal: socket.signal,
        event: (event) => socket.send({ event }),
      });
      return { result };
    } catch (error) {
      return { error: encodeError(error) };
    }
  }
}
