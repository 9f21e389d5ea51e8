import { BlockList, isIPv4 } from 'node:net';

/** A test of whether an IPv4 address is in one of these CIDRs. */
export function inRanges(ranges: string[]): (address: string) => boolean {
  const list = new BlockList();
  for (const range of ranges) {
    const [network = '', bits] = range.split('/');
    list.addSubnet(network, Number(bits));
  }
  return (address) => isIPv4(address) && list.check(address);
}

/** Addresses that mean the dialling machine itself, or no single machine. Nothing is ever dialled there for a pod. */
export const isUnroutable = inRanges(['0.0.0.0/8', '127.0.0.0/8', '224.0.0.0/3']);
