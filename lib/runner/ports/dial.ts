import { once } from 'node:events';
import { type Socket, connect } from 'node:net';

/** Opens a TCP connection whose directions can end on their own. `signal` ends only the wait for it. */
export async function dialTcp(host: string, port: number, signal: AbortSignal): Promise<Socket> {
  const socket = connect({ host, port, allowHalfOpen: true, noDelay: true }).on('error', () => undefined);
  try {
    await once(socket, 'connect', { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
