import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { promisify } from 'node:util';

/** The ids besides root's that images use: up to `nobody`, and one more. */
export const OTHER_IDS = 65535;

/** The first of the host's user ids and group ids that the account may give to its containers. */
export interface SubordinateIds {
  uid: number;
  gid: number;
}

function firstOfRange(file: string): number | undefined {
  const { username, uid } = userInfo();
  const rows = readFileSync(file, 'utf8').split('\n');
  const ranges = rows.map((row) => row.trim().split(':'));
  const own = ranges.find(
    ([owner, , count]) => (owner === username || owner === String(uid)) && Number(count) >= OTHER_IDS,
  );
  return own && Number(own[1]);
}

/** The account's ranges, if it has both and they are large enough. */
export function subordinateIds(): SubordinateIds | undefined {
  try {
    const [uid, gid] = [firstOfRange('/etc/subuid'), firstOfRange('/etc/subgid')];
    return uid === undefined || gid === undefined ? undefined : { uid, gid };
  } catch {
    // The host has no such files, or does not know the account by name.
    return undefined;
  }
}

/** Has the host's set-uid helpers map a process's root to the account, and all other ids to its ranges. */
export async function mapSubordinateIds(pid: number, first: SubordinateIds): Promise<void> {
  const map = (helper: string, own: number | undefined, start: number): Promise<unknown> =>
    promisify(execFile)(helper, [pid, 0, own, 1, 1, start, OTHER_IDS].map(String));
  await Promise.all([map('newuidmap', process.getuid?.(), first.uid), map('newgidmap', process.getgid?.(), first.gid)]);
}
