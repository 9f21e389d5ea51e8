import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { KubeClient } from '../../node/kube/client.js';
import type { Daemon } from '../host/daemon.js';
import { run } from '../host/run.js';
import { Workspace } from '../host/workspace.js';
import type { ClusterNamespace } from '../network/namespace.js';
import { findTools } from '../tools/index.js';
import { type Authority, createAuthority } from './authority.js';
import { ADMIN_GROUPS, POD_NETWORK_FLAGS, prepareFlags } from './flags.js';

const TOKEN_SECONDS = 365 * 24 * 3600;

/** A user with a client certificate, or a ServiceAccount that exists. */
export type ClusterUser = { user: string; groups?: string[] } | { serviceAccount: string; namespace: string };

export interface ControlPlaneOptions {
  /** Added to the API server's flags; a repeated flag wins. */
  apiServerArgs?: string[];
  /** Its programs run in there, and the API server's port is forwarded. */
  namespace?: ClusterNamespace;
  /** Where the programs' logs go. By default they go when the cluster does. */
  logDir?: string;
  /** Gives up the start. */
  signal?: AbortSignal;
}

/** A test cluster with the handles that this project's own tests need. */
export interface ControlPlane {
  kubeconfig: string;
  kubectl: string;
  url: string;
  caFile: string;
  authority: Authority;
  /** The administrator's client. */
  client: KubeClient;
  /** Runs kubectl as the administrator and gives its output. */
  runKubectl(args: string[], input?: string): Promise<string>;
  /** Writes a kubeconfig and gives its path. */
  kubeconfigFor(identity: ClusterUser): Promise<string>;
  /** Kills the API server. Its data and its port are kept. */
  stopApiServer(): Promise<void>;
  /** Resolves once it is ready again. */
  startApiServer(): Promise<void>;
  stop(): Promise<void>;
}

const base64 = (text: string): string => Buffer.from(text).toString('base64');

function kubeconfigText(server: string, ca: string, user: object): string {
  const name = 'podferry-test';
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name, cluster: { server, 'certificate-authority-data': base64(ca) } }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name } }],
    'current-context': name,
  });
}

async function certificateUser(authority: Authority, user: string, groups?: string[]): Promise<object> {
  const { cert, key } = await authority.issue({ user, groups });
  return { 'client-certificate-data': base64(cert), 'client-key-data': base64(key) };
}

async function tokenUser(client: KubeClient, namespace: string, account: string): Promise<object> {
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${account}/token`;
  const { status } = await client.create<{ status: { token: string } }>(path, {
    spec: { expirationSeconds: TOKEN_SECONDS },
  });
  return { token: status.token };
}

async function isReady(client: KubeClient): Promise<boolean> {
  (await client.stream('/readyz', AbortSignal.timeout(5000))).resume();
  return true;
}

/**
 * Starts etcd, the API server, the controller manager and the scheduler, and resolves once pods can be created in
 * `default`.
 */
export async function startControlPlane({
  apiServerArgs = [],
  namespace,
  logDir,
  signal,
}: ControlPlaneOptions = {}): Promise<ControlPlane> {
  const tools = await findTools(
    ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kube-scheduler', 'kubectl'],
    signal,
  );
  return (await Workspace.open('cluster', logDir)).orClose(async (workspace) => {
    const [authority, port] = await Promise.all([createAuthority(), workspace.port()]);
    const url = `https://127.0.0.1:${port}`;
    const writeKubeconfig = (name: string, user: object): Promise<string> =>
      workspace.write(name, kubeconfigText(url, authority.cert, user));
    const kubeconfig = await writeKubeconfig('kubeconfig', await certificateUser(authority, 'admin', ADMIN_GROUPS));
    const flags = await prepareFlags(workspace, authority, port, kubeconfig);
    const start = (name: keyof typeof flags, more: string[] = []): Daemon => {
      const args = [...flags[name], ...more];
      return namespace
        ? workspace.start(name, ...namespace.command([tools[name], ...args]))
        : workspace.start(name, tools[name], args);
    };
    await namespace?.exportPort(port);
    const client = new KubeClient({ kubeconfig, maxRequests: 64 });

    await start('etcd').until(() => existsSync(join(workspace.dir, 'etcd:0')), signal);
    let apiServer: Daemon | undefined;
    const startApiServer = async (): Promise<void> => {
      apiServer ??= start('kube-apiserver', [...(namespace ? POD_NETWORK_FLAGS : []), ...apiServerArgs]);
      await apiServer.until(() => isReady(client), signal);
    };
    await startApiServer();
    start('kube-scheduler');
    const defaults = ['serviceaccounts/default', 'configmaps/kube-root-ca.crt', 'services/kubernetes'];
    await start('kube-controller-manager').until(
      () => Promise.all(defaults.map((path) => client.get(`/api/v1/namespaces/default/${path}`))),
      signal,
    );

    return {
      kubeconfig,
      kubectl: tools.kubectl,
      url,
      caFile: join(workspace.dir, 'ca.crt'),
      authority,
      client,
      runKubectl: (args, input) =>
        run(tools.kubectl, ['--kubeconfig', kubeconfig, '--cache-dir', join(workspace.dir, 'kubectl'), ...args], {
          input,
        }),
      kubeconfigFor: async (identity) =>
        writeKubeconfig(
          `kubeconfig-${randomUUID()}`,
          await ('user' in identity
            ? certificateUser(authority, identity.user, identity.groups)
            : tokenUser(client, identity.namespace, identity.serviceAccount)),
        ),
      async stopApiServer() {
        await apiServer?.stop('SIGKILL');
        apiServer = undefined;
      },
      startApiServer,
      async stop() {
        await workspace.close();
        client.close();
      },
    };
  });
}
