// The program that a job runs, bundled into runner.cjs: one file loads in a fraction of the time, and an upgrade cannot change half of it.
// The bundle turns each `import()` into a `require`, which spares it the start of Node's module loader.
// `runner.cjs POD_DIRECTORY` runs a pod, and `runner.cjs --rank FOLDER` one rank of a container.
import { existsSync, realpathSync } from 'node:fs';
import { messageOf } from '../common/logger.js';
import { PodRunner } from './supervisor/pod-runner.js';

async function runPod(directory: string): Promise<number> {
  if (!existsSync(directory))
    throw new Error(
      `${directory} is not on this host: the pod was deleted, or the folder is not on a shared file system`,
    );
  const runner = new PodRunner(realpathSync(directory));
  // SIGURG is ignored by default, so one that comes before this line does no harm.
  process.on('SIGURG', () => runner.warn());
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(signal, () => runner.terminate(signal));
  process.on('uncaughtException', (error) => runner.crash(error));
  return (await runner.run()) ? 0 : 1;
}

async function main([first, folder = '']: string[]): Promise<number> {
  if (first === undefined) throw new Error('usage: node runner.cjs POD_DIRECTORY');
  // Containers inherit it, and a job's own may be anything.
  process.umask(0o022);
  // Without a listener, SIGUSR1 would open Node's debugger to everyone on the host.
  process.on('SIGUSR1', () => undefined);
  return first === '--rank' ? (await import('./ranks/rank.js')).runRank(folder) : runPod(first);
}

main(process.argv.slice(2)).then(
  (code) => process.exit(code),
  (error: unknown) => {
    console.error(`podferry: ${messageOf(error)}`);
    process.exit(1);
  },
);
