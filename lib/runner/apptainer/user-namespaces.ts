import { readFileSync } from 'node:fs';
import { messageOf } from '../../common/logger.js';
import { errnoOf } from '../../pod-dir/files.js';
import { SyscallProcess } from '../kernel/syscall-process.js';
import type { HelperShell } from '../process/helper-shell.js';
import type { Ids } from './identity.js';
import { OTHER_IDS } from './subordinate-ids.js';

/*
 * A pod has one user namespace, in which the job's account is root. It owns all the pod's other namespaces and mounts,
 * and only the runner's own helpers run in it. Root's containers run in one further in, from where no capability can
 * undo what was set up for them. Each other user has one inside root's, so that root can debug its processes.
 */

export const ROOT: Ids = { uid: 0, gid: 0 };

/** The pod's own user namespace. */
export interface PodUserNamespace {
  /** Its path. */
  user: string;
  /** Whether it has ids besides root's. */
  hasManyUsers: boolean;
}

const isRoot = ({ uid, gid }: Ids): boolean => uid === 0 && gid === 0;
const keyOf = ({ uid, gid }: Ids): string => `${uid}:${gid}`;

/** Whether a container with these ids can really change to another user. */
export const canChangeUser = ({ hasManyUsers }: PodUserNamespace, ids: Ids): boolean => hasManyUsers && isRoot(ids);

/** Goes before a command to run it as root of the pod's user namespace. */
export const asOwnerOf = ({ user }: PodUserNamespace): string[] => [
  'nsenter',
  `--user=${user}`,
  '--preserve-credentials',
  '--',
];

function isSwitchedOn(sysctl: string): boolean {
  try {
    return readFileSync(`/proc/sys/${sysctl.replaceAll('.', '/')}`, 'latin1').trim() !== '0';
  } catch {
    return false;
  }
}

/** For a failure to make a user namespace: names the setting of the host that is in the way. */
export function refusal(error: unknown): unknown {
  if (errnoOf(error) === undefined) return error;
  const appArmor = 'kernel.apparmor_restrict_unprivileged_userns';
  const remedy = isSwitchedOn(appArmor)
    ? `set ${appArmor} to 0`
    : 'allow them (user.max_user_namespaces, kernel.unprivileged_userns_clone)';
  return new Error(
    `the compute node refuses user namespaces (${messageOf(error)}), and a set-uid Apptainer is no substitute: ` +
      `ask the site to ${remedy}`,
  );
}

/** Without privilege a process can map only its own ids. */
export async function mapOwnIds(helper: SyscallProcess, inside: Ids, outside: Ids): Promise<void> {
  // The writes reach the kernel in this order, as they must.
  await Promise.all([
    helper.writeFile('/proc/self/setgroups', 'deny'),
    helper.writeFile('/proc/self/uid_map', `${inside.uid} ${outside.uid} 1`),
    helper.writeFile('/proc/self/gid_map', `${inside.gid} ${outside.gid} 1`),
  ]);
}

/**
 * The user namespaces that give containers their ids. A process stays in each, since one that sets up a container
 * cannot open the runner's descriptors.
 */
export class Identities {
  readonly #helperShell: HelperShell;
  readonly #pod: PodUserNamespace;
  readonly #holders = new Map<string, Promise<SyscallProcess>>();

  /** `helper` is in the pod's user namespace, and has done its work there. It goes on to hold root's. */
  constructor(helperShell: HelperShell, pod: PodUserNamespace, helper: SyscallProcess) {
    this.#helperShell = helperShell;
    this.#pod = pod;
    void this.#remember(ROOT, this.#moveInward(helper, ROOT));
  }

  /** The namespace of all containers with these ids, as a path in the host's /proc. */
  async pathFor(ids: Ids): Promise<string> {
    const { pid } = await (this.#holders.get(keyOf(ids)) ?? this.#remember(ids, this.#startHolder(ids)));
    return `/proc/${pid}/ns/user`;
  }

  #remember(ids: Ids, holder: Promise<SyscallProcess>): Promise<SyscallProcess> {
    const forget = (): boolean => this.#holders.delete(keyOf(ids));
    this.#holders.set(keyOf(ids), holder);
    holder.then(({ process }) => process.exited).then(forget, forget);
    return holder;
  }

  async #startHolder(ids: Ids): Promise<SyscallProcess> {
    const outer = isRoot(ids) ? this.#pod.user : await this.pathFor(ROOT);
    return this.#moveInward(await this.#startIn(outer), ids);
  }

  async #startIn(namespace: string): Promise<SyscallProcess> {
    const helper = await SyscallProcess.start(this.#helperShell, 'podferry-namespaces');
    try {
      await helper.enter(namespace);
      return helper;
    } catch (error) {
      helper.close();
      throw error;
    }
  }

  async #moveInward(holder: SyscallProcess, ids: Ids): Promise<SyscallProcess> {
    try {
      await holder.unshare('user');
      await (canChangeUser(this.#pod, ids) ? this.#mapAllIds(holder) : mapOwnIds(holder, ids, ROOT));
      return holder;
    } catch (error) {
      holder.close();
      throw refusal(error);
    }
  }

  /** Only a process of the outer namespace may map more than one id. */
  async #mapAllIds({ pid }: SyscallProcess): Promise<void> {
    const outer = await this.#startIn(this.#pod.user);
    const map = (file: string): Promise<void> => outer.writeFile(`/proc/${pid}/${file}`, `0 0 1\n1 1 ${OTHER_IDS}`);
    await Promise.all([map('uid_map'), map('gid_map')]).finally(() => outer.close());
  }
}
