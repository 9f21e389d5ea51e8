import { constants } from 'node:fs';
import { posix } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { errnoOf, isDiskFull } from '../../pod-dir/files.js';
import { AT_FDCWD, AT_REMOVEDIR, MNT_DETACH, MS } from '../kernel/abi.js';
import { type MountEntry, bind, changeMount, makeReadOnly, mountsOf } from '../kernel/mount-table.js';
import { type SyscallProcess, tolerate } from '../kernel/syscall-process.js';
import { RUN_FOLDER, STAGE } from './command.js';
import type { CheckedMount } from './mounts.js';
import { STAGED_IMAGE, addedToUnderlay, revealImage } from './underlay.js';

// The steps by which a container's first process turns Apptainer's mounts into the container's file system.

/** The writable layer's folder, in the stage. */
export const LAYER = 'layer';
const NEW_ROOT = `${STAGE}/${LAYER}/root`;
const MAX_LINKS = 40;
const PATH_MAX = 4096;
/** Apptainer mounts its own versions of these, with the host's accounts and resolver. */
const APPTAINERS_FILES = ['/etc/passwd', '/etc/group', '/etc/resolv.conf'];

/** What a container's file system holds besides its image. */
export interface RootContents {
  mounts: CheckedMount[];
  /** Folders of the image that stay writable on a read-only root. */
  imageVolumes: string[];
  workingDir: string;
  readOnly: boolean;
}

const rootOf = (table: MountEntry[]): MountEntry | undefined => table.findLast(({ point }) => point === '/');
const unmount = (init: SyscallProcess, point: string): Promise<number> => init.call('umount2', point, MNT_DETACH);

/** Takes a copy of Apptainer's mounts, less those that hide files of the image. */
export async function copyMounts(init: SyscallProcess, namespace: string): Promise<void> {
  await init.enter(namespace);
  await init.unshare('mnt');
  // As slaves they still receive what the host's automounter mounts. The root must not stay unbindable.
  await Promise.all([changeMount(init, '/', MS.SLAVE | MS.REC), changeMount(init, '/', MS.PRIVATE)]);
  const isUnwanted = ({ root, point }: MountEntry): boolean =>
    (APPTAINERS_FILES.includes(root) && point === root) ||
    (root.endsWith(`/${RUN_FOLDER.scripts}`) && point.endsWith('/env'));
  await Promise.all(
    mountsOf(init)
      .filter(isUnwanted)
      .map(({ point }) => unmount(init, point)),
  );
}

const isOverlay = (mount: MountEntry | undefined): boolean => mount?.type.includes('overlay') === true;

/** Whether the root is an overlay, of the kernel or of FUSE. */
export const isOnOverlay = (init: SyscallProcess): boolean => isOverlay(rootOf(mountsOf(init)));

/**
 * Lays a kernel overlay over Apptainer's read-only root, and tells whether that worked. Apptainer's own writable
 * overlay goes through FUSE over a SIF, and over a folder it lacks `userxattr`, without which no folder can be removed.
 */
export async function addWritableLayer(init: SyscallProcess, runFolder: string): Promise<boolean> {
  const layer = `${STAGE}/${LAYER}`;
  const isUnderlay = !isOnOverlay(init);
  if (isUnderlay && !(await revealImage(init, runFolder))) return false;
  const lower = isUnderlay ? STAGED_IMAGE : '/';
  try {
    await init.call('setxattr', layer, 'user.podferry', '', 0, 0);
    const options = `lowerdir=${lower},upperdir=${layer}/upper,workdir=${layer}/work,userxattr`;
    await init.call('mount', 'overlay', NEW_ROOT, 'overlay', MS.NODEV, options);
  } catch (error) {
    if (errnoOf(error) === undefined || isDiskFull(error)) throw error;
    // The kernel is too old, or the scratch folder's file system cannot hold a layer.
    return false;
  }
  // The kernel mounts an overlay read-only, and reports success, when it cannot make its work folder.
  if (mountsOf(init).find(({ point }) => point === NEW_ROOT)?.isReadOnly) {
    throw Object.assign(new Error('the scratch folder has no room for a writable root'), { code: 'ENOSPC' });
  }
  return true;
}

