import type { Http2Session, Http2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import { MISSED_HEARTBEATS } from './protocol.js';

/**
 * Over standard input and output, the executor prints this line and then speaks HTTP/2. Each HTTP/2 stream stands for one
 * TCP connection, and carries the link's ordinary HTTP/1.1. Whatever comes before the line is a login's noise.
 */
export const GREETING = '\npodferry-stdio/1\n';

const WINDOW_BYTES = 2 * 1024 * 1024;

export const SESSION_OPTIONS = { settings: { initialWindowSize: WINDOW_BYTES }, maxSessionMemory: 256 };

/** Gives a stream the few socket methods that HTTP and WebSocket code calls. */
export function asSocket(stream: Http2Stream): Socket {
  const same = (): Http2Stream => stream;
  return Object.assign(stream, { setKeepAlive: same, setNoDelay: same, ref: same, unref: same }) as unknown as Socket;
}

/** Widens the session's window, and destroys the session when its peer stops answering. */
export function tend(session: Http2Session, heartbeatSeconds: number): void {
  let missed = 0;
  const timer = setInterval(() => {
    missed += 1;
    if (missed > MISSED_HEARTBEATS) session.destroy(new Error(`the link has been silent for ${heartbeatSeconds * MISSED_HEARTBEATS} s`));
    else if (!session.destroyed) session.ping(() => (missed = 0));
  }, heartbeatSeconds * 1000);
  session.once('remoteSettings', () => session.destroyed || session.setLocalWindowSize(4 * WINDOW_BYTES));
  session.once('close', () => clearInterval(timer));
}
