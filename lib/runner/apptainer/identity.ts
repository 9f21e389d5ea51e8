import type { Container, Pod } from '../../provider/index.js';
import { CannotCreate } from '../process/launcher.js';
import { podRef } from '../wording.js';

export interface Ids {
  uid: number;
  gid: number;
}

/** Who a container's processes see themselves as. To the host they are the job's account. */
export interface Identity extends Ids {
  home: string;
}

/** A user and a group by name or number. An empty user is root, and an empty group the user's own. */
export interface WantedUser {
  user: string;
  group: string;
}

/** The text of an image's /etc/passwd and /etc/group. */
export interface AccountTables {
  passwd: string;
  group: string;
}

export const accountIds = (): Ids => ({ uid: process.getuid?.() ?? 0, gid: process.getgid?.() ?? 0 });

const isNumber = (text: string): boolean => /^\d+$/.test(text);

const rowsOf = (table: string): string[][] =>
  table
    .split('\n')
    .filter(Boolean)
    .map((line) => line.split(':'));

function idOf(name: string, rows: string[][], kind: string): number {
  const id = isNumber(name) ? name : rows.find(([entry]) => entry === name)?.[2];
  if (id === undefined)
    throw new CannotCreate('CreateContainerError', `the image's ${kind} "${name}" is not in the image`);
  return Number(id);
}

/** Throws, as the kubelet does, if `runAsNonRoot` is set and the container would be root or might be. */
export function checkNonRoot(pod: Pod, spec: Container, imageUser = ''): void {
  const { runAsUser, runAsNonRoot } = { ...pod.spec.securityContext, ...spec.securityContext };
  const { user } = parseUser(imageUser);
  const refuse = (cause: string): never => {
    throw new CannotCreate('CreateContainerConfigError', `${cause} (pod: "${podRef(pod)}", container: ${spec.name})`);
  };
  if (!runAsNonRoot || runAsUser) return;
  if (runAsUser === 0) refuse("container's runAsUser breaks non-root policy");
  if (Number(user) === 0) refuse('container has runAsNonRoot and image will run as root');
  if (!isNumber(user))
    refuse(`container has runAsNonRoot and image has non-numeric user (${user}), cannot verify user is non-root`);
}

/** Looks up a user and a group, by name or number, in the image's tables. */
export function identityOfUser(tables: AccountTables, { user, group }: WantedUser): Identity {
  const users = rowsOf(tables.passwd);
  const uid = user ? idOf(user, users, 'user') : 0;
  // Several names may have one number.
  const row = users.find(([name]) => name === user) ?? users.find(([, , id]) => id === String(uid));
  const [, , , primaryGroup, , home] = row ?? [];
  return { uid, gid: idOf(group || primaryGroup || '0', rowsOf(tables.group), 'group'), home: home || '/' };
}

/** Reads `user[:group]`. */
export function parseUser(text: string): WantedUser {
  const [user = '', group = ''] = text.split(':');
  return { user, group };
}

/** The security context wins over the image's user. */
export function wantedUser(pod: Pod, spec: Container, imageUser = ''): WantedUser {
  const { runAsUser, runAsGroup } = { ...pod.spec.securityContext, ...spec.securityContext };
  const { user, group } = parseUser(String(runAsUser ?? imageUser));
  return { user, group: String(runAsGroup ?? group) };
}
