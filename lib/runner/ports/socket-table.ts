import { isIPv4 } from 'node:net';
import { endianness } from 'node:os';
import { procFile } from '../process/process-tree.js';

export type PortProtocol = 'tcp' | 'udp';

/** The state of a socket that holds its port. */
const BOUND = { tcp: '0A', udp: '07' };

/** One row of the kernel's table of this host's sockets. Addresses are in the form that `canonicalAddress` gives. */
export interface SocketRow {
  address: string;
  remoteAddress: string;
  remotePort: number;
  isBound: boolean;
  inode: string;
}

/** One spelling for each address. An IPv4 address that is mapped into IPv6 is given as IPv4. */
export function canonicalAddress(address: string): string {
  if (isIPv4(address)) return address;
  const short = new URL(`http://[${address.replace(/%.*/, '')}]`).hostname.slice(1, -1);
  const mapped = /^::ffff:(\w+):(\w+)$/.exec(short);
  if (!mapped) return short;
  const groups = mapped.slice(1).map((group) => group.padStart(4, '0'));
  return Buffer.from(groups.join(''), 'hex').join('.');
}

/** The kernel prints an address as 32-bit words in the host's byte order. */
function parseAddress(hex: string): string {
  const bytes = Buffer.from(hex, 'hex');
  if (endianness() === 'LE') bytes.swap32();
  if (bytes.length === 4) return bytes.join('.');
  return canonicalAddress(bytes.toString('hex').replace(/(.{4})(?!$)/g, '$1:'));
}

/** The sockets of this host whose own port is `port`. */
export function socketsOn(port: number, protocol: PortProtocol): SocketRow[] {
  const table = ['', '6'].map((version) => procFile(process.pid, `net/${protocol}${version}`)).join('\n');
  const hexPort = port.toString(16).toUpperCase().padStart(4, '0');
  const row = new RegExp(`^ *\\d+: (\\w+):${hexPort} (\\w+):(\\w+) (\\w+)(?: +\\S+){5} +(\\d+)`, 'gm');
  return [...table.matchAll(row)].map(([, address = '', remoteAddress = '', remotePort = '', state, inode = '']) => ({
    address: parseAddress(address),
    remoteAddress: parseAddress(remoteAddress),
    remotePort: parseInt(remotePort, 16),
    isBound: state === BOUND[protocol],
    inode,
  }));
}
