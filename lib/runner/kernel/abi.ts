// The numbers of Linux's system call interface that the runner uses.

/** The order of the columns below. */
const PROCESSORS = ['x64', 'arm64', 'ppc64'];
const COLUMN = PROCESSORS.indexOf(process.arch);

const CALLS = {
  capset: [126, 91, 184],
  chdir: [80, 49, 12],
  chown: [92, undefined, 181],
  chroot: [161, 51, 61],
  close: [3, 57, 6],
  dup3: [292, 24, 316],
  execve: [59, 221, 11],
  faccessat: [269, 48, 298],
  fchown: [93, 55, 95],
  fchownat: [260, 54, 289],
  ioctl: [16, 29, 54],
  lchown: [94, undefined, 16],
  mkdirat: [258, 34, 287],
  mount: [165, 40, 21],
  openat: [257, 56, 286],
  pivot_root: [155, 41, 203],
  prctl: [157, 167, 171],
  read: [0, 63, 3],
  readlinkat: [267, 78, 296],
  rt_sigaction: [13, 134, 173],
  setfsgid: [123, 152, 139],
  setfsuid: [122, 151, 138],
  setgid: [106, 144, 46],
  setgroups: [116, 159, 81],
  sethostname: [170, 161, 74],
  setns: [308, 268, 350],
  setpgid: [109, 154, 57],
  setregid: [114, 143, 71],
  setresgid: [119, 149, 169],
  setresuid: [117, 147, 164],
  setreuid: [113, 145, 70],
  setsid: [112, 157, 66],
  setuid: [105, 146, 23],
  setxattr: [188, 5, 209],
  umount2: [166, 39, 52],
  unlinkat: [263, 35, 292],
  unshare: [272, 97, 282],
  write: [1, 64, 4],
};

export type SyscallName = keyof typeof CALLS;

/** A call's number on this processor, which may lack it. */
export const syscallNumber = (name: SyscallName): number | undefined => CALLS[name][COLUMN];

export function checkProcessor(): void {
  if (COLUMN < 0) throw new Error(`containers run on ${PROCESSORS.join(', ')}, and this host is ${process.arch}`);
}

/** How seccomp names this processor's calling convention. */
export const AUDIT_ARCH = [0xc000003e, 0xc00000b7, 0xc0000015][COLUMN] ?? 0;

/** Requests of `ioctl` for terminals. */
export const TIOC =
  process.arch === 'ppc64'
    ? { SPTLCK: 0x80045431, GPTN: 0x40045430, SCTTY: 0x540e, SWINSZ: 0x80087467 }
    : { SPTLCK: 0x40045431, GPTN: 0x80045430, SCTTY: 0x540e, SWINSZ: 0x5414 };

/** The flags of `unshare` and `setns`, by the namespace's name in /proc/PID/ns. */
export const CLONE = {
  mnt: 0x20000,
  uts: 0x4000000,
  ipc: 0x8000000,
  user: 0x10000000,
  pid: 0x20000000,
  net: 0x40000000,
};

/** Flags of `mount`. */
export const MS = {
  RDONLY: 0x1,
  NOSUID: 0x2,
  NODEV: 0x4,
  NOEXEC: 0x8,
  REMOUNT: 0x20,
  BIND: 0x1000,
  REC: 0x4000,
  PRIVATE: 0x40000,
  SLAVE: 0x80000,
};

/** Operations of `prctl`. */
export const PR = {
  SET_PDEATHSIG: 1,
  SET_DUMPABLE: 4,
  SET_SECCOMP: 22,
  CAPBSET_DROP: 24,
  SET_SECUREBITS: 28,
  SET_CHILD_SUBREAPER: 36,
  SET_NO_NEW_PRIVS: 38,
  CAP_AMBIENT: 47,
};

export const AT_FDCWD = -100;
export const AT_REMOVEDIR = 0x200;
export const MNT_DETACH = 2;
export const O_CLOEXEC = 0o2000000;
/** A descriptor that only names a file: opening it neither reads, blocks nor needs permission. */
export const O_PATH = 0o10000000;
