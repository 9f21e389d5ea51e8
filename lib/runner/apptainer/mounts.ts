import { constants, mkdirSync, readlinkSync, writeFileSync } from 'node:fs';
import { dirname, join, posix, relative } from 'node:path';
import type { Cause } from '../../provider/index.js';
import { MS, O_PATH } from '../kernel/abi.js';
import { bind, changeMount, isWithin, makeReadOnly, mountsOf } from '../kernel/mount-table.js';
import { type SyscallProcess, tolerate } from '../kernel/syscall-process.js';
import { CannotCreate, type HostMount } from '../process/launcher.js';
import { SCRATCH_PREFIX } from '../process/scratch.js';
import { makeInside, statRealPath } from '../volumes/inside.js';

/** A mount whose source has been found. */
export interface CheckedMount extends HostMount {
  isFolder: boolean;
}

const absolute = (mount: HostMount): HostMount => ({ ...mount, destination: posix.resolve('/', mount.destination) });

/** Of two at one place, the later wins. */
const byPlace = (mounts: HostMount[]): Map<string, HostMount> =>
  new Map(mounts.map(absolute).map((mount) => [mount.destination, mount]));

/**
 * Puts outer mounts before inner ones, and makes the inner ones' mount points.
 * The pod's files come last, since the image may link them into a volume; but a volume in their very place wins.
 */
export function prepareMounts(volumes: HostMount[], podFiles: HostMount[]): CheckedMount[] {
  const places = byPlace(volumes);
  const ordered = [
    ...[...places.values()].sort((a, b) => a.destination.length - b.destination.length),
    ...podFiles.filter(({ destination }) => !places.has(destination)),
  ];
  const mounts = ordered.map((mount) => ({ ...mount, isFolder: statRealPath(mount.source).isDirectory() }));
  for (const { destination, isFolder } of mounts) {
    const outer = mounts.findLast((other) => destination.startsWith(`${other.destination}/`));
    if (!outer?.readOnly || !outer.isOwn) continue;
    makeInside(outer.source, destination.slice(outer.destination.length), { create: isFolder ? 'folder' : 'file' });
  }
  return mounts;
}

/**
 * Pods keep their private files side by side, in the folders that hold `ownFolders`. Where a host path contains such
 * a folder, this gives a mount of `empty` that covers it, and a warning. One that shows nothing else is refused.
 */
export function coverOtherPods(
  mounts: HostMount[],
  ownFolders: string[],
  empty: string,
): { covers: HostMount[]; warnings: Cause[] } {
  const isOwn = ({ source }: HostMount): boolean => ownFolders.some((folder) => isWithin(folder, source));
  const covers: HostMount[] = [];
  const warnings: Cause[] = [];
  for (const { source, destination } of mounts.filter((mount) => !mount.isOwn && !isOwn(mount))) {
    for (const parent of ownFolders.map((folder) => dirname(folder))) {
      const problem = `${parent}, where pods keep their private files`;
      if (source === parent || source.startsWith(join(parent, SCRATCH_PREFIX)))
        throw new CannotCreate('ContainerCreating', `${source} cannot be mounted: it shows ${problem}`, 'FailedMount');
      if (!isWithin(source, parent)) continue;
      mkdirSync(empty, { recursive: true });
      const place = posix.join(destination, relative(source, parent));
      covers.push({ source: empty, destination: place, readOnly: true, isOwn: true });
      warnings.push({ reason: 'FolderHidden', message: `${place} is empty, because on the host it is ${problem}` });
    }
  }
  return { covers, warnings };
}

/** Mounts through a descriptor, so that a link swapped into the path since it was checked cannot lead elsewhere. */
async function stageMount(helper: SyscallProcess, mount: CheckedMount, point: string): Promise<void> {
  const { source, isFolder, isSealed } = mount;
  if (isFolder) mkdirSync(point, { recursive: true });
  else writeFileSync(point, '');
  const fd = await helper.open(source, O_PATH | (isFolder ? constants.O_DIRECTORY : 0));
  if (readlinkSync(`/proc/${helper.pid}/fd/${fd}`) !== posix.resolve(source))
    throw new Error(`${source} now leads through a symbolic link`);
  await bind(helper, `/proc/self/fd/${fd}`, point);
  if (isSealed) await changeMount(helper, point, MS.PRIVATE | MS.REC);
}

/**
 * Mounts each source in `stage` under its index, in the helper's own mount namespace. A read-only one is read-only
 * with all that is mounted in it. The container later takes them from there.
 */
export async function stageMounts(helper: SyscallProcess, stage: string, mounts: CheckedMount[]): Promise<void> {
  const staged = mounts.map((mount, index) => ({ mount, point: join(stage, String(index)) }));
  await Promise.all(staged.map(({ mount, point }) => stageMount(helper, mount, point)));
  const table = mountsOf(helper);
  for (const { point } of staged.filter(({ mount }) => mount.readOnly)) {
    // A mount inside that cannot be reached is covered by another, or closed to the account.
    const unreachable = (inner: string): string[] => (inner === point ? [] : ['ENOENT', 'EINVAL', 'EACCES']);
    for (const entry of table.filter((other) => isWithin(point, other.point)))
      await makeReadOnly(helper, entry).catch(tolerate(...unreachable(entry.point)));
  }
}
