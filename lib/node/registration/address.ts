import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { messageOf } from '../../common/logger.js';
import { OptionsError } from '../../common/options.js';
import type { KubeClient } from '../kube/client.js';

/** Where the API server reaches the node. `address` is an IP or a DNS name, and `ip` is what it resolves to. */
export interface NodeAddress {
  address: string;
  ip: string;
}

/** Connecting a UDP socket picks a route and sends nothing. */
async function addressTowards(host: string): Promise<string> {
  const { address, family } = await lookup(host.replace(/^\[|\]$/g, ''));
  const socket = createSocket(family === 6 ? 'udp6' : 'udp4');
  try {
    socket.connect(443, address);
    await once(socket, 'connect');
    return socket.address().address;
  } finally {
    socket.close();
  }
}

export async function findAddress(configured: string | undefined, client: KubeClient): Promise<NodeAddress> {
  const { server } = await client.cluster();
  try {
    const address = configured ?? (process.env.POD_IP || (await addressTowards(server.hostname)));
    return { address, ip: (await lookup(address)).address };
  } catch (error) {
    throw new OptionsError(
      `cannot find the node's own address (${messageOf(error)}): ` +
        `set "address" to an IP at which ${server.origin} reaches it`,
    );
  }
}
