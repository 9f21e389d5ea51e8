import { lookup } from 'node:dns';
import { BlockList, isIP, type LookupFunction } from 'node:net';

/** Where clouds keep the credentials of a machine. */
function linkLocalAddresses(): BlockList {
  const list = new BlockList();
  list.addSubnet('169.254.0.0', 16, 'ipv4');
  list.addSubnet('fe80::', 10, 'ipv6');
  list.addSubnet('fd00:ec2::', 32, 'ipv6');
  return list;
}

/** Keeps whoever names an image, and whatever its registry answers, from making this host dial certain addresses. */
export class AddressGuard {
  readonly #barred: BlockList;
  readonly #resolve: LookupFunction;

  constructor(barred = linkLocalAddresses(), resolve: LookupFunction = lookup) {
    this.#barred = barred;
    this.#resolve = resolve;
  }

  /** For an address that is spelt out, which is never looked up. `URL` has brought it to its usual form. */
  check(url: URL): void {
    const refusal = this.#refusalOf(url.hostname.replace(/^\[|\]$/g, ''));
    if (refusal) throw refusal;
  }

  /** For a connection, so that the address that is checked is the one that is dialled. */
  readonly lookup: LookupFunction = (hostname, options, callback) => {
    this.#resolve(hostname, options, (error, found, family) => {
      if (error) return callback(error, found, family);
      const addresses = typeof found === 'string' ? [found] : found.map(({ address }) => address);
      const refusal = addresses.map((address) => this.#refusalOf(address)).find(Boolean);
      callback(refusal ?? null, found, family);
    });
  };

  #refusalOf(address: string): Error | undefined {
    const [bare = ''] = address.split('%');
    const family = isIP(bare);
    if (family === 0 || !this.#barred.check(bare, family === 6 ? 'ipv6' : 'ipv4')) return undefined;
    return new Error(`${bare} is a link-local or metadata address, which is never contacted for an image`);
  }
}
