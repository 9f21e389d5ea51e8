import { EventEmitter, once } from 'node:events';
import type { Duplex } from 'node:stream';
import type { NetworkCall } from '../../common/network/protocol.js';
import { type CallHandler, NetworkSession, type CallOutcome } from '../../common/network/session.js';

/** How long a call waits for a node or an executor that is restarting. */
const SESSION_WAIT_MS = 30_000;

/** The runner's session with the node. Only the node can open one, and it does so again after each break. */
export class NodeConnection {
  readonly #handle: CallHandler;
  readonly #events = new EventEmitter().setMaxListeners(0);
  #session: NetworkSession | undefined;

  constructor(handle: CallHandler) {
    this.#handle = handle;
  }

  get isOpen(): boolean {
    return this.#session?.ended.aborted === false;
  }

  accept(stream: Duplex): void {
    this.#session?.close();
    this.#session = new NetworkSession(stream, 'peer', this.#handle);
    this.#events.emit('session');
  }

  async call(call: NetworkCall): Promise<CallOutcome> {
    if (!this.isOpen)
      await once(this.#events, 'session', { signal: AbortSignal.timeout(SESSION_WAIT_MS) }).catch(() => undefined);
    if (!this.#session || !this.isOpen) throw new Error('the node has no connection to this pod');
    return this.#session.call(call);
  }

  close(): void {
    this.#session?.close();
  }
}
