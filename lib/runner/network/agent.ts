// Node cannot open a socket in another network namespace. So the runner starts this program there, and it hands
// sockets over. No payload passes through it.
import { type Socket as DnsSocket, createSocket } from 'node:dgram';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { messageOf } from '../../common/logger.js';
import { DNS_PORT } from '../../common/network/dns.js';
import { connectTcp } from '../../common/network/streams.js';
import type { AgentMessage, AgentOrder } from './agent-messages.js';
import { assignAddress, makeDevices } from './devices.js';
import { HeldSyns } from './held-syns.js';

function tell(message: AgentMessage, socket?: Socket): void {
  // Node would keep a record of the socket's server for as long as this process lives.
  if (socket) Object.assign(socket, { server: undefined });
  process.send?.(message, socket, undefined, () => undefined);
}

class Agent {
  readonly #syns = new HeldSyns();
  readonly #nameservers = new Map<string, DnsSocket>();
  #podAddress: string | undefined;

  async obey(order: AgentOrder): Promise<Socket | void> {
    switch (order.do) {
      case 'makeGateway':
        await makeDevices(order.podPid);
        return this.#syns.start(tell);
      case 'assign':
        this.#podAddress = order.address;
        await assignAddress(order.podPid, order.address);
        for (const server of order.nameservers) await this.#serveDns(server);
        return;
      case 'connect':
        return connectTcp({ host: order.host, port: order.port, localAddress: order.localAddress });
      case 'admit':
        return this.#syns.admit(order.syn);
      case 'refuse':
        return this.#syns.refuse(order.syn);
      case 'answer': {
        const answer = Buffer.from(order.message, 'base64');
        return this.#nameservers.get(order.server)?.send(answer, order.clientPort, this.#podAddress, () => undefined);
      }
    }
  }

  async #serveDns(server: string): Promise<void> {
    const socket = createSocket('udp4', (query, { port }) =>
      tell({ is: 'query', server, clientPort: port, message: query.toString('base64') }),
    );
    await once(socket.bind(DNS_PORT, server), 'listening');
    this.#nameservers.set(
      server,
      socket.on('error', () => undefined),
    );
  }
}

/** `runner.cjs --network-agent`: obeys its parent until that has gone. */
export async function runAgent(): Promise<number> {
  // A batch system signals every process of a job, and the pod needs its network while it shuts down.
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(signal, () => undefined);
  const agent = new Agent();
  process.on('message', (message) => {
    const { id, ...order } = message as AgentOrder & { id: number };
    agent.obey(order).then(
      (socket) => tell({ is: 'done', id }, socket ?? undefined),
      (error: unknown) => tell({ is: 'done', id, error: messageOf(error) }),
    );
  });
  if (process.connected) await once(process, 'disconnect');
  return 0;
}
