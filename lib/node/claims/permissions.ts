import type { Permission } from '../kube/permissions.js';

/** The further rights of a node that provisions volumes for the claims of these namespaces, or of all. */
export function claimPermissions(namespaces?: string[]): Permission[] {
  const forClaims = (namespaces ?? [undefined]).map((namespace) => ({
    group: '',
    resource: 'persistentvolumeclaims',
    verbs: ['get', 'list', 'watch'],
    namespace,
  }));
  return [
    { group: '', resource: 'persistentvolumes', verbs: ['get', 'list', 'watch', 'create', 'patch', 'delete'] },
    { group: 'storage.k8s.io', resource: 'storageclasses', verbs: ['get'] },
    ...forClaims,
  ];
}
