import {
  type BigIntStats,
  chmodSync,
  closeSync,
  constants,
  fstatSync,
  mkdirSync,
  openSync,
  readlinkSync,
  realpathSync,
} from 'node:fs';
import { resolve } from 'node:path';
import { errnoOf } from '../../pod-dir/files.js';
import { O_PATH } from '../kernel/abi.js';

const MAX_LINKS = 40;

/** How to treat a path inside a folder that containers can write. */
export interface InsideOptions {
  /** What to make if the path is absent. Absent folders on the way are then made too. */
  create: 'folder' | 'file';
  /** The mode of the folders that are made. */
  mode?: number;
}

const pathOf = (fd: number): string => `/proc/self/fd/${fd}`;
const segments = (path: string): string[] => path.split('/').filter((name) => name !== '' && name !== '.');

function openOrCreate(path: string, create: InsideOptions['create'], mode: number): number {
  const open = (): number => openSync(path, O_PATH | constants.O_NOFOLLOW);
  try {
    return open();
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT') throw error;
  }
  if (create === 'file')
    closeSync(openSync(path, constants.O_CREAT | constants.O_NOFOLLOW | constants.O_NONBLOCK, 0o644));
  else mkdirSync(path, { recursive: true });
  const fd = open();
  if (fstatSync(fd).isDirectory()) chmodSync(pathOf(fd), mode);
  return fd;
}

/** Walks one name at a time from descriptors and follows links itself, so no link or rename leads it out of `root`. */
function walk(root: string, trail: number[], path: string, { create, mode = 0o755 }: InsideOptions): void {
  const ahead = segments(path);
  const backTo = (depth: number): void => trail.splice(Math.max(1, depth)).forEach((fd) => closeSync(fd));
  let links = 0;
  for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
    if (name === '..') {
      if (trail.length === 1) throw new Error(`${path} leads out of the volume`);
      backTo(trail.length - 1);
      continue;
    }
    const entry = `${pathOf(trail.at(-1) as number)}/${name}`;
    const fd = openOrCreate(entry, ahead.length > 0 ? 'folder' : create, mode);
    trail.push(fd);
    if (!fstatSync(fd).isSymbolicLink()) continue;
    if (++links > MAX_LINKS) throw new Error(`${path} has too many levels of symbolic links`);
    const target = readlinkSync(entry);
    const isAbsolute = target.startsWith('/');
    if (isAbsolute && !`${target}/`.startsWith(`${root}/`)) throw new Error(`${path} leads out of the volume`);
    backTo(isAbsolute ? 1 : trail.length - 1);
    ahead.unshift(...segments(isAbsolute ? target.slice(root.length) : target));
  }
}

/** Makes `path` inside `root` unless it exists, and gives its real path. Throws if a link leads out of `root`. */
export function makeInside(root: string, path: string, options: InsideOptions): string {
  const trail = [openSync(root, O_PATH)];
  try {
    walk(root, trail, path, options);
    return realpathSync.native(pathOf(trail.at(-1) as number));
  } finally {
    for (const fd of trail) closeSync(fd);
  }
}

/** Looks at a path that held no link when it was checked. One swapped in since could lead anywhere, and is refused. */
export function statRealPath(path: string): BigIntStats {
  const fd = openSync(path, O_PATH);
  try {
    const real = realpathSync.native(process.platform === 'linux' ? pathOf(fd) : path);
    if (real !== resolve(path)) throw new Error(`${path} now leads through a symbolic link`);
    return fstatSync(fd, { bigint: true });
  } finally {
    closeSync(fd);
  }
}
