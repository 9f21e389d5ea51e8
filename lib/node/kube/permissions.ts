import type { V1SelfSubjectAccessReview } from '@kubernetes/client-node';
import { rbacRule } from './api-error.js';
import type { KubeClient } from './client.js';

export const LEASE_NAMESPACE = 'kube-node-lease';

/** A right that the node needs. */
export interface Permission {
  group: string;
  /** With its subresource, as RBAC writes it: `pods/status`. */
  resource: string;
  verbs: string[];
  /** Undefined means across the cluster. */
  namespace?: string;
  /** The one object that it is needed for. */
  name?: string;
}

export interface PermissionScope {
  name: string;
  namespaces?: string[];
  requestsCertificate?: boolean;
}

const POD_RIGHTS: Record<string, string[]> = {
  pods: ['get', 'list', 'watch', 'delete'],
  'pods/status': ['patch'],
  secrets: ['get', 'list', 'watch'],
  configmaps: ['get', 'list', 'watch'],
  serviceaccounts: ['get'],
  'serviceaccounts/token': ['create'],
  services: ['list', 'watch'],
  events: ['create', 'patch'],
};

/** Every right that a node with these settings uses. */
export function neededPermissions({ name, namespaces, requestsCertificate }: PermissionScope): Permission[] {
  const forPods = (namespaces ?? [undefined]).flatMap((namespace) =>
    Object.entries(POD_RIGHTS).map(([resource, verbs]) => ({ group: '', resource, verbs, namespace })),
  );
  return [
    { group: '', resource: 'nodes', verbs: ['create'] },
    { group: '', resource: 'nodes', verbs: ['get', 'list', 'watch', 'patch'], name },
    { group: '', resource: 'nodes/status', verbs: ['patch'], name },
    { group: 'coordination.k8s.io', resource: 'leases', verbs: ['create'], namespace: LEASE_NAMESPACE },
    { group: 'coordination.k8s.io', resource: 'leases', verbs: ['get', 'update'], namespace: LEASE_NAMESPACE, name },
    { group: '', resource: 'services', verbs: ['get'], namespace: 'default', name: 'kubernetes' },
    { group: 'authentication.k8s.io', resource: 'tokenreviews', verbs: ['create'] },
    { group: 'authorization.k8s.io', resource: 'subjectaccessreviews', verbs: ['create'] },
    // Events about a Node live in the default namespace.
    ...(namespaces && !namespaces.includes('default')
      ? [{ group: '', resource: 'events', verbs: ['create', 'patch'], namespace: 'default' }]
      : []),
    ...(requestsCertificate
      ? [{ group: 'certificates.k8s.io', resource: 'certificatesigningrequests', verbs: ['create', 'get'] }]
      : []),
    ...forPods,
  ];
}

/** Whether we call as `system:node:NAME`, whose rights come from the Node authorizer and follow its pods. */
export async function hasNodeIdentity(client: KubeClient, signal?: AbortSignal): Promise<boolean> {
  const review = await client.create<{ status?: { userInfo?: { username?: string } } }>(
    '/apis/authentication.k8s.io/v1/selfsubjectreviews',
    {},
    { signal },
  );
  return review.status?.userInfo?.username?.startsWith('system:node:') ?? false;
}

/** Asks the API server about each right, and gives those that are denied. */
export async function missingPermissions(
  client: KubeClient,
  needed: Permission[],
  signal?: AbortSignal,
): Promise<Permission[]> {
  const checked = await Promise.all(
    needed.map(async (permission) => {
      const { group, namespace, name } = permission;
      const [resource, subresource] = permission.resource.split('/');
      const allowed = await Promise.all(
        permission.verbs.map(async (verb) => {
          const spec = { resourceAttributes: { group, resource, subresource, verb, namespace, name } };
          const path = '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews';
          return (await client.create<V1SelfSubjectAccessReview>(path, { spec }, { signal })).status?.allowed;
        }),
      );
      return { ...permission, verbs: permission.verbs.filter((_, index) => !allowed[index]) };
    }),
  );
  return checked.filter(({ verbs }) => verbs.length > 0);
}

/** The rule to add, and where. */
export function describePermission({ group, resource, verbs, namespace }: Permission): string {
  const role = namespace === undefined ? 'a ClusterRole' : `a Role in the namespace ${namespace}`;
  return `${rbacRule(group, resource, verbs)} in ${role}`;
}
