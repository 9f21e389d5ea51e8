import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { type Server, type Socket, createServer } from 'node:net';
import type { AgentNews } from './agent-messages.js';
import { SYN_BACK, SYN_OUT } from './devices.js';

/** The IP header follows 8 bytes of VXLAN and 14 of Ethernet. */
const IP_START = 22;
const IP_MIN_BYTES = 20;
const ACCEPT_MS = 10_000;
/** Past this many unanswered SYNs more are dropped, and the pod's kernel sends them again. */
const MAX_HELD = 4096;

interface Syn {
  sourcePort: number;
  address: string;
  port: number;
}

interface Held extends Syn {
  datagram: Buffer;
  onAccepted?: (socket: Socket) => void;
}

interface SharedListener {
  server: Server;
  listening: Promise<unknown>;
  users: number;
}

const nameOf = ({ sourcePort, address, port }: Partial<Syn>): string => `${sourcePort}>${address}:${port}`;

export function parseSyn(datagram: Buffer): Syn | undefined {
  const packet = datagram.subarray(IP_START);
  if (packet.length < IP_MIN_BYTES) return undefined;
  const segment = packet.subarray((packet.readUInt8(0) & 0x0f) * 4);
  if (segment.length < 4) return undefined;
  const address = packet.subarray(16, 20).join('.');
  return { sourcePort: segment.readUInt16BE(0), address, port: segment.readUInt16BE(2) };
}

/** Holds each connection that the pod opens until the runner knows whether its destination accepts it. */
export class HeldSyns {
  readonly #socket = createSocket({ type: 'udp4', recvBufferSize: 4 * 1024 * 1024 });
  readonly #held = new Map<string, Held>();
  /** By address and port. */
  readonly #listeners = new Map<string, SharedListener>();

  async start(tell: (news: AgentNews) => void): Promise<void> {
    this.#socket.on('message', (datagram) => {
      const syn = parseSyn(datagram);
      if (!syn || this.#held.has(nameOf(syn)) || this.#held.size >= MAX_HELD) return;
      this.#held.set(nameOf(syn), { ...syn, datagram });
      tell({ is: 'syn', syn: nameOf(syn), address: syn.address, port: syn.port });
    });
    await once(this.#socket.bind(SYN_OUT), 'listening');
  }

  /** With nothing listening there, the kernel answers with a reset. */
  refuse(name: string): void {
    const held = this.#held.get(name);
    this.#held.delete(name);
    if (held) this.#sendBack(held);
  }

  async admit(name: string): Promise<Socket> {
    const held = this.#held.get(name);
    if (!held) throw new Error('no such connection is being opened');
    const listener = this.#listenerFor(held);
    let timer: NodeJS.Timeout | undefined;
    listener.users += 1;
    try {
      await listener.listening;
      return await new Promise<Socket>((resolve, reject) => {
        held.onAccepted = resolve;
        timer = setTimeout(() => reject(new Error('the pod has given up')), ACCEPT_MS);
        this.#sendBack(held);
      });
    } finally {
      clearTimeout(timer);
      this.#held.delete(name);
      listener.users -= 1;
      if (listener.users === 0) {
        listener.server.close();
        this.#listeners.delete(`${held.address}:${held.port}`);
      }
    }
  }

  #sendBack({ datagram }: Held): void {
    this.#socket.send(datagram, SYN_BACK.port, SYN_BACK.address, () => undefined);
  }

  #listenerFor({ address, port }: Syn): SharedListener {
    const known = this.#listeners.get(`${address}:${port}`);
    if (known) return known;
    const server = createServer({ pauseOnConnect: true, noDelay: true }, (socket) => {
      const held = this.#held.get(nameOf({ sourcePort: socket.remotePort, address, port }));
      socket.on('error', () => undefined);
      // A refused SYN gets this far while another to the same port is being admitted.
      if (held?.onAccepted) held.onAccepted(socket);
      else socket.resetAndDestroy();
    });
    server.on('error', () => undefined).listen({ host: address, port, backlog: MAX_HELD });
    const listener = { server, listening: once(server, 'listening'), users: 0 };
    this.#listeners.set(`${address}:${port}`, listener);
    return listener;
  }
}
