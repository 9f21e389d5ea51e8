import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Container, Pod } from '../../provider/index.js';
import type { ContainerNetwork, HostMount } from '../process/launcher.js';
import type { ApptainerContext } from './context.js';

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

/** Through a draft, so that a full disk leaves no empty file for the next try to find. */
function create(path: string, text: string): void {
  writeFileSync(`${path}.tmp`, text, { mode: 0o644 });
  renameSync(`${path}.tmp`, path);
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
 * The pod's one /etc/hosts, /etc/resolv.conf and /etc/hostname, for a container that is about to start.
 * As on a kubelet, each start writes the first anew and leaves the others alone.
 */
export function podFileMounts({ helperShell, pod, network, hostname }: ApptainerContext, spec: Container): HostMount[] {
  const folder = join(helperShell.scratch, 'etc');
  const pathOf = (name: string): string => join(folder, name);
  const texts = {
    hosts: hostsFile(pod, network),
    'resolv.conf': network.resolvConf ?? textOf('/etc/resolv.conf'),
    hostname: `${hostname}\n`,
  };
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  for (const [name, text] of Object.entries(texts)) {
    if (!existsSync(pathOf(name))) create(pathOf(name), text);
    else if (name === 'hosts') restore(pathOf(name), text);
  }
  return Object.keys(texts).map((name) => ({
    source: pathOf(name),
    destination: `/etc/${name}`,
    readOnly: name !== 'hosts' && spec.securityContext?.readOnlyRootFilesystem,
    isOwn: true,
  }));
}
