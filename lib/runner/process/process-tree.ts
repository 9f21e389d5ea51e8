import { existsSync, readFileSync, readdirSync, readlinkSync } from 'node:fs';

/** A file about a process, or nothing if the process has gone. */
export function procFile(pid: number, name: string): string {
  try {
    return readFileSync(`/proc/${pid}/${name}`, 'latin1');
  } catch {
    return '';
  }
}

/** The fields of /proc/PID/stat after the program's name, which may itself hold spaces and brackets. */
export function statFields(pid: number): string[] {
  const text = procFile(pid, 'stat');
  return text.slice(text.lastIndexOf(')') + 2).split(' ');
}

const parentOf = (pid: number): number => Number(statFields(pid)[1]);
const allPids = (): number[] =>
  existsSync('/proc/self') ? readdirSync('/proc').map(Number).filter(Number.isInteger) : [];

/** The processes below the roots, parents before their children. */
export function descendants(roots: number[]): number[] {
  const children = new Map<number, number[]>();
  for (const pid of allPids()) {
    const parent = parentOf(pid);
    children.set(parent, [...(children.get(parent) ?? []), pid]);
  }
  const found = new Set(roots);
  for (const pid of found) children.get(pid)?.forEach((child) => found.add(child));
  return [...found].slice(new Set(roots).size);
}

/**
 * The first process below `root` that passes the test.
 * Younger processes are tried first, so a busy host is seldom read whole.
 */
export function findDescendant(root: number, test: (pid: number) => boolean): number | undefined {
  const known = new Map<number, boolean>();
  const isBelow = (pid: number): boolean => {
    if (!known.has(pid)) {
      const parent = pid > 1 ? parentOf(pid) : 0;
      known.set(pid, parent === root || (parent > 1 && isBelow(parent)));
    }
    return known.get(pid) === true;
  };
  const pids = allPids();
  return [...pids.filter((pid) => pid > root), ...pids.filter((pid) => pid < root)].find(
    (pid) => isBelow(pid) && test(pid),
  );
}

/** Signals a process, or a group if `pid` is negative, unless it has gone. */
export function signalIfAlive(pid: number, signal: NodeJS.Signals | number): void {
  try {
    process.kill(pid, signal);
  } catch {
    // It has ended, which is what the signal was for.
  }
}

export const sessionOf = (pid: number): number => Number(statFields(pid)[3]);

/** Kills every process of a mount namespace, also those that are born meanwhile. */
export function killInMountNamespace(namespace: string): void {
  const wanted = linkTarget(namespace);
  const killed = new Set<number>();
  const isLeft = (pid: number): boolean => !killed.has(pid) && linkTarget(`/proc/${pid}/ns/mnt`) === wanted;
  if (wanted === undefined) return;
  for (let left = allPids().filter(isLeft); left.length > 0; left = allPids().filter(isLeft)) {
    for (const pid of left) {
      signalIfAlive(pid, 'SIGKILL');
      killed.add(pid);
    }
  }
}

/** Where a link in /proc leads, or `undefined` if its process has gone or is another account's. */
export function linkTarget(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch {
    return undefined;
  }
}
