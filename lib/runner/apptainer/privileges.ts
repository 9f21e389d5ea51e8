import type { Cause, Container } from '../../provider/index.js';
import { PR, type SyscallName } from '../kernel/abi.js';
import { skipCalls } from '../kernel/seccomp.js';
import { type SyscallProcess, tolerate } from '../kernel/syscall-process.js';

/** In the order of their numbers. */
const CAPABILITIES = `
  CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE NET_BIND_SERVICE
  NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN
  SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE
  MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE`
  .trim()
  .split(/\s+/);

/** What containerd gives a container that asks for nothing. */
const DEFAULT_CAPABILITIES = `
  CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE NET_RAW SYS_CHROOT MKNOD AUDIT_WRITE
  SETFCAP`
  .trim()
  .split(/\s+/);

/** The kernel honours these only outside user namespaces, or in the one that owns the network. */
const HOST_CAPABILITIES = `
  LINUX_IMMUTABLE NET_ADMIN NET_RAW IPC_LOCK SYS_MODULE SYS_RAWIO SYS_PACCT SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME
  SYS_TTY_CONFIG AUDIT_CONTROL MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF`
  .trim()
  .split(/\s+/);

/** The calls that fail with only one user, by the capability that would allow them. */
const CALLS_ON_OTHER_USERS: Record<string, SyscallName[]> = {
  CHOWN: ['chown', 'fchown', 'lchown', 'fchownat'],
  SETUID: ['setuid', 'setreuid', 'setresuid', 'setfsuid'],
  SETGID: ['setgid', 'setregid', 'setresgid', 'setfsgid', 'setgroups'],
};

/** Every file of an image or a volume belongs to root, so a user that root turns into needs these to write its own. */
const KEPT_BY_OTHER_USERS = ['DAC_OVERRIDE', 'FOWNER'];

const CAPABILITY_VERSION_3 = 0x20080522;
const SECBIT_NO_SETUID_FIXUP = 4;
const AMBIENT_RAISE = 2;

/** What the processes of a container may do. */
export interface Privileges {
  /** The bounding set, all of which root has. */
  capabilities: string[];
  noNewPrivileges: boolean;
  /** What comes of `chown` and `setuid` to another user: they take effect, they only succeed, or they fail. */
  otherUsers: 'real' | 'pretended' | 'refused';
}

const normal = (names: string[] = []): string[] => names.map((name) => name.toUpperCase().replace(/^CAP_/, ''));

/** As containerd reads them: in either case, `ALL` before single names, and an unknown name is passed over. */
function capabilitiesOf({ securityContext }: Container): string[] {
  const added = normal(securityContext?.capabilities?.add);
  const dropped = normal(securityContext?.capabilities?.drop);
  const base = added.includes('ALL') ? CAPABILITIES : DEFAULT_CAPABILITIES;
  const wanted = dropped.includes('ALL') ? added : [...base, ...added];
  return CAPABILITIES.filter((name) => wanted.includes(name) && !dropped.includes(name));
}

export function privilegesOf(spec: Container, uid: number, canChangeUser: boolean): Privileges {
  const asRoot = canChangeUser ? 'real' : 'pretended';
  return {
    capabilities: capabilitiesOf(spec),
    noNewPrivileges: spec.securityContext?.allowPrivilegeEscalation === false,
    otherUsers: uid === 0 ? asRoot : 'refused',
  };
}

/** Names the capabilities that a container adds in vain. */
export function capabilityWarnings({ securityContext }: Container): Cause[] {
  const names = normal(securityContext?.capabilities?.add).filter((name) => HOST_CAPABILITIES.includes(name));
  if (names.length === 0) return [];
  const message = `capabilities.add has no effect for ${names.join(', ')}: the job's account lacks that privilege`;
  return [{ reason: 'CapabilityIgnored', message }];
}

/** Lets these capabilities pass through `setuid` and the `exec` that follows it. */
async function keepAcrossUsers(target: SyscallProcess, names: string[]): Promise<void> {
  const numbers = names.map((name) => CAPABILITIES.indexOf(name));
  const inheritable = numbers.reduce((mask, number) => mask | (1 << number), 0);
  const header = Uint32Array.of(CAPABILITY_VERSION_3, 0);
  // Effective, permitted and inheritable, for the first 32 capabilities and then for the rest.
  const sets = Uint32Array.of(~0, ~0, inheritable, 0, 0, 0);
  await target.call('capset', Buffer.from(header.buffer), Buffer.from(sets.buffer));
  await target.call('prctl', PR.SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0);
  for (const number of numbers) await target.call('prctl', PR.CAP_AMBIENT, AMBIENT_RAISE, number, 0, 0);
}

/** Limits a process that has just entered a container's user namespace. The limits take hold when it executes. */
export async function restrict(target: SyscallProcess, privileges: Privileges): Promise<void> {
  const { capabilities, noNewPrivileges, otherUsers } = privileges;
  const isHeld = (name: string): boolean => capabilities.includes(name);
  if (otherUsers === 'real') await keepAcrossUsers(target, KEPT_BY_OTHER_USERS.filter(isHeld));
  if (otherUsers === 'pretended') {
    const calls = capabilities.flatMap((name) => CALLS_ON_OTHER_USERS[name] ?? []);
    await skipCalls(target, calls);
  }
  // An older kernel does not know the latest capabilities.
  const drop = (name: string): Promise<unknown> =>
    target.call('prctl', PR.CAPBSET_DROP, CAPABILITIES.indexOf(name), 0, 0, 0).catch(tolerate('EINVAL'));
  await Promise.all(CAPABILITIES.filter((name) => !isHeld(name)).map(drop));
  if (noNewPrivileges) await target.call('prctl', PR.SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}
