import { hostname, networkInterfaces } from 'node:os';

/** The address of this host's name, or of its first network interface where the name stands for loopback or nothing. */
export async function hostAddress(): Promise<string> {
  const own = Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ internal }) => !internal);
  const version4 = own.filter(({ family }) => family === 'IPv4');
  const usable = version4.length > 0 ? version4 : own.filter(({ scopeid }) => scopeid === 0);
  if (usable.length <= 1) return usable[0]?.address ?? '127.0.0.1';
  const { lookup } = await import('node:dns/promises');
  const named = await lookup(hostname(), { all: true }).catch(() => []);
  const addresses = usable.map(({ address }) => address);
  return addresses.find((address) => named.some((entry) => entry.address === address)) ?? addresses[0] ?? '';
}
