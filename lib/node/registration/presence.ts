import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFile, readlink } from 'node:fs/promises';
import { createServer, type Server } from 'node:net';
import { hostname } from 'node:os';

const ELSEWHERE = 'unknown';

/** The same for all processes that see one another's abstract sockets, and undefined where that cannot be told. */
async function readHostKey(): Promise<string | undefined> {
  try {
    const boot = await readFile('/proc/sys/kernel/random/boot_id', 'utf8');
    const network = await readlink('/proc/self/ns/net');
    // Releases of libuv differ in how they pad the name of such a socket.
    const parts = [hostname(), boot, network, process.versions.uv];
    return createHash('sha256').update(parts.join('\n')).digest('hex').slice(0, 12);
  } catch {
    return undefined;
  }
}

/** Binds a name that the kernel frees when this process ends. Undefined if it cannot be had. */
async function bind(token: string): Promise<Server | undefined> {
  const server = createServer((socket) => socket.destroy()).unref();
  try {
    await once(server.listen({ path: `\0podferry-${token}`, exclusive: true }), 'listening');
    return server;
  } catch {
    return undefined;
  }
}

/**
 * Names this process as a Lease's holder, in a way that lets a later one on the same host prove that it has ended.
 * A process id could not: a restarted container gets the same one.
 */
export class Presence {
  readonly identity: string;
  readonly #hostKey: string | undefined;
  readonly #socket: Server | undefined;

  private constructor(token: string, hostKey: string | undefined, socket: Server | undefined) {
    this.#hostKey = hostKey;
    this.#socket = socket;
    this.identity = [hostname(), hostKey ?? ELSEWHERE, token].join('_');
  }

  static async open(): Promise<Presence> {
    const token = randomBytes(6).toString('hex');
    const hostKey = await readHostKey();
    const socket = hostKey === undefined ? undefined : await bind(token);
    return new Presence(token, socket && hostKey, socket);
  }

  /** True only if the process of that identity ran on this host and has ended. */
  async hasEnded(identity: string): Promise<boolean> {
    const [hostKey, token] = identity.split('_').slice(-2);
    if (token === undefined || hostKey !== this.#hostKey) return false;
    const socket = await bind(token);
    socket?.close();
    return socket !== undefined;
  }

  close(): void {
    this.#socket?.close();
  }
}
