import { mkdirSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { errnoOf } from '../../pod-dir/files.js';
import { checkProcessor } from '../kernel/abi.js';
import { type NamespaceKind, SyscallProcess } from '../kernel/syscall-process.js';
import type { HelperShell } from '../process/helper-shell.js';
import { type Ids, accountIds } from './identity.js';
import { type SubordinateIds, mapSubordinateIds } from './subordinate-ids.js';
import { Identities, type PodUserNamespace, ROOT, mapOwnIds, refusal } from './user-namespaces.js';

/** The namespaces that the containers of a pod share, as paths. */
export interface SharedNamespaces extends PodUserNamespace {
  ipc: string;
  /** Left out, containers have the host's name. */
  uts?: string;
  /** Left out, each container has its own. */
  pid?: string;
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
  /** Left out, the pod has only the account's own ids. */
  subordinateIds?: SubordinateIds;
}

/** Keeps a namespace for as long as the runner lives, and gives a path to it. */
const hold = (pid: number, kind: NamespaceKind): string =>
  `/proc/${process.pid}/fd/${openSync(`/proc/${pid}/ns/${kind}`, 'r')}`;

/** Starts a helper that is root in new user, IPC and UTS namespaces. */
async function startOwner(helperShell: HelperShell, ranges?: SubordinateIds): Promise<SyscallProcess> {
  const helper = await SyscallProcess.start(helperShell, 'podferry-namespaces');
  try {
    await helper.unshare('user');
    await (ranges ? mapSubordinateIds(helper.pid, ranges) : mapOwnIds(helper, ROOT, accountIds()));
    await helper.unshare('ipc', 'uts');
    return helper;
  } catch (error) {
    helper.close();
    throw ranges ? error : refusal(error);
  }
}

function withoutSubordinateIds(error: unknown): undefined {
  // Many hosts list ranges for every account, and lack the programs that apply them.
  if (errnoOf(error) !== 'ENOENT') console.error(`podferry: subordinate ids are not used: ${messageOf(error)}`);
  return undefined;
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

/** Makes a pod's namespaces on this host. They last as long as this process. */
export async function makeNamespaces(helperShell: HelperShell, wishes: NamespaceWishes): Promise<PodNamespaces> {
  const { hostname, sharesProcesses, subordinateIds } = wishes;
  checkProcessor();
  const ofManyUsers = subordinateIds && (await startOwner(helperShell, subordinateIds).catch(withoutSubordinateIds));
  const owner = ofManyUsers ?? (await startOwner(helperShell));
  const shared: SharedNamespaces = {
    user: hold(owner.pid, 'user'),
    ipc: hold(owner.pid, 'ipc'),
    hasManyUsers: ofManyUsers !== undefined,
  };
  if (hostname !== undefined) {
    await owner.call('sethostname', hostname, Buffer.byteLength(hostname));
    shared.uts = hold(owner.pid, 'uts');
  }
  if (sharesProcesses) shared.pid = await startPause(helperShell, shared.user);
  const identities = new Identities(helperShell, shared, owner);
  return { shared, forIdentity: (ids) => identities.pathFor(ids) };
}
