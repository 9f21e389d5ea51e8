import { readFileSync } from 'node:fs';

function read(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

/** How many processes of this one's control group the kernel has killed for lack of memory; 0 where it does not say. */
export function oomKills(root = ''): number {
  const groups = read(`${root}/proc/self/cgroup`);
  const version1 = /^\d+:memory:(.*)$/m.exec(groups)?.[1];
  const file =
    version1 === undefined
      ? `${/^0::(.*)$/m.exec(groups)?.[1]}/memory.events`
      : `/memory${version1}/memory.oom_control`;
  return Number(/^oom_kill (\d+)$/m.exec(read(`${root}/sys/fs/cgroup${file}`))?.[1] ?? 0);
}