async function mountProc(init: SyscallProcess, point: string): Promise<void> {
  await init.call('mount', 'proc', point, 'proc', MS.NOSUID | MS.NODEV | MS.NOEXEC, 0);
}

/** Gives what the runtime has mounted on the image, and sees that the new root has a place for each. */
async function prepareRuntimeMounts(init: SyscallProcess): Promise<MountEntry[]> {
  const table = mountsOf(init);
  const root = rootOf(table);
  if (!root || isOverlay(root)) return table.filter(({ parent }) => parent === root?.id);
  const added = addedToUnderlay(table, root);
  for (const { point } of added) await makePath(init, NEW_ROOT + point, await init.mayAccess(`${point}/`));
  return added;
}

/** Makes the writable layer the root, with all that Apptainer mounted. The old root is then at `STAGE`. */
async function pivotToLayer(init: SyscallProcess): Promise<void> {
  const kept = (await prepareRuntimeMounts(init)).filter(({ point }) => point !== STAGE && point !== '/proc');
  await Promise.all(kept.map(({ point }) => bind(init, point, NEW_ROOT + point)));
  await mountProc(init, `${NEW_ROOT}/proc`);
  await unmount(init, '/proc');
  await init.call('pivot_root', NEW_ROOT, NEW_ROOT + STAGE);
  await init.call('chdir', '/');
}

/** Where a link leads; `undefined` for anything else, which is made first if it is absent. */
async function readOrCreate(init: SyscallProcess, path: string, isFolder: boolean): Promise<string | undefined> {
  try {
    const { result, output } = await init.callForOutput('readlinkat', AT_FDCWD, path, { output: PATH_MAX }, PATH_MAX);
    return output.toString('utf8', 0, result);
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT') return tolerate('EINVAL')(error);
  }
  if (isFolder) await init.call('mkdirat', AT_FDCWD, path, 0o755).catch(tolerate('EEXIST'));
  else await init.call('close', await init.open(path, constants.O_CREAT | constants.O_NOFOLLOW, 0o644));
  return undefined;
}

/** Makes a path in the container unless it exists, also where it leads through a link to nothing. */
async function makePath(init: SyscallProcess, path: string, isFolder: boolean): Promise<void> {
  if (await init.mayAccess(path)) return;
  const namesIn = (text: string): string[] => text.split('/').filter(Boolean);
  const ahead = namesIn(path);
  let reached = '/';
  let links = 0;
  for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
    const next = posix.join(reached, name);
    const target = await readOrCreate(init, next, isFolder || ahead.length > 0);
    if (target === undefined) {
      reached = next;
      continue;
    }
    links += 1;
    if (links > MAX_LINKS) throw new Error(`${path} has too many levels of symbolic links`);
    if (target.startsWith('/')) reached = '/';
    ahead.unshift(...namesIn(target));
  }
}

async function mountVolume(
  init: SyscallProcess,
  source: string,
  destination: string,
  isFolder: boolean,
): Promise<void> {
  try {
    await makePath(init, destination, isFolder);
    await bind(init, source, destination);
  } catch (error) {
    throw new Error(`error mounting a volume at ${destination}: ${messageOf(error)}`, { cause: error });
  }
}

/** Finishes the file system, and leaves `init` in the working directory. It must be in its PID namespace by now. */
export async function finishRoot(init: SyscallProcess, hasLayer: boolean, contents: RootContents): Promise<void> {
  await (hasLayer ? pivotToLayer(init) : mountProc(init, '/proc'));
  const stage = hasLayer ? STAGE + STAGE : STAGE;
  for (const path of contents.imageVolumes) {
    await (contents.readOnly ? mountVolume(init, path, path, true) : makePath(init, path, true));
  }
  for (const [index, { destination, isFolder }] of contents.mounts.entries())
    await mountVolume(init, `${stage}/${index}`, destination, isFolder);
  await unmount(init, STAGE);
  await init.call('unlinkat', AT_FDCWD, STAGE, AT_REMOVEDIR).catch(() => undefined);
  await makePath(init, contents.workingDir, true);
  const root = contents.readOnly && rootOf(mountsOf(init));
  if (root) await makeReadOnly(init, root);
}
