import { createHash, randomInt } from 'node:crypto';
import { connect, createServer, type ListenOptions, type Server } from 'node:net';

/** Below the ports that the kernel gives to outgoing connections, and below Kubernetes' node ports. */
const PORTS = { from: 15_000, to: 30_000 };
const PORT_TRIES = 200;

/** Gives up a claim. */
export type ClaimRelease = () => void;

function listen(options: ListenOptions): Promise<Server | undefined> {
  return new Promise((resolve, reject) => {
    const server = createServer((socket) => socket.destroy()).unref();
    server.on('error', (error: NodeJS.ErrnoException) =>
      error.code === 'EADDRINUSE' ? resolve(undefined) : reject(error),
    );
    server.listen(options, () => resolve(server));
  });
}

/**
 * Claims a name for this process, or gives undefined if it is taken. The kernel frees it when the process dies, so none
 * goes stale.
 */
export async function claim(name: string): Promise<ClaimRelease | undefined> {
  const server = await listen({ path: `\0podferry-${createHash('sha256').update(name).digest('hex')}` });
  return server && (() => void server.close());
}

/** A free port on loopback that no other test cluster will take, even while its server is down. */
export async function claimPort(): Promise<{ port: number; release: ClaimRelease }> {
  for (let tries = 0; tries < PORT_TRIES; tries += 1) {
    const port = randomInt(PORTS.from, PORTS.to);
    const release = await claim(`port ${port}`);
    const server = release && (await listen({ host: '127.0.0.1', port }));
    if (server) {
      await new Promise((closed) => server.close(closed));
      return { port, release };
    }
    release?.();
  }
  throw new Error(`found no free port between ${PORTS.from} and ${PORTS.to}`);
}

export function isListening(port: number, host = '127.0.0.1'): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(port, host, () => {
      socket.destroy();
      resolve(true);
    }).on('error', () => resolve(false));
  });
}
