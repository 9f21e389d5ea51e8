import { hostname, networkInterfaces } from 'node:os';
import { allContainers } from '../../pod-spec/pods.js';
import type { Pod, PodEvent } from '../../provider/index.js';
import { procFile } from '../process/process-tree.js';

/** The state of a socket that holds its port, in /proc/net. */
const BOUND = { tcp: '0A', udp: '07' };

/** The address of this host's name; or of its first network interface, where the name stands for loopback or nothing. */
export async function hostAddress(): Promise<string> {
  const { lookup } = await import('node:dns/promises');
  const named = await lookup(hostname(), { all: true }).catch(() => []);
  const own = Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ internal }) => !internal);
  const usable = [...own.filter(({ address }) => named.some((entry) => entry.address === address)), ...own];
  return (
    (usable.find(({ family }) => family === 'IPv4') ?? usable.find(({ scopeid }) => scopeid === 0))?.address ??
    '127.0.0.1'
  );
}

function isTaken(port: number, protocol: keyof typeof BOUND): boolean {
  const pattern = new RegExp(
    `^ *\\d+: \\w+:${port.toString(16).toUpperCase().padStart(4, '0')} \\S+ ${BOUND[protocol]} `,
    'm',
  );
  return ['', '6'].some((version) => pattern.test(procFile(process.pid, `net/${protocol}${version}`)));
}

/** A warning for each declared port that something on this host already holds. */
export function takenPorts(pod: Pod): PodEvent[] {
  return allContainers(pod).flatMap(({ name, ports = [] }) =>
    ports
      .filter(
        ({ containerPort, protocol }) =>
          protocol !== 'SCTP' && isTaken(containerPort, protocol === 'UDP' ? 'udp' : 'tcp'),
      )
      .map(({ containerPort, protocol = 'TCP' }) => ({
        type: 'Warning',
        reason: 'PortInUse',
        container: name,
        message: `Port ${containerPort}/${protocol} is already in use on ${hostname()}, whose network the pod shares: choose another port`,
      })),
  );
}
