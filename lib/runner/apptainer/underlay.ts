import { mkdirSync, readdirSync, statSync } from 'node:fs';
import { join, posix } from 'node:path';
import { type MountEntry, bind, mountsOf } from '../kernel/mount-table.js';
import type { SyscallProcess } from '../kernel/syscall-process.js';
import { RUN_FOLDER, STAGE } from './command.js';

/*
 * Without privilege SingularityCE makes no overlay. Its root is an underlay: an empty folder in which each part of the
 * image is mounted. An overlay on that would show none of them, so the runner lays its own on the image itself.
 */

/** Where the stage shows the image's files. */
export const STAGED_IMAGE = `${STAGE}/image`;

/** Shows an image in the stage if it is a folder. Call it before the runtime takes its copy of the stage. */
export async function stageFolderImage(helper: SyscallProcess, folder: string, image: string): Promise<void> {
  const point = join(folder, RUN_FOLDER.stage, posix.basename(STAGED_IMAGE));
  mkdirSync(point, { recursive: true });
  if (statSync(image).isDirectory()) await bind(helper, image, point);
}

const stagedImageOf = (table: MountEntry[]): MountEntry | undefined =>
  table.find(({ point }) => point === STAGED_IMAGE);

/** Whether the image's files are at `STAGED_IMAGE`. Those of a SIF are, if the runtime has unpacked it. */
export async function revealImage(init: SyscallProcess, folder: string): Promise<boolean> {
  if (stagedImageOf(mountsOf(init))) return true;
  const unpacked = readdirSync(join(folder, RUN_FOLDER.tmp)).find((name) => name.startsWith('rootfs-'));
  if (unpacked === undefined) return false;
  await bind(init, posix.join(STAGE, posix.basename(RUN_FOLDER.tmp), unpacked, 'root'), STAGED_IMAGE);
  return true;
}

/** SingularityCE 3 mounts the host's time zone whatever it is told, and a pod has its image's. */
const isTimeZone = ({ root }: MountEntry): boolean => root === '/etc/localtime' || root.includes('/zoneinfo/');

/** The outermost of the mounts that the runtime has added to the image's parts. */
export function addedToUnderlay(table: MountEntry[], underlay: MountEntry): MountEntry[] {
  const imageRoot = stagedImageOf(table)?.root ?? '';
  const parts = table.filter(
    ({ parent, root, point }) => parent === underlay.id && root === posix.join(imageRoot, point),
  );
  const ofImage = new Set([underlay, ...parts].map(({ id }) => id));
  return table.filter((entry) => ofImage.has(entry.parent) && !ofImage.has(entry.id) && !isTimeZone(entry));
}
