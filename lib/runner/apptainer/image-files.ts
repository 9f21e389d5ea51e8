// What is added to a container's own copy of its image, so that programs work as they would with real users.
import { constants } from 'node:fs';
import { isWithin, mountsOf } from '../kernel/mount-table.js';
import type { SyscallProcess } from '../kernel/syscall-process.js';
import type { Identity } from './identity.js';

const APT_SETTINGS = '/etc/apt/apt.conf.d';

/** Leaves volumes alone. Where the root cannot be written, as when it is read-only, the container does without. */
async function append(init: SyscallProcess, path: string, line: string): Promise<void> {
  if (mountsOf(init).some(({ point }) => point !== '/' && isWithin(point, path))) return;
  const flags = constants.O_CREAT | constants.O_APPEND | constants.O_NOFOLLOW | constants.O_NONBLOCK;
  await init.writeFile(path, line, flags).catch(() => undefined);
}

/** apt downloads as a user of its own, and gives up when it finds that the change to it was only pretended. */
export async function keepAptAsRoot(init: SyscallProcess): Promise<void> {
  if (!(await init.mayAccess(APT_SETTINGS))) return;
  await append(init, `${APT_SETTINGS}/99podferry`, 'APT::Sandbox::User "root";\n');
}

/** PyTorch and ssh fail for a user without a name, and no image knows the job's account. */
export async function nameAccount(init: SyscallProcess, passwd: string, { uid, gid, home }: Identity): Promise<void> {
  if (new RegExp(`^[^:\n]*:[^:\n]*:${uid}:`, 'm').test(passwd)) return;
  const lineBreak = /[^\n]$/.test(passwd) ? '\n' : '';
  await append(init, '/etc/passwd', `${lineBreak}podferry:x:${uid}:${gid}::${home}:/bin/sh\n`);
}
