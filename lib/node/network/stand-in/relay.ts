import { once } from 'node:events';
import { type Server, type Socket, createServer } from 'node:net';
import type { Duplex } from 'node:stream';
import { messageOf } from '../../../common/logger.js';
import { askServers } from '../../../common/network/dns.js';
import type { NetworkCall } from '../../../common/network/protocol.js';
import { NetworkSession, type CallOutcome, connectionOf, unknownCall } from '../../../common/network/session.js';
import { connectTcp, reset, splice } from '../../../common/network/streams.js';

const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true, pauseOnConnect: true };

/** A stand-in for the length of one session: it listens where its pod does, and dials for it. */
export class StandInRelay {
  readonly #session: NetworkSession;
  readonly #nameservers: string[];
  readonly #listeners = new Map<number, Server>();

  constructor(toNode: Duplex, nameservers: string[]) {
    this.#nameservers = nameservers;
    this.#session = new NetworkSession(toNode, 'peer', (call) => this.#answer(call));
    this.ended.addEventListener('abort', () => void this.#listenOn([]));
  }

  get ended(): AbortSignal {
    return this.#session.ended;
  }

  close(): void {
    this.#session.close();
  }

  async #answer(call: NetworkCall): Promise<CallOutcome> {
    switch (call.do) {
      case 'dial':
        return { connection: await connectTcp({ host: call.address, port: call.port }) };
      case 'resolve': {
        const servers = call.server === undefined ? this.#nameservers : [call.server];
        const answer = await askServers(servers, Buffer.from(call.query, 'base64'));
        return { answer: answer.toString('base64') };
      }
      case 'listen':
        await this.#listenOn(this.ended.aborted ? [] : call.ports);
        return {};
      default:
        throw unknownCall(call);
    }
  }

  async #listenOn(ports: number[]): Promise<void> {
    const wanted = new Set(ports);
    for (const [port, server] of this.#listeners) {
      if (wanted.has(port)) continue;
      server.close();
      this.#listeners.delete(port);
    }
    await Promise.all(ports.filter((port) => !this.#listeners.has(port)).map((port) => this.#listen(port)));
  }

  async #listen(port: number): Promise<void> {
    const server = createServer(SOCKET_OPTIONS, (caller) => void this.#passIn(caller, port));
    this.#listeners.set(
      port,
      server.on('error', () => undefined),
    );
    try {
      await once(server.listen({ host: '0.0.0.0', port, backlog: 4096 }), 'listening');
    } catch (error) {
      this.#listeners.delete(port);
      console.error(`cannot listen on port ${port}: ${messageOf(error)}`);
      throw error;
    }
  }

  async #passIn(caller: Socket, port: number): Promise<void> {
    caller.on('error', () => undefined);
    try {
      splice(caller, connectionOf(await this.#session.call({ do: 'accept', port, from: caller.remoteAddress ?? '' })));
    } catch {
      reset(caller);
    }
  }
}
