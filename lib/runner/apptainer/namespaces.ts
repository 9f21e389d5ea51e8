import { mkdirSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { errnoOf } from '../../pod-dir/files.js';
import { checkProcessor } from '../kernel/abi.js';
import { type NamespaceKind, SyscallProcess } from '../kernel/syscall-process.js';
import type { HelperShell } from '../process/helper-shell.js';
import { type Ids, accountIds } from './identity.js';
import { OTHER_IDS, mapSubordinateIds, subordinateIds } from './subordinate-ids.js';

/*
 * A pod has one user namespace, in which the job's account is root. It owns all the pod's other namespaces and mounts,
 * and only the runner's own helpers run in it. Containers run one level further in, in a user namespace that gives them
 * their identity, from where no capability can undo what was set up for them.
 */

/** The namespaces that the containers of a pod share, as paths. */
export interface SharedNamespaces {
  user: string;
  ipc: string;
  /** Left out, containers have the host's name. */
  uts?: string;
  /** Left out, each container has its own. */
  pid?: string;
  /** Whether the user namespace has ids besides root's. */
  hasManyUsers: boolean;
}

/** What a container needs of its pod's namespaces. */
export interface PodNamespaces {
  shared: SharedNamespaces;
  /**
   * The user namespace of all containers with these ids, as a path in the host's /proc.
   * Sharing it lets them look into each other's processes.
   */
  forIdentity(ids: Ids): Promise<string>;
}

export interface NamespaceWishes {
  hostname?: string;
  sharesProcesses: boolean;
  /** Whether to map the account's subordinate ids, if it has any. */
  manyUsers: boolean;
}

const ROOT: Ids = { uid: 0, gid: 0 };

/** Whether a container with these ids can really change to another user. */
export const canChangeUser = ({ hasManyUsers }: SharedNamespaces, { uid, gid }: Ids): boolean =>
  hasManyUsers && uid === 0 && gid === 0;

/** Goes before a command to run it as root of the pod's user namespace. */
export const asOwnerOf = ({ user }: SharedNamespaces): string[] => [
  'nsenter',
  `--user=${user}`,
  '--preserve-credentials',
  '--',
];

/** Keeps a namespace for as long as the runner lives, and gives a path to it. */
const hold = (pid: number, kind: NamespaceKind): string =>
  `/proc/${process.pid}/fd/${openSync(`/proc/${pid}/ns/${kind}`, 'r')}`;

function isSwitchedOn(sysctl: string): boolean {
  try {
    return readFileSync(`/proc/sys/${sysctl.replaceAll('.', '/')}`, 'latin1').trim() !== '0';
  } catch {
    return false;
  }
}

/** Names the setting of the host that is in the way. */
function refusal(error: unknown): unknown {
  if (errnoOf(error) === undefined) return error;
  const appArmor = 'kernel.apparmor_restrict_unprivileged_userns';
  const remedy = isSwitchedOn(appArmor)
    ? `set ${appArmor} to 0`
    : 'allow them, two deep (user.max_user_namespaces, kernel.unprivileged_userns_clone)';
  return new Error(
    `the compute node refuses user namespaces (${messageOf(error)}), and a set-uid Apptainer is no substitute: ` +
      `ask the site to ${remedy}`,
  );
}

/** Without privilege a process can map only its own ids. */
async function mapOwnIds(helper: SyscallProcess, inside: Ids, outside: Ids): Promise<void> {
  await helper.writeFile('/proc/self/setgroups', 'deny');
  await Promise.all([
    helper.writeFile('/proc/self/uid_map', `${inside.uid} ${outside.uid} 1`),
    helper.writeFile('/proc/self/gid_map', `${inside.gid} ${outside.gid} 1`),
  ]);
}

async function withHelper<T>(helperShell: HelperShell, work: (helper: SyscallProcess) => Promise<T>): Promise<T> {
  const helper = await SyscallProcess.start(helperShell, 'podferry: namespaces');
  return work(helper).finally(() => helper.close());
}

function makeShared(
  helperShell: HelperShell,
  hostname: string | undefined,
  map: (helper: SyscallProcess) => Promise<void>,
): Promise<Omit<SharedNamespaces, 'hasManyUsers'>> {
  return withHelper(helperShell, async (helper) => {
    await helper.unshare('user');
    await map(helper);
    await helper.unshare('ipc', 'uts');
    const shared = { user: hold(helper.pid, 'user'), ipc: hold(helper.pid, 'ipc') };
    if (hostname === undefined) return shared;
    await helper.call('sethostname', hostname, Buffer.byteLength(hostname));
    return { ...shared, uts: hold(helper.pid, 'uts') };
  });
}

async function makeWithUsers(helperShell: HelperShell, wishes: NamespaceWishes): Promise<SharedNamespaces> {
  const ranges = wishes.manyUsers ? subordinateIds() : undefined;
  if (ranges) {
    try {
      const shared = await makeShared(helperShell, wishes.hostname, ({ pid }) => mapSubordinateIds(pid, ranges));
      return { ...shared, hasManyUsers: true };
    } catch (error) {
      // Many hosts list ranges for every account, and lack the helpers.
      if (errnoOf(error) !== 'ENOENT') console.error(`podferry: subordinate ids are not used: ${messageOf(error)}`);
    }
  }
  const shared = await makeShared(helperShell, wishes.hostname, (helper) => mapOwnIds(helper, ROOT, accountIds()));
  return { ...shared, hasManyUsers: false };
}

/** Starts PID 1 of a shared namespace. It reaps orphans, sees no files, and ends with the runner. */
async function startPause(helperShell: HelperShell, user: string): Promise<string> {
  const empty = join(helperShell.scratch, 'pause');
  mkdirSync(empty);
  const pause = await SyscallProcess.start(helperShell, 'pause');
  await pause.enter(user);
  await pause.unshare('pid');
  await pause.call('chdir', empty);
  await pause.call('chroot', '.');
  await pause.fork();
  return hold(pause.pid, 'pid');
}

/** Only a process of the outer namespace may map more than one id. */
function mapAllIds(helperShell: HelperShell, { user }: SharedNamespaces, pid: number): Promise<void> {
  return withHelper(helperShell, async (outer) => {
    await outer.enter(user);
    for (const file of ['uid_map', 'gid_map']) await outer.writeFile(`/proc/${pid}/${file}`, `0 0 1\n1 1 ${OTHER_IDS}`);
  });
}

/** A process stays in this namespace, since one that sets up a container cannot open the runner's descriptors. */
async function makeIdentity(helperShell: HelperShell, shared: SharedNamespaces, ids: Ids): Promise<SyscallProcess> {
  const holder = await SyscallProcess.start(helperShell, `podferry: user ${ids.uid}`);
  try {
    await holder.enter(shared.user);
    await holder.unshare('user');
    await (canChangeUser(shared, ids) ? mapAllIds(helperShell, shared, holder.pid) : mapOwnIds(holder, ids, ROOT));
    return holder;
  } catch (error) {
    holder.close();
    throw refusal(error);
  }
}

/** Makes a pod's namespaces on this host. They last as long as this process. */
export async function makeNamespaces(helperShell: HelperShell, wishes: NamespaceWishes): Promise<PodNamespaces> {
  checkProcessor();
  const shared = await makeWithUsers(helperShell, wishes).catch((error: unknown) => {
    throw refusal(error);
  });
  if (wishes.sharesProcesses) shared.pid = await startPause(helperShell, shared.user);
  const holders = new Map<string, Promise<SyscallProcess>>();
  const holderOf = (ids: Ids): Promise<SyscallProcess> => {
    const key = `${ids.uid}:${ids.gid}`;
    const known = holders.get(key);
    if (known) return known;
    const holder = makeIdentity(helperShell, shared, ids);
    const forget = (): boolean => holders.delete(key);
    holders.set(key, holder);
    holder.then(({ process }) => process.exited).then(forget, forget);
    return holder;
  };
  return { shared, forIdentity: async (ids) => `/proc/${(await holderOf(ids)).pid}/ns/user` };
}
