import { BlockList, isIP } from 'node:net';

/** Whether a host name or address reaches only this machine. */
export function isLoopback(host: string): boolean {
  const loopback = new BlockList();
  loopback.addSubnet('127.0.0.0', 8);
  loopback.addAddress('::1', 'ipv6');
  const address = host.replace(/^\[(.*)\]$/, '$1');
  return isIP(address) === 0 ? host === 'localhost' : loopback.check(address, isIP(address) === 6 ? 'ipv6' : 'ipv4');
}
