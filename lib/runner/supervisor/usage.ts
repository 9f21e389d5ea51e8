import { readFile } from 'node:fs/promises';
import type { ContainerStats } from '../../provider/index.js';
import { descendants, statFields } from '../process/process-tree.js';
import type { ContainerRun } from './container-run.js';

/** USER_HZ, which is the same on every Linux. */
const TICKS_PER_SECOND = 100;
/** The time of a process that ends unreaped by the container drops out of the sum, but the total must never fall. */
const highestCpu = new WeakMap<ContainerRun, number>();

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

/** User and system time of the process and of the children it has reaped. */
const cpuTicks = (pid: number): number => sum(statFields(pid).slice(11, 15).map(Number));

/** The proportional set size, which counts pages that processes share once among them. */
async function memoryBytes(pid: number): Promise<number> {
  const text = await readFile(`/proc/${pid}/smaps_rollup`, 'latin1').catch(() => '');
  return 1024 * Number(/^Pss:\s+(\d+)/m.exec(text)?.[1] ?? 0);
}

/** Measures a container's processes on this host. Gives nothing where the host does not tell. */
export async function measure(run: ContainerRun): Promise<ContainerStats[]> {
  const roots = run.running.roots();
  const pids = [...roots, ...descendants(roots)];
  const time = new Date().toISOString();
  const cpuSeconds = Math.max(highestCpu.get(run) ?? 0, sum(pids.map(cpuTicks)) / TICKS_PER_SECOND);
  highestCpu.set(run, cpuSeconds);
  const memory = sum(await Promise.all(pids.map(memoryBytes)));
  return memory > 0 ? [{ name: run.spec.name, time, cpuSeconds, memoryBytes: memory }] : [];
}
