import { setMaxListeners } from 'node:events';
import { messageOf } from '../common/logger.js';
import { claimPermissions } from '../node/claims/permissions.js';
import { KubeClient } from '../node/kube/client.js';
import {
  describePermission,
  missingPermissions,
  neededPermissions,
  type Permission,
} from '../node/kube/permissions.js';
import { preflight, type NodeFileSettings } from '../node/preflight.js';
import type { Finding } from '../provider/index.js';

const NODE_USER = 'system:node:';
/** The Node authorizer grants these pod by pod, so a question about all of them is always answered no. */
const FOLLOW_THE_PODS = new Set(['pods', 'secrets', 'configmaps', 'serviceaccounts', 'serviceaccounts/token']);

const CONNECTION_FIXES: [RegExp, string][] = [
  [
    /kubeconfig|no Kubernetes credentials/,
    'point node.kubeconfig, and node.context if need be, at a kubeconfig that kubectl can use',
  ],
  [
    /Unauthorized|\b401\b/,
    'the credentials are wrong or have expired: renew the token or certificate in the kubeconfig',
  ],
  [/certificate/i, "give the kubeconfig the cluster's CA, and an address that the API server's certificate names"],
];
const NETWORK_FIX = 'check the server address in the kubeconfig, and that no firewall or proxy is in the way';

async function checkPermission(client: KubeClient, permission: Permission, user: string): Promise<Finding> {
  const { verbs, resource, name, namespace } = permission;
  const check = `permission ${[resource, name, namespace && `in ${namespace}`].filter(Boolean).join(' ')}`;
  const [denied] = await missingPermissions(client, [permission]);
  if (!denied) return { check, ok: true, detail: verbs.join(', ') };
  return {
    check,
    ok: false,
    detail: `may not ${denied.verbs.join(', ')}`,
    fix: `add ${describePermission(denied)} that is bound to ${user}`,
  };
}

function checkNodeIdentity(user: string, name: string): Finding {
  const check = 'node identity';
  if (user === NODE_USER + name)
    return { check, ok: true, detail: 'rights on pods, Secrets, ConfigMaps and tokens follow the pods on this node' };
  const fix = `set node.name to ${user.slice(NODE_USER.length)}, or use a certificate for ${NODE_USER}${name}`;
  return { check, ok: false, detail: `${user} may not act for the node ${name}`, fix };
}

async function checkRights(
  client: KubeClient,
  { name, namespaces, server, provisionVolumes }: NodeFileSettings,
  user: string,
): Promise<Finding[]> {
  const needed = neededPermissions({ name, namespaces, requestsCertificate: server.requestCertificate });
  if (provisionVolumes) needed.push(...claimPermissions(namespaces));
  const check = (permissions: Permission[]): Promise<Finding[]> =>
    Promise.all(permissions.map((each) => checkPermission(client, each, user)));
  if (!user.startsWith(NODE_USER)) return check(needed);
  const identity = checkNodeIdentity(user, name);
  if (!identity.ok) return [identity];
  const ofTheNode = needed.filter(({ resource }) => !FOLLOW_THE_PODS.has(resource));
  return [identity, ...(await check(ofTheNode))];
}

/** Whatever else would make the node refuse to start. */
function checkStart(client: KubeClient, node: NodeFileSettings): Promise<Finding> {
  const check = 'node settings';
  const { signal } = new AbortController();
  setMaxListeners(0, signal);
  return preflight(client, node, signal).then(
    ({ clusterId }) => ({ check, ok: true, detail: `they suit the cluster ${clusterId}` }),
    (error: unknown) => ({ check, ok: false, detail: messageOf(error), fix: 'correct that key under node' }),
  );
}

/** Checks the API server and each right of the node. Also gives the server's URL, if the credentials name one. */
export async function checkCluster(
  node: NodeFileSettings,
): Promise<{ findings: Finding[]; server: string | undefined }> {
  const { kubeconfig, context, requestTimeoutSeconds } = node;
  const client = new KubeClient({ kubeconfig, context, requestTimeoutSeconds });
  const check = 'API server';
  let server: string | undefined;
  try {
    server = (await client.cluster()).server.origin;
    const { status } = await client.create<{ status: { userInfo: { username: string } } }>(
      '/apis/authentication.k8s.io/v1/selfsubjectreviews',
      {},
    );
    const { gitVersion } = await client.get<{ gitVersion: string }>('/version');
    const user = status.userInfo.username;
    const findings: Finding[] = [
      { check, ok: true, detail: `${server} (${gitVersion}) as ${user}` },
      ...(await checkRights(client, node, user)),
    ];
    if (findings.every(({ ok }) => ok)) findings.push(await checkStart(client, node));
    return { server, findings };
  } catch (error) {
    const detail = messageOf(error);
    const fix = CONNECTION_FIXES.find(([sign]) => sign.test(detail))?.[1] ?? NETWORK_FIX;
    return { server, findings: [{ check, ok: false, detail, fix }] };
  } finally {
    client.close();
  }
}
