import type { Duplex } from 'node:stream';
import { messageOf } from '../logger.js';
import { Multiplexer } from '../multiplexer.js';
import type { NetworkCall, NetworkReply } from './protocol.js';
import { readLine, reset, splice, writeLine } from './streams.js';

const HEARTBEAT_SECONDS = 15;
/** The node relays for all its pods, and one pod's slow readers must not fill its memory. */
const SHARED_WINDOW_BYTES = 16 * 1024 * 1024;

/** A reply, with the connection that the call opened, if it did. */
export interface CallOutcome extends Pick<NetworkReply, 'direct' | 'answer'> {
  connection?: Duplex;
}

export type CallHandler = (call: NetworkCall) => Promise<CallOutcome>;

/** Calls and connections in both directions over one stream, between the node and a runner or a stand-in. */
export class NetworkSession {
  readonly #multiplexer: Multiplexer;
  /** Aborts when the session has ended, which resets all its connections. */
  readonly ended: AbortSignal;

  constructor(stream: Duplex, end: 'node' | 'peer', handle: CallHandler) {
    this.#multiplexer = new Multiplexer({
      input: stream,
      write: (frame) => stream.write(frame),
      heartbeatSeconds: HEARTBEAT_SECONDS,
      sharedWindowBytes: SHARED_WINDOW_BYTES,
      opensEven: end === 'node',
      accept: (caller) => void answer(caller, handle),
    });
    this.ended = this.#multiplexer.signal;
    this.ended.addEventListener('abort', () => stream.destroy());
    if (stream.destroyed) this.close();
  }

  /** Throws what the other end's handler threw. */
  async call(call: NetworkCall): Promise<CallOutcome> {
    const stream = this.#multiplexer.open();
    writeLine(stream, call);
    const reply = await readLine<NetworkReply>(stream).catch((error: unknown): NetworkReply => ({
      error: messageOf(error),
    }));
    if (reply.isConnected) return { connection: stream };
    stream.destroy();
    if (reply.error !== undefined) throw new Error(reply.error);
    return { direct: reply.direct, answer: reply.answer };
  }

  close(): void {
    this.#multiplexer.destroy(new Error('the session was closed'));
  }
}

async function answer(caller: Duplex, handle: CallHandler): Promise<void> {
  try {
    const { connection, ...reply } = await handle(await readLine<NetworkCall>(caller));
    if (caller.destroyed) return connection && reset(connection);
    writeLine(caller, { ...reply, isConnected: connection !== undefined } satisfies NetworkReply);
    if (connection) return splice(caller, connection);
  } catch (error) {
    writeLine(caller, { error: messageOf(error) } satisfies NetworkReply);
  }
  // The caller closes the connection once it has the reply.
  caller.resume();
}

/** The connection of a call that must have opened one. */
export function connectionOf({ connection }: CallOutcome): Duplex {
  if (!connection) throw new Error('the call opened no connection');
  return connection;
}

export const unknownCall = (call: NetworkCall): Error => new Error(`the call "${call.do}" is not taken here`);
