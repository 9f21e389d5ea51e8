import { existsSync } from 'node:fs';
import { mkdir, readdir, symlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { V1Node } from '@kubernetes/client-node';
import { quote } from 'shlex';
import type { ControlPlane } from '../cluster/control-plane.js';
import { packageFolders } from '../host/package.js';
import { run } from '../host/run.js';
import { Workspace } from '../host/workspace.js';
import { fromConda } from '../tools/conda.js';
import { fromDebian } from '../tools/debian.js';
import { install, KUBERNETES } from '../tools/index.js';
import { ADDRESSES } from './addresses.js';
import { makeCgroups, remountSteps } from './cgroups.js';
import type { ClusterNamespace } from './namespace.js';
import * as config from './node-config.js';
import { nodeArchives } from './node-images.js';

export const REAL_NODE_NAME = 'cluster-1';

/** A kubelet with containerd, kube-proxy and CoreDNS. */
export interface RealNode {
  /** Gives it the images of an archive in the format of `docker save`. */
  importImages(archive: string): Promise<void>;
  stop(): Promise<void>;
}

interface NodeTools {
  kubernetes: string;
  runtime: string;
}

/** Only an installation gives iptables its plain names. */
async function nameIptables(root: string): Promise<void> {
  const names = ['iptables', 'ip6tables'].flatMap((name) => [name, `${name}-save`, `${name}-restore`]);
  for (const name of names) await symlink('xtables-nft-multi', join(root, 'usr/sbin', name));
}

/** Never those on PATH: their settings differ from release to release. */
export async function installNodeTools(signal?: AbortSignal): Promise<NodeTools> {
  const runtime = ['containerd', 'runc', 'containernetworking-plugins', 'iptables'];
  return {
    kubernetes: await install(
      fromConda(`kubernetes-node-${KUBERNETES}`, [`kubernetes-node=${KUBERNETES}`, 'coredns']),
      signal,
    ),
    runtime: await install(fromDebian('containerd', runtime, nameIptables), signal),
  };
}

async function writeConfiguration(workspace: Workspace, tools: NodeTools, cluster: ControlPlane): Promise<void> {
  const { dir } = workspace;
  const baseSpec = JSON.parse(await run(join(tools.runtime, 'bin/ctr'), ['oci', 'spec'])) as {
    mounts: object[];
    process: object;
  };
  const mounts = packageFolders().map((path) => ({
    destination: path,
    source: path,
    type: 'bind',
    options: ['rbind', 'ro'],
  }));
  // As in containerd's own default for pods, /run is the image's and the limits are inherited.
  const own = baseSpec.mounts.filter((mount) => !('destination' in mount && mount.destination === '/run'));
  const spec = { ...baseSpec, process: { ...baseSpec.process, rlimits: undefined }, mounts: [...own, ...mounts] };
  await mkdir(join(dir, 'cni'));
  await workspace.write('base-spec.json', JSON.stringify(spec));
  await workspace.write('cni/pods.conflist', JSON.stringify(config.CNI_CONFIG));
  await workspace.write('containerd.toml', config.containerdConfig(dir, join(tools.runtime, 'unpacked/usr/lib/cni')));
  await workspace.write('kubelet.json', JSON.stringify(config.kubeletConfig(dir, cluster.caFile)));
  await workspace.write('Corefile', config.corefile(cluster.kubeconfig));
}

/** Runs as process 1 of its own namespaces, so that every container and mount ends with it. */
function nodeScript({ logDir }: Workspace, { kubeconfig }: ControlPlane): string {
  const covers = Object.entries(config.KERNEL_SETTINGS).flatMap(([name, value]) => [
    `echo ${value} > /run/${basename(name)}`,
    `[ ! -e /proc/sys/${name} ] || mount --bind /run/${basename(name)} /proc/sys/${name}`,
  ]);
  const logged = (program: string, args: string[]): string =>
    `${program} ${args.map(quote).join(' ')} >> ${quote(join(logDir, `${program}.log`))} 2>&1`;
  const identity = [`--kubeconfig=${kubeconfig}`, `--hostname-override=${REAL_NODE_NAME}`];
  return [
    ...['/run', '/var/lib', '/var/log'].map((folder) => `mount -t tmpfs tmpfs ${folder}`),
    ...covers,
    ...remountSteps(),
    'mount --make-rshared /',
    `${logged('containerd', ['--config=containerd.toml'])} &`,
    `${logged('coredns', ['-conf', 'Corefile'])} &`,
    'until [ -S containerd.sock ]; do sleep 0.1; done',
    `${logged('kube-proxy', [...identity, ...config.PROXY_FLAGS])} &`,
    ['kubelet', ...identity.map(quote), '--config=kubelet.json', `--node-ip=${ADDRESSES.host}`].join(' '),
  ].join('\n');
}

async function isReady({ client }: ControlPlane): Promise<boolean> {
  const { spec, status } = await client.get<V1Node>(`/api/v1/nodes/${REAL_NODE_NAME}`);
  return (
    !spec?.taints?.length && (status?.conditions ?? []).some((each) => each.type === 'Ready' && each.status === 'True')
  );
}

async function iptablesExtensions(runtime: string): Promise<string> {
  const files = await readdir(join(runtime, 'unpacked/usr/lib'), { recursive: true });
  return join(runtime, 'unpacked/usr/lib', dirname(files.find((file) => file.endsWith('/libxt_standard.so')) ?? ''));
}

/** Adds a real node to a cluster that runs in `namespace`, and resolves once it is Ready and has the images. */
export async function startRealNode(
  cluster: ControlPlane,
  namespace: ClusterNamespace,
  { logDir, signal }: { logDir?: string; signal?: AbortSignal },
): Promise<RealNode> {
  const tools = await installNodeTools(signal);
  return (await Workspace.open('kubelet', logDir)).orClose(async (workspace) => {
    await writeConfiguration(workspace, tools, cluster);
    await cluster.runKubectl(['create', '--validate=false', '-f', '-'], JSON.stringify(config.dnsService()));
    // The workspace's janitor removes the cgroups that have the name of its folder.
    const joins = makeCgroups(basename(workspace.dir)).map((folder) => `echo $$ > ${quote(folder)}/cgroup.procs`);
    const unshare = 'unshare --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc';
    const script = [...joins, `exec ${unshare} sh -ec "$0"`].join('\n');
    const env = {
      PATH: [join(tools.kubernetes, 'bin'), join(tools.runtime, 'bin'), process.env.PATH, '/usr/sbin', '/sbin'].join(
        ':',
      ),
      XTABLES_LIBDIR: await iptablesExtensions(tools.runtime),
    };
    const kubelet = workspace.start(
      'kubelet',
      ...namespace.command(['sh', '-ec', script, nodeScript(workspace, cluster)]),
      env,
    );
    const socket = config.containerdSocket(workspace.dir);
    const importImages = async (archive: string): Promise<void> => {
      const args = [`--address=${socket}`, '--namespace=k8s.io', 'images', 'import', archive];
      await run(join(tools.runtime, 'bin/ctr'), args, { signal });
    };
    const archives = await nodeArchives(workspace.dir, signal);
    await kubelet.until(() => existsSync(socket), signal);
    for (const archive of archives) await importImages(archive);
    await kubelet.until(() => isReady(cluster), signal);
    return { importImages, stop: () => workspace.close() };
  });
}
