import { existsSync, mkdirSync, readFileSync, readdirSync, rmdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const ROOT = '/sys/fs/cgroup';

/** One hierarchy of cgroups, and this process's place in it. */
interface Hierarchy {
  mountPoint: string;
  /** The arguments of `mount`, up to the mount point. */
  mountArguments: string;
  own: string;
}

function hierarchies(): Hierarchy[] {
  const lines = readFileSync('/proc/self/cgroup', 'utf8').trim().split('\n');
  const all = lines.map((line) => {
    const [, controllers = '', path = ''] = line.split(':');
    const folder = controllers.replace('name=', '') || (lines.length === 1 ? '' : 'unified');
    const options = controllers.startsWith('name=') ? `none,${controllers}` : controllers;
    const mountArguments = controllers ? `-t cgroup -o ${options} cgroup` : '-t cgroup2 cgroup2';
    return { mountPoint: join(ROOT, folder), mountArguments, own: join(ROOT, folder, path) };
  });
  return all.filter(({ own }) => existsSync(own));
}

/** Makes a cgroup of this name under this process's own, in every hierarchy, and gives their folders. */
export function makeCgroups(name: string): string[] {
  return hierarchies().map(({ own }) => {
    mkdirSync(join(own, name));
    // In version 1, a new cpuset is empty and takes no process.
    for (const file of own.includes('/cpuset') ? ['cpuset.cpus', 'cpuset.mems'] : []) {
      writeFileSync(join(own, name, file), readFileSync(join(own, file)));
    }
    return join(own, name);
  });
}

/** Shell lines that, in new cgroup and mount namespaces, show those cgroups as the roots. */
export function remountSteps(): string[] {
  const all = hierarchies();
  const mounts = all.flatMap(({ mountPoint, mountArguments }) => [
    `mkdir -p ${mountPoint}`,
    `mount ${mountArguments} ${mountPoint}`,
  ]);
  // In version 2, a cgroup that holds processes cannot give controllers to its children.
  const leaveRoot = [
    `mkdir ${ROOT}/daemons`,
    `for pid in $(cat ${ROOT}/cgroup.procs); do echo $pid > ${ROOT}/daemons/cgroup.procs || true; done`,
  ];
  return [
    `umount --recursive --lazy ${ROOT}`,
    `mount -t tmpfs tmpfs ${ROOT}`,
    ...mounts,
    ...(all.length === 1 ? leaveRoot : []),
  ];
}

function removeCgroup(folder: string): void {
  const children = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  for (const { name } of children) removeCgroup(join(folder, name));
  rmdirSync(folder);
}

/** Removes what `makeCgroups` made under this name. False while processes are still in it. */
export function removeCgroups(name: string): boolean {
  try {
    for (const { own } of process.getuid?.() === 0 ? hierarchies() : [])
      if (existsSync(join(own, name))) removeCgroup(join(own, name));
    return true;
  } catch {
    return false;
  }
}
