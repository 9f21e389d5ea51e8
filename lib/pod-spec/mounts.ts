import type { Container, Mount } from '../provider/index.js';
import type { Volume } from './admission.js';
import { expand } from './expand.js';

type VolumeMount = NonNullable<Container['volumeMounts']>[number];

function subPathOf({ subPath, subPathExpr }: VolumeMount, env: ReadonlyMap<string, string>): string | undefined {
  if (!subPathExpr) return subPath || undefined;
  const missing = new Set<string>();
  const path = expand(subPathExpr, (name) => {
    if (!env.get(name)) missing.add(name);
    return env.get(name);
  });
  if (missing.size > 0) throw new Error(`missing value for ${[...missing].sort().join(', ')}`);
  // The expression is quoted, not its result, which may come from a Secret.
  if (path.startsWith('/')) throw new Error(`error SubPath \`${subPathExpr}\` must not be an absolute path`);
  if (path.split('/').includes('..'))
    throw new Error(`unable to provision SubPath \`${subPathExpr}\`: must not contain '..'`);
  return path;
}

/** A container's mounts of the given volumes, with `subPathExpr` expanded from its final env. */
export function resolveMounts(container: Container, env: ReadonlyMap<string, string>, volumes: Volume[]): Mount[] {
  return (container.volumeMounts ?? []).flatMap((mount) => {
    const volume = volumes.find(({ name }) => name === mount.name);
    if (!volume) return [];
    const { secret, configMap, downwardAPI, projected, persistentVolumeClaim } = volume;
    const readOnly = Boolean(
      mount.readOnly || persistentVolumeClaim?.readOnly || (secret ?? configMap ?? downwardAPI ?? projected),
    );
    const subPath = subPathOf(mount, env);
    const path = mount.mountPath.startsWith('/') ? mount.mountPath : `/${mount.mountPath}`;
    return [{ volume: mount.name, path, readOnly, ...(subPath !== undefined && { subPath }) }];
  });
}
