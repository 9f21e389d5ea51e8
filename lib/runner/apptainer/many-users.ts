import { statfs } from 'node:fs/promises';
import type { ApptainerPlan, RunPlan } from '../../pod-dir/plan.js';
import { allContainers } from '../../pod-spec/pods.js';
import type { Mount, ResolvedPod } from '../../provider/index.js';
import { wantedUser } from './identity.js';
import { type SubordinateIds, subordinateIds } from './subordinate-ids.js';

/**
 * NFS, Lustre, GPFS, BeeGFS and Ceph, as `statfs` numbers them.
 * Their servers know only the account, which may not give files away, and could not remove them afterwards.
 */
const SHARED_FILE_SYSTEMS = [0x6969, 0x0bd00bd0, 0x47504653, 0x19830326, 0x00c36400];

function mountsByUser(resolved: ResolvedPod, { images }: ApptainerPlan): { ofRoot: Mount[]; ofOthers: Mount[] } {
  const { pod, initContainers, containers } = resolved;
  const rootNames = allContainers(pod)
    .filter((spec) => ['', '0', 'root'].includes(wantedUser(pod, spec, images[spec.name]?.user).user))
    .map(({ name }) => name);
  const mountsOf = (isRoot: boolean): Mount[] =>
    [...initContainers, ...containers]
      .filter(({ name }) => rootNames.includes(name) === isRoot)
      .flatMap(({ mounts }) => mounts);
  return { ofRoot: mountsOf(true), ofOthers: mountsOf(false) };
}

async function isOnSharedFileSystem(path: string): Promise<boolean> {
  const found = await statfs(path).catch(() => undefined);
  return found !== undefined && SHARED_FILE_SYSTEMS.includes(found.type);
}

/**
 * The account's subordinate ids, unless the pod is better off with one user. A container that starts as another user
 * than root is the account to the host, so it would be locked out of the files that root gives to its id.
 */
export async function subordinateIdsFor(
  resolved: ResolvedPod,
  settings: ApptainerPlan,
  { hostPaths = {} }: RunPlan,
): Promise<SubordinateIds | undefined> {
  const ranges = settings.mappedRoot === false ? undefined : subordinateIds();
  if (!ranges) return undefined;
  const { ofRoot, ofOthers } = mountsByUser(resolved, settings);
  const written = ofRoot.filter(({ readOnly }) => !readOnly).map(({ volume }) => volume);
  if (ofOthers.some(({ volume }) => written.includes(volume))) return undefined;
  const areShared = await Promise.all(written.flatMap((volume) => hostPaths[volume] ?? []).map(isOnSharedFileSystem));
  return areShared.includes(true) ? undefined : ranges;
}
