import { closeSync, openSync } from 'node:fs';
import type { Cause } from '../../provider/index.js';
import type { HelperShell } from '../process/helper-shell.js';
import type { Process, RunningContainer } from '../process/launcher.js';
import { killInMountNamespace, signalIfAlive } from '../process/process-tree.js';
import { type ContainerEntry, enter } from './enter.js';
import type { MessageFile } from './message-file.js';

/** A container that other processes on its host can enter too. */
export interface EnterableContainer extends RunningContainer {
  entry: ContainerEntry;
  hasExited(): boolean;
}

/** What a start leaves behind. */
export interface StartedContainer {
  process: Process;
  entry: ContainerEntry;
  message: MessageFile;
  writableLayer: string;
  warnings: Cause[];
  stopSignal?: number;
}

/** In a PID namespace that others share, the end of a command does not end what it started. Its mounts tell which. */
export function killLeftoversAtExit(pid: number, exited: Promise<unknown>): void {
  const namespace = openSync(`/proc/${pid}/ns/mnt`, 'r');
  void exited.then(() => {
    killInMountNamespace(`/proc/self/fd/${namespace}`);
    closeSync(namespace);
  });
}

export function runningContainer(helperShell: HelperShell, started: StartedContainer): EnterableContainer {
  const { process, entry, message, writableLayer, warnings, stopSignal } = started;
  const roots = new Set([entry.pid]);
  let hasExited = false;
  void process.exited.then(() => {
    hasExited = true;
  });
  const signal = (name: NodeJS.Signals | number): void => {
    if (!hasExited) signalIfAlive(entry.pid, name);
  };
  return {
    ...process,
    entry,
    writableLayer,
    warnings,
    hasExited: () => hasExited,
    terminate: () => signal(stopSignal ?? 'SIGTERM'),
    kill: () => signal('SIGKILL'),
    async exec(command, wiring) {
      if (hasExited) throw new Error('the container has ended');
      const execution = await enter(helperShell, entry, command, wiring);
      roots.add(execution.pid);
      void execution.exited.then(() => roots.delete(execution.pid));
      return execution;
    },
    roots: () => [...roots],
    release: () => message.take(),
  };
}
