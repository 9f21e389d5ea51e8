import { spawnSync } from 'node:child_process';
import { readFileSync, readdirSync, readlinkSync } from 'node:fs';
import { type Socket, isIPv4 } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import { errnoOf } from '../../pod-dir/files.js';
import { canonicalAddress, socketsOn } from './socket-table.js';

/** So many listeners are remembered as the pod's, which spares each probe a look at every descriptor. */
const REMEMBERED = 256;
const LISTING = { encoding: 'latin1', timeout: 2000, maxBuffer: 8 * 1024 * 1024 } as const;

/** A listener may be the pod's, but a process of the pod hides its descriptors. */
export class UnknownOwner extends Error {}

const isDenied = (error: unknown): boolean => errnoOf(error) === 'EACCES' || errnoOf(error) === 'EPERM';

/** What `read` gives, unless the process or its descriptor has gone meanwhile. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'ESRCH') throw error;
    return undefined;
  }
}

/** The inodes that `inodeIn` finds in one of a process's folders of descriptors, or `undefined` if that is closed. */
function inodesIn(folder: string, inodeIn: (path: string) => string | undefined): string[] | undefined {
  try {
    const names = unlessGone(() => readdirSync(folder)) ?? [];
    return names.flatMap((name) => unlessGone(() => inodeIn(`${folder}/${name}`)) ?? []);
  } catch (error) {
    if (isDenied(error)) return undefined;
    throw error;
  }
}

const linkedSocket = (path: string): string | undefined => /^socket:\[(\d+)\]$/.exec(readlinkSync(path))?.[1];
const describedInode = (path: string): string | undefined => /^ino:\s+(\d+)$/m.exec(readFileSync(path, 'latin1'))?.[1];

/** Root of the pod's user namespace may list the descriptors of its other users. */
function inodesAsOwner(pid: number, [program, ...args]: string[]): string[] | undefined {
  if (program === undefined) return undefined;
  const { stdout, status } = spawnSync(program, [...args, 'ls', '-ln', `/proc/${pid}/fd/`], LISTING);
  const inodes = [...(stdout ?? '').matchAll(/socket:\[(\d+)\]/g)].map(([, inode = '']) => inode);
  return status === 0 || inodes.length > 0 ? inodes : undefined;
}

/** `fd` is closed when a process is not dumpable or has a subordinate id. Since Linux 5.14 `fdinfo` serves then. */
function inodesOf(pid: number, asOwner: string[]): string[] | undefined {
  const linked = inodesIn(`/proc/${pid}/fd`, linkedSocket);
  return linked ?? inodesIn(`/proc/${pid}/fdinfo`, describedInode) ?? inodesAsOwner(pid, asOwner);
}

/** The inodes of the sockets that might take a connection to this address. */
function listenersFor(address: string, port: number): string[] {
  const reached = [canonicalAddress(address), '::', ...(isIPv4(address) ? ['0.0.0.0'] : [])];
  const rows = socketsOn(port, 'tcp');
  return rows.filter((row) => row.isBound && reached.includes(row.address)).map(({ inode }) => inode);
}

const refusal = (address: string, port: number): string => `connect ECONNREFUSED ${address}:${port}`;

/**
 * Tells a pod's sockets from those of everything else that shares the host's network. It reads /proc without Node's
 * threads, which a shared disk that hangs may have taken, so that no probe fails for that.
 */
export class PodSockets {
  readonly #processes: () => number[];
  readonly #asOwner: string[];
  readonly #listeners = new Set<string>();

  /** `processes` gives the pod's present processes, and `asOwner` runs a command as root of its user namespace. */
  constructor(processes: () => number[], asOwner: string[] = []) {
    this.#asOwner = asOwner;
    this.#processes = processes;
  }

  /** Throws unless the pod, and nothing else, listens on this address. */
  checkListener(address: string, port: number): void {
    // Only Linux tells whose a socket is.
    if (process.platform !== 'linux') return;
    const listeners = listenersFor(address, port);
    if (listeners.length === 0) throw new Error(refusal(address, port));
    this.#checkOwn(listeners, address, port);
  }

  /** As `checkListener`, but content with no listener: a server that takes one connection closes its own at once. */
  checkNoStranger(address: string, port: number): void {
    this.#checkOwn(listenersFor(address, port), address, port);
  }

  /** Whether the other end of a connection that the runner has accepted belongs to a process of the pod. */
  async isOwnCaller({ localAddress, localPort, remoteAddress, remotePort }: Socket): Promise<boolean> {
    // The look blocks, so what is due comes first.
    await setImmediate();
    if (localAddress === undefined || remoteAddress === undefined || remotePort === undefined) return false;
    const caller = socketsOn(remotePort, 'tcp').find(
      (row) =>
        row.address === canonicalAddress(remoteAddress) &&
        row.remoteAddress === canonicalAddress(localAddress) &&
        row.remotePort === localPort,
    );
    return caller !== undefined && this.#holderOf([caller.inode]) === 'pod';
  }

  #checkOwn(listeners: string[], address: string, port: number): void {
    const unproven = listeners.filter((inode) => !this.#listeners.has(inode));
    const holder = this.#holderOf(unproven);
    if (holder === 'other') throw new Error(`${refusal(address, port)}: what listens there is not part of this pod`);
    if (holder === 'unknown') {
      throw new UnknownOwner(`cannot tell whether port ${port} is this pod's: one of its processes is not dumpable`);
    }
    if (this.#listeners.size >= REMEMBERED) this.#listeners.clear();
    for (const inode of unproven) this.#listeners.add(inode);
  }

  #holderOf(inodes: string[]): 'pod' | 'other' | 'unknown' {
    if (inodes.length === 0) return 'pod';
    const missing = new Set(inodes);
    let isAnyHidden = false;
    for (const pid of this.#processes()) {
      const held = inodesOf(pid, this.#asOwner);
      isAnyHidden ||= held === undefined;
      for (const inode of held ?? []) missing.delete(inode);
      if (missing.size === 0) return 'pod';
    }
    return isAnyHidden ? 'unknown' : 'other';
  }
}
