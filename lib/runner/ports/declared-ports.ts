import { once } from 'node:events';
import { type Server, createServer } from 'node:net';
import { errnoOf } from '../../pod-dir/files.js';
import { allContainers } from '../../pod-spec/pods.js';
import type { Pod } from '../../provider/index.js';
import { socketsOn } from './socket-table.js';

/** A port that a container lists in its `ports`. */
export interface DeclaredPort {
  container: string;
  port: number;
  protocol: string;
}

export const portName = ({ port, protocol }: DeclaredPort): string => `${port}/${protocol}`;

/** Each port once, and in the same order for every pod, so that of two that race for them one gets all. */
export function declaredPorts(pod: Pod): DeclaredPort[] {
  const all = allContainers(pod).flatMap(({ name, ports = [] }) =>
    ports.map(({ containerPort, protocol = 'TCP' }) => ({ container: name, port: containerPort, protocol })),
  );
  const byName = new Map(all.map((each) => [portName(each), each]));
  return [...byName].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, each]) => each);
}

function isBound({ port, protocol }: DeclaredPort): boolean {
  if (protocol === 'SCTP') return false;
  const sockets = socketsOn(port, protocol === 'UDP' ? 'udp' : 'tcp');
  return sockets.some((row) => row.isBound);
}

/**
 * Keeps other pods on this host from a pod's ports, also before its programs have bound them and while they restart.
 * A reservation is a name in Linux's abstract socket namespace, which only one process can hold and none outlives.
 */
export class PortReservations {
  readonly #held: Server[] = [];

  /** Reserves all the ports, or none and gives one that is taken. */
  async reserve(ports: DeclaredPort[]): Promise<DeclaredPort | undefined> {
    for (const port of ports) {
      if (!isBound(port) && (await this.#reserveOne(port))) continue;
      this.release();
      return port;
    }
    return undefined;
  }

  release(): void {
    for (const server of this.#held.splice(0)) server.close();
  }

  async #reserveOne(port: DeclaredPort): Promise<boolean> {
    if (process.platform !== 'linux') return true;
    const server = createServer((socket) => socket.destroy());
    try {
      // Versions of Node differ in how they pad a name that does not fill the address.
      await once(server.listen(`\0podferry/port/${portName(port)}`.padEnd(107, '.')), 'listening');
    } catch (error) {
      if (errnoOf(error) === 'EADDRINUSE') return false;
      throw error;
    }
    this.#held.push(server.on('error', () => undefined));
    return true;
  }
}
