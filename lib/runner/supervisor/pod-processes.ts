import { readdirSync } from 'node:fs';
import { descendants, sessionOf } from '../process/process-tree.js';
import type { ContainerRun } from './container-run.js';

/**
 * The pod's processes on this host: all below the runner, and all below its containers, as ranks are started by the
 * batch system. Without a PID namespace, a process whose parent has ended is still known by its session.
 */
export function podProcesses(runs: ContainerRun[]): number[] {
  const roots = runs.flatMap(({ running }) => running.roots());
  const all = readdirSync('/proc').map(Number).filter(Number.isInteger);
  const inSessions = all.filter((pid) => roots.includes(sessionOf(pid)));
  const known = [...new Set([...roots, ...inSessions])];
  return [...known, ...descendants([process.pid, ...known])];
}
