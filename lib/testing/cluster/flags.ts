import { generateKeyPairSync } from 'node:crypto';
import type { Workspace } from '../host/workspace.js';
import { ADDRESSES } from '../network/addresses.js';
import type { Authority } from './authority.js';

export const ADMIN_GROUPS = ['system:masters'];

/**
 * Sockets in the cluster's private folder, so that etcd needs no port and lets no other user in. It wants their names
 * to look like addresses.
 */
const ETCD_URL = 'unix://etcd:0';
const ETCD_PEER_URL = 'unix://etcd-peer:0';

const asFlags = (settings: Record<string, string | number | boolean>): string[] =>
  Object.entries(settings).map(([name, value]) => `--${name}=${value}`);

/** For an API server in a namespace of its own, where real pods reach it. They follow the others, and so win. */
export const POD_NETWORK_FLAGS = asFlags({
  'bind-address': '0.0.0.0',
  'advertise-address': ADDRESSES.host,
  'endpoint-reconciler-type': 'lease',
  'service-cluster-ip-range': ADDRESSES.services,
});

async function writeKeys(workspace: Workspace, authority: Authority): Promise<void> {
  const hosts = [
    '127.0.0.1',
    '127.96.0.1',
    ADDRESSES.host,
    ADDRESSES.apiService,
    'localhost',
    'kubernetes',
    'kubernetes.default',
    'kubernetes.default.svc',
  ];
  const pairs = {
    ca: authority,
    serving: await authority.issue({ user: 'kube-apiserver', hosts }),
    'kubelet-client': await authority.issue({ user: 'kube-apiserver-kubelet-client', groups: ADMIN_GROUPS }),
  };
  for (const [name, { cert, key }] of Object.entries(pairs)) {
    await workspace.write(`${name}.crt`, cert);
    await workspace.write(`${name}.key`, key);
  }
  await workspace.write(
    'tokens.key',
    generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ type: 'pkcs1', format: 'pem' }),
  );
}

/** Writes the keys into the workspace, and gives the flags of each program, which runs in that folder. */
export async function prepareFlags(
  workspace: Workspace,
  authority: Authority,
  port: number,
  kubeconfig: string,
): Promise<Record<'etcd' | 'kube-apiserver' | 'kube-controller-manager' | 'kube-scheduler', string[]>> {
  await writeKeys(workspace, authority);
  // Their default of some tens of requests a second would be what a test with thousands of pods measures.
  const controller = {
    kubeconfig,
    'secure-port': 0,
    'leader-elect': false,
    'kube-api-qps': 2000,
    'kube-api-burst': 4000,
  };
  return {
    etcd: asFlags({
      'data-dir': 'etcd',
      'listen-client-urls': ETCD_URL,
      'advertise-client-urls': ETCD_URL,
      'listen-peer-urls': ETCD_PEER_URL,
      'unsafe-no-fsync': true,
      'heartbeat-interval': 20,
      'election-timeout': 100,
      'quota-backend-bytes': 8 * 1024 ** 3,
    }),
    'kube-apiserver': asFlags({
      'etcd-servers': ETCD_URL,
      'bind-address': '127.0.0.1',
      'advertise-address': '127.0.0.1',
      'secure-port': port,
      'endpoint-reconciler-type': 'none',
      'service-cluster-ip-range': '127.96.0.0/16',
      'authorization-mode': 'Node,RBAC',
      'enable-admission-plugins': 'NodeRestriction',
      'allow-privileged': true,
      'client-ca-file': 'ca.crt',
      'tls-cert-file': 'serving.crt',
      'tls-private-key-file': 'serving.key',
      'kubelet-preferred-address-types': 'InternalIP',
      'kubelet-client-certificate': 'kubelet-client.crt',
      'kubelet-client-key': 'kubelet-client.key',
      'service-account-issuer': 'https://kubernetes.default.svc',
      'service-account-key-file': 'tokens.key',
      'service-account-signing-key-file': 'tokens.key',
    }),
    'kube-controller-manager': asFlags({
      ...controller,
      'root-ca-file': 'ca.crt',
      'service-account-private-key-file': 'tokens.key',
      'cluster-signing-cert-file': 'ca.crt',
      'cluster-signing-key-file': 'ca.key',
      // It would otherwise create a folder under /usr.
      'flex-volume-plugin-dir': 'flex-volumes',
    }),
    'kube-scheduler': asFlags(controller),
  };
}
