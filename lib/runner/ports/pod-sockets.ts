import { readFile, readdir, readlink } from 'node:fs/promises';
import { type Socket, isIPv4 } from 'node:net';
import { errnoOf } from '../../pod-dir/files.js';
import { canonicalAddress, socketsOn } from './socket-table.js';

/** So many listeners are remembered as the pod's, which spares each probe a look at every descriptor. */
const REMEMBERED = 256;

/** A listener may be the pod's, but a process of the pod hides its descriptors. */
export class UnknownOwner extends Error {}

const isDenied = (error: unknown): boolean => errnoOf(error) === 'EACCES' || errnoOf(error) === 'EPERM';

/** The inodes that `inodeIn` finds in one of a process's folders of descriptors, or `undefined` if that is closed. */
async function inodesIn(
  folder: string,
  inodeIn: (path: string) => Promise<string | undefined>,
): Promise<string[] | undefined> {
  const skipIfGone = (error: unknown): undefined => {
    if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'ESRCH') throw error;
    return undefined;
  };
  try {
    const inodes: string[] = [];
    for (const name of (await readdir(folder).catch(skipIfGone)) ?? []) {
      const inode = await inodeIn(`${folder}/${name}`).catch(skipIfGone);
      if (inode !== undefined) inodes.push(inode);
    }
    return inodes;
  } catch (error) {
    if (isDenied(error)) return undefined;
    throw error;
  }
}

const linkedSocket = async (path: string): Promise<string | undefined> =>
  /^socket:\[(\d+)\]$/.exec(await readlink(path))?.[1];

const describedInode = async (path: string): Promise<string | undefined> =>
  /^ino:\s+(\d+)$/m.exec(await readFile(path, 'latin1'))?.[1];

/** `fd` is closed when a process runs under a subordinate id, but since Linux 5.14 `fdinfo` is not. */
async function inodesOf(pid: number): Promise<string[] | undefined> {
  return (await inodesIn(`/proc/${pid}/fd`, linkedSocket)) ?? inodesIn(`/proc/${pid}/fdinfo`, describedInode);
}

/** The inodes of the sockets that might take a connection to this address. */
async function listenersFor(address: string, port: number): Promise<string[]> {
  const reached = [canonicalAddress(address), '::', ...(isIPv4(address) ? ['0.0.0.0'] : [])];
  const rows = await socketsOn(port, 'tcp');
  return rows.filter((row) => row.isBound && reached.includes(row.address)).map(({ inode }) => inode);
}

const refusal = (address: string, port: number): string => `connect ECONNREFUSED ${address}:${port}`;

/** Tells a pod's sockets from those of everything else that shares the host's network. */
export class PodSockets {
  readonly #processes: () => number[];
  readonly #listeners = new Set<string>();

  /** `processes` gives the pod's present processes. */
  constructor(processes: () => number[]) {
    this.#processes = processes;
  }

  /** Throws unless the pod, and nothing else, listens on this address. */
  async checkListener(address: string, port: number): Promise<void> {
    // Only Linux tells whose a socket is.
    if (process.platform !== 'linux') return;
    const listeners = await listenersFor(address, port);
    if (listeners.length === 0) throw new Error(refusal(address, port));
    await this.#checkOwn(listeners, address, port);
  }

  /** As `checkListener`, but content with no listener: a server that takes one connection closes its own at once. */
  async checkNoStranger(address: string, port: number): Promise<void> {
    await this.#checkOwn(await listenersFor(address, port), address, port);
  }

  /** Whether the other end of a connection that the runner has accepted belongs to a process of the pod. */
  async isOwnCaller({ localAddress, localPort, remoteAddress, remotePort }: Socket): Promise<boolean> {
    if (localAddress === undefined || remoteAddress === undefined || remotePort === undefined) return false;
    const caller = (await socketsOn(remotePort, 'tcp')).find(
      (row) =>
        row.address === canonicalAddress(remoteAddress) &&
        row.remoteAddress === canonicalAddress(localAddress) &&
        row.remotePort === localPort,
    );
    return caller !== undefined && (await this.#holderOf([caller.inode])) === 'pod';
  }

  async #checkOwn(listeners: string[], address: string, port: number): Promise<void> {
    const unproven = listeners.filter((inode) => !this.#listeners.has(inode));
    const holder = await this.#holderOf(unproven);
    if (holder === 'other') throw new Error(`${refusal(address, port)}: what listens there is not part of this pod`);
    if (holder === 'unknown') {
      throw new UnknownOwner(`cannot tell whether port ${port} is this pod's: one of its processes is not dumpable`);
    }
    if (this.#listeners.size >= REMEMBERED) this.#listeners.clear();
    for (const inode of unproven) this.#listeners.add(inode);
  }

  async #holderOf(inodes: string[]): Promise<'pod' | 'other' | 'unknown'> {
    if (inodes.length === 0) return 'pod';
    const missing = new Set(inodes);
    let isAnyHidden = false;
    for (const pid of this.#processes()) {
      const held = await inodesOf(pid);
      isAnyHidden ||= held === undefined;
      for (const inode of held ?? []) missing.delete(inode);
      if (missing.size === 0) return 'pod';
    }
    return isAnyHidden ? 'unknown' : 'other';
  }
}
