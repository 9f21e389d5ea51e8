import { chmodSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Container, Pod } from '../../provider/index.js';
import type { ContainerNetwork, HostMount } from '../process/launcher.js';

const textOf = (path: string): string => (existsSync(path) ? readFileSync(path, 'utf8') : '');

/** The pod's name as a host name. */
export const podHostname = ({ spec, metadata }: Pod): string =>
  (spec.hostname ?? metadata.name).slice(0, 63).replace(/[-.]+$/, '');

/** The kubelet's /etc/hosts. The host's own entries follow, because the pod reaches the site's network. */
function hostsFile(pod: Pod, { podIP, fqdn, hosts = [] }: ContainerNetwork): string {
  const own = pod.spec.hostNetwork
    ? ['# Kubernetes-managed hosts file (host network).']
    : [
        '# Kubernetes-managed hosts file.',
        '127.0.0.1\tlocalhost',
        '::1\tlocalhost ip6-localhost ip6-loopback',
        [podIP, ...(fqdn ? [fqdn] : []), podHostname(pod)].join('\t'),
      ];
  const aliases = (pod.spec.hostAliases ?? []).map(({ ip, hostnames = [] }) => [ip, ...hostnames].join('\t'));
  return [
    ...own,
    ...hosts,
    textOf('/etc/hosts').trimEnd(),
    ...(aliases.length > 0 ? ['', '# Entries added by HostAliases.', ...aliases] : []),
    '',
  ].join('\n');
}

function create(path: string, text: string): void {
  writeFileSync(path, text);
  chmodSync(path, 0o644);
}

/** In place, since running containers have this very file. */
function restore(path: string, text: string): void {
  try {
    if (textOf(path) !== text) writeFileSync(path, text);
  } catch {
    // A container has closed the file to the account, and so keeps its own version.
  }
}

/**
 * The pod's one /etc/hosts and one /etc/resolv.conf, kept in `folder`, for a container that is about to start.
 * As on a kubelet, each start writes the first anew and leaves the second alone.
 */
export function podFileMounts(folder: string, pod: Pod, network: ContainerNetwork, spec: Container): HostMount[] {
  const [hosts, resolver] = [join(folder, 'hosts'), join(folder, 'resolv.conf')];
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  if (existsSync(hosts)) restore(hosts, hostsFile(pod, network));
  else create(hosts, hostsFile(pod, network));
  if (!existsSync(resolver)) create(resolver, network.resolvConf ?? textOf('/etc/resolv.conf'));
  const readOnly = spec.securityContext?.readOnlyRootFilesystem;
  return [
    { source: hosts, destination: '/etc/hosts', isOwn: true },
    { source: resolver, destination: '/etc/resolv.conf', readOnly, isOwn: true },
  ];
}
