import { type NetConnectOpts, Socket, connect } from 'node:net';
import type { Duplex } from 'node:stream';

const MAX_LINE_BYTES = 512 * 1024;
const NEWLINE = 0x0a;
const CONNECT_MS = 30_000;

export function writeLine(stream: Duplex, message: object): void {
  stream.write(`${JSON.stringify(message)}\n`);
}

/** Reads one line of JSON, and leaves the stream paused at the byte after it. */
export async function readLine<T extends object>(stream: Duplex): Promise<T> {
  const line = await new Promise<Buffer>((resolve, reject) => {
    let read: Buffer = Buffer.alloc(0);
    const stop = (): unknown => stream.pause().off('data', onData).off('end', onEnd).off('close', onEnd);
    const onEnd = (): void => {
      stop();
      reject(stream.errored ?? new Error('the connection was closed'));
    };
    const onData = (chunk: Buffer): void => {
      read = Buffer.concat([read, chunk]);
      const end = read.indexOf(NEWLINE);
      if (end === -1 && read.length > MAX_LINE_BYTES) stream.destroy(new Error('a message is too long'));
      if (end === -1) return;
      stop();
      if (end + 1 < read.length) stream.unshift(read.subarray(end + 1));
      resolve(read.subarray(0, end));
    };
    if (stream.destroyed) return onEnd();
    stream.on('data', onData).on('end', onEnd).on('close', onEnd).resume();
  });
  // JSON.parse quotes its input when it fails, and a line can hold a token.
  try {
    const message: unknown = JSON.parse(line.toString());
    if (typeof message === 'object' && message !== null) return message as T;
  } catch {
    // Reported below.
  }
  throw new Error('a message is not a JSON object');
}

const isOpenTcp = (stream: Duplex): stream is Socket =>
  stream instanceof Socket && !stream.destroyed && stream.remotePort !== undefined && !('encrypted' in stream);

/** Ends a connection so that its peer sees a failure, and does not take what it has read for the whole. */
export function reset(stream: Duplex): void {
  // Once the kernel has all its bytes and its end, a socket can no longer be reset, and need not be.
  const isAllSent = stream.writableEnded && stream.writableLength === 0;
  if (isOpenTcp(stream) && !isAllSent) stream.resetAndDestroy();
  else stream.destroy();
}

/** Node takes a reset for the end when it comes together with the last bytes. An empty write tells the two apart. */
function passEnd(from: Duplex, to: Duplex): void {
  const canAsk = from instanceof Socket && from.writable && from.writableLength === 0;
  if (!canAsk) return void to.end();
  from.write(Buffer.alloc(0), (error) => {
    if (!error) to.end();
  });
}

/** Joins two connections. Each direction ends on its own, and a failure of one connection resets the other. */
export function splice(one: Duplex, other: Duplex): void {
  for (const [from, to] of [
    [one, other],
    [other, one],
  ] as const) {
    const onClose = (): void => {
      if (!from.readableEnded || !from.writableFinished) reset(to);
    };
    from.on('error', () => undefined).once('close', onClose);
    if (from.destroyed) onClose();
    from.pipe(to, { end: false });
    if (from.readableEnded) passEnd(from, to);
    else from.once('end', () => passEnd(from, to));
  }
}

/** Opens a TCP connection that has read nothing yet, and whose directions end on their own. */
export function connectTcp(options: NetConnectOpts, limitMs = CONNECT_MS): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const socket = connect({ ...options, allowHalfOpen: true, noDelay: true }).pause();
    const timer = setTimeout(() => socket.destroy(new Error(`no answer within ${limitMs / 1000} s`)), limitMs);
    socket.on('error', (error) => {
      clearTimeout(timer);
      reject(error);
    });
    socket.once('connect', () => {
      clearTimeout(timer);
      resolve(socket);
    });
  });
}
