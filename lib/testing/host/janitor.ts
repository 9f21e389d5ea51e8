// A program of its own. It reads "+PID" and "-PID" lines, and when its input ends, as it does however its parent goes,
// it kills the process groups still listed and the jobs that they started, and removes the folder that it was given.
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { basename } from 'node:path';
import { createInterface } from 'node:readline';
import { pause } from '../../common/time.js';
import { removeTree } from '../../pod-dir/remove-tree.js';
import { removeCgroups } from '../network/cgroups.js';

const ROUNDS = 30;
/** A kubelet's containers take a while to end. */
const CGROUP_ROUNDS = 300;
const ROUND_MS = 100;
const HELPER_SHELL = /\0podferry-(keeper|helper[\w-]*)\0/;

interface Process {
  pid: number;
  parent: number;
  /** Whether a daemon of the folder started it. */
  isJob: boolean;
  /** A runner's helper, which removes the pod's secrets once the runner has gone, and then ends. */
  isHelperShell: boolean;
}

/** Jobs leave their daemon's process group. Slurm's steps keep its working directory, and runners its TMPDIR. */
function inspect(pid: string, dir: string): Process[] {
  try {
    const read = (file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');
    const [, name = '', parent] = /\((.*)\) \S+ (\d+)/s.exec(read('stat')) ?? [];
    const isStep = name.startsWith('slurmstepd') && `${readlinkSync(`/proc/${pid}/cwd`)}/`.startsWith(`${dir}/`);
    const isJob = isStep || read('environ').split('\0').includes(`TMPDIR=${dir}`);
    const isHelperShell = HELPER_SHELL.test(read('cmdline'));
    return [{ pid: Number(pid), parent: Number(parent), isJob, isHelperShell }];
  } catch {
    return [];
  }
}

function jobProcesses(dir: string): Process[] {
  const all = readdirSync('/proc')
    .filter((entry) => /^\d+$/.test(entry))
    .flatMap((pid) => inspect(pid, dir));
  const withDescendants = (each: Process): Process[] => [
    each,
    ...(each.isHelperShell ? [] : all.filter(({ parent }) => parent === each.pid).flatMap(withDescendants)),
  ];
  const helperShells = new Set(all.filter(({ isHelperShell }) => isHelperShell).map(({ pid }) => pid));
  return all.filter(({ isJob, parent }) => isJob && !helperShells.has(parent)).flatMap(withDescendants);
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
for (let round = 1; round <= ROUNDS; round += 1) {
  const left = jobProcesses(dir);
  if (left.length === 0) break;
  for (const { pid, isHelperShell } of left) if (!isHelperShell || round === ROUNDS) kill(pid);
  await pause(ROUND_MS);
}
for (let round = 1; round <= CGROUP_ROUNDS && !removeCgroups(basename(dir)); round += 1) await pause(ROUND_MS);
await removeTree(dir);
