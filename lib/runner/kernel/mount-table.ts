import { readFileSync } from 'node:fs';
import { MS } from './abi.js';
import type { SyscallProcess } from './syscall-process.js';

/** One line of /proc/PID/mountinfo. */
export interface MountEntry {
  id: string;
  parent: string;
  /** What is mounted, as a path in its own file system. */
  root: string;
  point: string;
  options: string[];
  type: string;
  /** Whether the file system itself is, whatever the options of this mount. */
  isReadOnly: boolean;
}

/** A user namespace may not clear these, so a remount has to repeat them. */
const KEPT_FLAGS: Record<string, number> = { nosuid: MS.NOSUID, nodev: MS.NODEV, noexec: MS.NOEXEC };

const unescaped = (path: string): string =>
  path.replace(/\\([0-7]{3})/g, (_whole, octal: string) => String.fromCharCode(parseInt(octal, 8)));

/** The mounts that a process sees, with their paths as it sees them. */
export function mountsOf({ pid }: SyscallProcess): MountEntry[] {
  const lines = readFileSync(`/proc/${pid}/mountinfo`, 'utf8').trimEnd().split('\n');
  return lines.map((line) => {
    const [id = '', parent = '', , root = '', point = '', options = '', ...rest] = line.split(' ');
    const [type = '', , ownOptions = ''] = rest.slice(rest.indexOf('-') + 1);
    const places = { root: unescaped(root), point: unescaped(point) };
    return { id, parent, ...places, options: options.split(','), type, isReadOnly: /^ro\b/.test(ownOptions) };
  });
}

/** Whether `path` is `folder` or lies in it. */
export const isWithin = (folder: string, path: string): boolean =>
  path === folder || path.startsWith(folder === '/' ? folder : `${folder}/`);

/** Shows `source`, with all that is mounted in it, at `point` too. */
export async function bind(target: SyscallProcess, source: string, point: string): Promise<void> {
  await target.call('mount', source, point, 0, MS.BIND | MS.REC, 0);
}

/** Changes a mount's flags or its propagation. */
export async function changeMount(target: SyscallProcess, point: string, flags: number): Promise<void> {
  await target.call('mount', 0, point, 0, flags, 0);
}

export function makeReadOnly(target: SyscallProcess, { point, options }: MountEntry): Promise<void> {
  const kept = options.reduce((flags, option) => flags | (KEPT_FLAGS[option] ?? 0), 0);
  return changeMount(target, point, MS.REMOUNT | MS.BIND | MS.RDONLY | kept);
}
