// Connections between two runners. Each end proves that it has the key for the caller's address, over both ends' random
// numbers and the call. Then plain bytes follow, unencrypted like those of pods on the host's network.
import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, type Socket, createServer } from 'node:net';
import type { Duplex } from 'node:stream';
import { callerKey } from '../../common/network/caller-key.js';
import type { DirectRoute } from '../../common/network/protocol.js';
import { connectTcp, readLine, splice, writeLine } from '../../common/network/streams.js';
import { RelaySocket } from './relay-socket.js';

const CONNECT_MS = 3000;
const GREETING_MS = 10_000;
/** So that a connection to a compute node that has died does not stay for ever. */
const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 30_000 };

export interface DirectCall {
  from: string;
  to: string;
  port: number;
}

/** `moved`: the address is no longer that pod's. */
export type DirectVerdict = Duplex | 'refused' | 'moved';

interface Greeting {
  nonce: string;
  call?: DirectCall;
  verdict?: 'connected' | 'refused' | 'moved';
  proof?: string;
}

const newNonce = (): string => randomBytes(16).toString('hex');

const proofOf = (key: string, ...parts: unknown[]): string =>
  createHmac('sha256', key).update(JSON.stringify(parts)).digest('hex');

function checkProof(given: unknown, expected: string): void {
  const bytes = Buffer.from(String(given));
  const isRight = bytes.length === expected.length && timingSafeEqual(bytes, Buffer.from(expected));
  if (!isRight) throw new Error('the other runner does not have the key');
}

/** Runs the exchange before a connection's own bytes, and ends a connection on which it fails or stalls. */
async function greet<T>(socket: Socket, exchange: () => Promise<T>): Promise<T> {
  const timer = setTimeout(() => socket.destroy(), GREETING_MS);
  try {
    return await exchange();
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** Calls a port of another pod at the site. Throws if its runner cannot be reached. */
export async function dialDirect({ host, port, key }: DirectRoute, call: DirectCall): Promise<DirectVerdict> {
  const socket = RelaySocket.replace(await connectTcp({ host, port, ...KEEP_ALIVE }, CONNECT_MS));
  return greet(socket, async () => {
    const theirs = (await readLine<Greeting>(socket)).nonce;
    const nonce = newNonce();
    writeLine(socket, { nonce, call, proof: proofOf(key, 'call', theirs, nonce, call) } satisfies Greeting);
    const { verdict = 'moved', proof } = await readLine<Greeting>(socket);
    checkProof(proof, proofOf(key, 'verdict', theirs, nonce, verdict));
    if (verdict === 'connected') return socket;
    socket.destroy();
    return verdict;
  });
}

export interface DirectServer {
  route: DirectRoute;
  close(): void;
}

/** Takes the calls of runners that have their `callerKey` of the route's key, on a free port of `host`. */
export async function serveDirect(
  host: string,
  take: (call: DirectCall) => Promise<DirectVerdict>,
): Promise<DirectServer> {
  const ownKey = randomBytes(32).toString('hex');
  const answer = async (socket: Socket): Promise<void> => {
    const nonce = newNonce();
    writeLine(socket, { nonce } satisfies Greeting);
    const { nonce: theirs, call, proof } = await readLine<Required<Greeting>>(socket);
    const key = callerKey(ownKey, call.from);
    checkProof(proof, proofOf(key, 'call', nonce, theirs, call));
    const taken = await take(call);
    const verdict = typeof taken === 'string' ? taken : 'connected';
    writeLine(socket, { nonce, verdict, proof: proofOf(key, 'verdict', nonce, theirs, verdict) } satisfies Greeting);
    if (typeof taken === 'string') socket.destroySoon();
    else splice(socket, taken);
  };
  const server = createServer({ allowHalfOpen: true, noDelay: true, ...KEEP_ALIVE }, (accepted) => {
    const socket = RelaySocket.replace(accepted.on('error', () => undefined));
    greet(socket, () => answer(socket)).catch(() => undefined);
  });
  await once(server.listen({ host, port: 0, backlog: 4096 }), 'listening');
  server.on('error', () => undefined);
  const { port } = server.address() as AddressInfo;
  return { route: { host, port, key: ownKey }, close: () => server.close() };
}
