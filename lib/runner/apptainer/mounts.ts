import { type BigIntStats, existsSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';
import type { Pod } from '../../provider/index.js';
import type { HostMount } from '../process/launcher.js';
import { makeInside, statRealPath } from '../volumes/inside.js';

/** A mount whose source has been found. */
export interface CheckedMount extends HostMount {
  stats: BigIntStats;
}

/** The pod's name as a host name. */
export const podHostname = ({ spec, metadata }: Pod): string =>
  (spec.hostname ?? metadata.name).slice(0, 63).replace(/[-.]+$/, '');

/** The kubelet's /etc/hosts. The host's own entries follow, because the pod shares its network. */
export function hostsFile(pod: Pod, podIP: string): string {
  const ofHost = existsSync('/etc/hosts') ? readFileSync('/etc/hosts', 'utf8') : '';
  const own = pod.spec.hostNetwork
    ? ['# Kubernetes-managed hosts file (host network).']
    : [
        '# Kubernetes-managed hosts file.',
        '127.0.0.1\tlocalhost',
        '::1\tlocalhost ip6-localhost ip6-loopback',
        `${podIP}\t${podHostname(pod)}`,
      ];
  const aliases = (pod.spec.hostAliases ?? []).map(({ ip, hostnames = [] }) => [ip, ...hostnames].join('\t'));
  return [
    ...own,
    ofHost.trimEnd(),
    ...(aliases.length > 0 ? ['', '# Entries added by HostAliases.', ...aliases] : []),
    '',
  ].join('\n');
}

/** Puts outer mounts before inner ones and makes the inner ones' mount points. Of two at one place the later wins. */
export function prepareMounts(wanted: HostMount[]): CheckedMount[] {
  const byPlace = new Map(wanted.map((mount) => [posix.resolve('/', mount.destination), mount]));
  const mounts = [...byPlace]
    .map(([destination, mount]) => ({ ...mount, destination, stats: statRealPath(mount.source) }))
    .sort((a, b) => a.destination.length - b.destination.length);
  for (const { destination, stats } of mounts) {
    const outer = mounts.findLast((other) => destination.startsWith(`${other.destination}/`));
    if (!outer || (outer.readOnly && !outer.isOwn)) continue;
    makeInside(outer.source, destination.slice(outer.destination.length), {
      create: stats.isDirectory() ? 'folder' : 'file',
    });
  }
  return mounts;
}

/** The value is one line of CSV, which is the only form that takes commas and colons. */
export function mountArguments({ source, destination, readOnly }: HostMount): string[] {
  // Apptainer takes any source under /dev for a device, which it would mount at its own path.
  const disguise = source.startsWith('/dev/shm') ? '/proc/self/root' : '';
  const fields = [
    'type=bind',
    `source=${disguise}${source}`,
    `destination=${destination}`,
    ...(readOnly ? ['ro'] : []),
  ];
  return ['--mount', fields.map((field) => `"${field.replaceAll('"', '""')}"`).join(',')];
}
