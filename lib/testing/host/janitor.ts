// A program of its own. It reads "+PID" and "-PID" lines, and when its input ends, as it does however its parent goes,
// it kills the process groups still listed and removes the folder named by its argument.
import { readdirSync, readFileSync, readlinkSync, rmSync } from 'node:fs';
import { createInterface } from 'node:readline';

interface Process {
  pid: number;
  parent: number;
  name: string;
  cwd: string;
}

function inspect(pid: string): Process[] {
  try {
    const [, name = '', parent] = /\((.*)\) \S+ (\d+)/s.exec(readFileSync(`/proc/${pid}/stat`, 'utf8')) ?? [];
    return [{ pid: Number(pid), parent: Number(parent), name, cwd: readlinkSync(`/proc/${pid}/cwd`) }];
  } catch {
    return [];
  }
}

/** Slurm's job steps leave their daemon's process group, but keep their working directory in its folder. */
function jobProcesses(dir: string): number[] {
  const all = readdirSync('/proc').filter((entry) => /^\d+$/.test(entry)).flatMap(inspect);
  const withDescendants = ({ pid }: Process): number[] => [pid, ...all.filter(({ parent }) => parent === pid).flatMap(withDescendants)];
  return all.filter(({ name, cwd }) => name.startsWith('slurmstepd') && `${cwd}/`.startsWith(`${dir}/`)).flatMap(withDescendants);
}

function kill(pid: number): void {
  try {
    process.kill(pid, 'SIGKILL');
  } catch {
    // It has ended by itself.
  }
}

const [dir] = process.argv.slice(2);
if (dir === undefined) throw new Error('usage: janitor.js FOLDER');
const groups = new Set<number>();
for await (const line of createInterface({ input: process.stdin })) {
  if (line.startsWith('+')) groups.add(Number(line.slice(1)));
  else groups.delete(Number(line.slice(1)));
}
for (const group of groups) kill(-group);
jobProcesses(dir).forEach(kill);
rmSync(dir, { recursive: true, force: true, maxRetries: 10 });
