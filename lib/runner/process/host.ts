import { existsSync, mkdtempSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { RunPlan } from '../../pod-dir/plan.js';
import { DEFAULT_PATH, type ProgramStatus, argvOf, checkProgram, placesOf, siteEnv } from './command-line.js';
import type { HelperShell } from './helper-shell.js';
import { type Launcher, type Process, type Wiring, wiringOf } from './launcher.js';
import { findDescendant, signalIfAlive } from './process-tree.js';
import { startProcess } from './spawn.js';
import { onTerminal } from './terminal.js';

function look(path: string): ProgramStatus {
  const found = existsSync(path) && statSync(path);
  if (!found) return 'absent';
  return found.isFile() && (found.mode & 0o111) !== 0 ? 'runnable' : 'present';
}

/**
 * Runs commands on the host. Nothing can be mounted there, so `PODFERRY_MOUNTS` maps each mount path to its folder,
 * as JSON.
 */
export function hostLauncher(plan: RunPlan, helperShell: HelperShell): Launcher {
  return async ({ container, spec, mounts, stopSignal }) => {
    const cwd = container.workingDir ?? mkdtempSync(join(helperShell.scratch, 'home-'));
    const PODFERRY_MOUNTS = JSON.stringify(
      Object.fromEntries(mounts.map(({ destination, source }) => [destination, source])),
    );
    const env = {
      PATH: process.env.PATH ?? DEFAULT_PATH,
      HOME: cwd,
      PODFERRY_MOUNTS,
      ...siteEnv(plan),
      ...container.env,
    };
    const start = (argv: string[], { stdin, tty, size }: Wiring): Promise<Process> => {
      if (!existsSync(cwd)) throw new Error(`the working directory ${cwd} does not exist on the host`);
      const [program = ''] = argv;
      checkProgram(program, placesOf(program, env.PATH, cwd).map(look));
      return startProcess(helperShell, tty ? onTerminal({ argv, env, cwd }, size) : { argv, env, cwd }, stdin || tty);
    };
    const main = await start(argvOf(container), wiringOf(spec));
    const groups = new Set([main.pid]);
    const killAll = (): void => groups.forEach((pid) => signalIfAlive(-pid, 'SIGKILL'));
    return {
      ...main,
      exited: main.exited.finally(killAll),
      terminate() {
        const behindTerminal = spec.tty ? findDescendant(main.pid, () => true) : undefined;
        signalIfAlive(behindTerminal ?? main.pid, stopSignal ?? 'SIGTERM');
      },
      kill() {
        // Stopped first, or it could see its children die and exit with a code of its own.
        signalIfAlive(main.pid, 'SIGSTOP');
        main.kill();
      },
      async exec(command, wiring) {
        const started = await start(command, wiring);
        groups.add(started.pid);
        // The output closes with the last process that the command left running.
        started.stdout.once('close', () => void started.exited.then(() => groups.delete(started.pid)));
        return started;
      },
      roots: () => [...groups],
      release: () => '',
    };
  };
}
