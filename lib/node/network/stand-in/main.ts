import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { messageOf } from '../../../common/logger.js';
import { parseResolvConf } from '../../../common/network/dns.js';
import {
  type Introduction,
  NETWORK_VERSION,
  type NetworkReply,
  type NodeEndpoint,
} from '../../../common/network/protocol.js';
import { readLine, writeLine } from '../../../common/network/streams.js';
import { retry } from '../../../common/retry.js';
import { untilAborted, whenAborted } from '../../../common/time.js';
import { ENDPOINT_FILE, STAND_IN_FOLDER, TOKEN_FILE } from './files.js';
import { StandInRelay } from './relay.js';

const INTRODUCTION_MS = 15_000;

/** The files are read each time: the kubelet renews the token, and a restarted node has a new certificate. */
async function joinNode(): Promise<StandInRelay> {
  const read = (name: string): Promise<string> => readFile(join(STAND_IN_FOLDER, name), 'utf8');
  const { host, port, cert } = JSON.parse(await read(ENDPOINT_FILE)) as NodeEndpoint;
  const resolvConf = await readFile('/etc/resolv.conf', 'utf8');
  const token = await read(TOKEN_FILE);
  // That one certificate is all that is trusted, so its names do not matter.
  const socket = connect({ host, port, ca: cert, checkServerIdentity: () => undefined });
  const timer = setTimeout(() => socket.destroy(new Error(`${host}:${port} does not answer`)), INTRODUCTION_MS);
  try {
    await once(
      socket.setNoDelay().on('error', () => undefined),
      'secureConnect',
    );
    writeLine(socket, { version: NETWORK_VERSION, token, resolvConf } satisfies Introduction);
    const { error } = await readLine<NetworkReply>(socket);
    if (error !== undefined) throw new Error(error);
    return new StandInRelay(socket, parseResolvConf(resolvConf).nameservers);
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** The `stand-in` command: holds a remote pod's address on a real node, and relays its connections, until SIGTERM. */
export async function runStandIn(): Promise<void> {
  const stopping = new AbortController();
  const { signal } = stopping;
  for (const name of ['SIGTERM', 'SIGINT']) process.once(name, () => stopping.abort());
  while (!signal.aborted) {
    let lastFailure = '';
    const onFailure = (error: unknown): void => {
      if (messageOf(error) !== lastFailure) console.error(`cannot reach the node: ${messageOf(error)}`);
      lastFailure = messageOf(error);
    };
    const relay = await retry(joinNode, { firstMs: 100, maxMs: 1000, signal, onFailure }).catch(() => undefined);
    if (!relay) return;
    console.log('connected to the node');
    await untilAborted(signal, whenAborted(relay.ended)).catch(() => relay.close());
  }
}
