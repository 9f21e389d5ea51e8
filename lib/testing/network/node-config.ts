import { join } from 'node:path';
import { ADDRESSES, CLUSTER_DOMAIN } from './addresses.js';

export const PAUSE_IMAGE = 'localhost/pause:1';
export const DNS_PORT = 1053;

/** The kubelet would set these for the whole machine. It sees files that already hold what it wants. */
export const KERNEL_SETTINGS = {
  'vm/overcommit_memory': 1,
  'vm/panic_on_oom': 0,
  'kernel/panic': 10,
  'kernel/panic_on_oops': 1,
  'kernel/keys/root_maxkeys': 1_000_000,
  'kernel/keys/root_maxbytes': 25_000_000,
};

export const containerdSocket = (dir: string): string => join(dir, 'containerd.sock');

export function containerdConfig(dir: string, cniFolder: string): string {
  return `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "${containerdSocket(dir)}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = ${JSON.stringify(cniFolder)}
conf_dir = "${dir}/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "${dir}/base-spec.json"
`;
}

export const CNI_CONFIG = {
  cniVersion: '1.0.0',
  name: 'pods',
  plugins: [{ type: 'ptp', ipam: { type: 'host-local', subnet: ADDRESSES.pods, routes: [{ dst: '0.0.0.0/0' }] } }],
};

export function kubeletConfig(dir: string, caFile: string): object {
  return {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    containerRuntimeEndpoint: `unix://${containerdSocket(dir)}`,
    authentication: { anonymous: { enabled: false }, x509: { clientCAFile: caFile } },
    cgroupDriver: 'cgroupfs',
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    oomScoreAdj: 0,
    failSwapOn: false,
    resolvConf: '',
    clusterDNS: [ADDRESSES.dnsService],
    clusterDomain: CLUSTER_DOMAIN,
    volumePluginDir: join(dir, 'volume-plugins'),
    // The images cannot be pulled again, and a busy machine is no reason to evict.
    imageGCHighThresholdPercent: 100,
    evictionHard: { 'memory.available': '1Mi' },
  };
}

export const PROXY_FLAGS = [
  '--proxy-mode=iptables',
  `--cluster-cidr=${ADDRESSES.pods}`,
  '--iptables-min-sync-period=0s',
  '--iptables-localhost-nodeports=false',
  // Any other values would change the whole machine.
  '--conntrack-max-per-core=0',
  '--conntrack-tcp-timeout-established=0',
  '--conntrack-tcp-timeout-close-wait=0',
  '--oom-score-adj=0',
];

export function corefile(kubeconfig: string): string {
  return `.:${DNS_PORT} {
  bind ${ADDRESSES.host}
  kubernetes ${CLUSTER_DOMAIN} in-addr.arpa {
    kubeconfig ${kubeconfig} podferry-test
    pods insecure
  }
}
`;
}

/** CoreDNS is a plain process, so its Service needs an EndpointSlice made by hand. */
export function dnsService(): object {
  const ports = (port: number): object[] =>
    ['UDP', 'TCP'].map((protocol) => ({ name: protocol.toLowerCase(), protocol, port }));
  const metadata = { name: 'kube-dns', namespace: 'kube-system', labels: { 'kubernetes.io/service-name': 'kube-dns' } };
  const service = {
    apiVersion: 'v1',
    kind: 'Service',
    metadata,
    spec: { clusterIP: ADDRESSES.dnsService, ports: ports(53) },
  };
  const slice = {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata,
    addressType: 'IPv4',
    endpoints: [{ addresses: [ADDRESSES.host] }],
    ports: ports(DNS_PORT),
  };
  return { apiVersion: 'v1', kind: 'List', items: [service, slice] };
}
