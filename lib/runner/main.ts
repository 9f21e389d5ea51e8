// The program that a job runs: `node main.js POD_DIRECTORY`.
import { existsSync, realpathSync } from 'node:fs';
import { messageOf } from '../common/logger.js';
import { PodRunner } from './supervisor/pod-runner.js';

const [directory] = process.argv.slice(2);
if (directory === undefined || !existsSync(directory)) {
  console.error(`podferry: this host has no pod directory ${directory}: the pod was deleted, or the folder is not on a shared file system`);
  process.exit(2);
}

const runner = new PodRunner(realpathSync(directory));
// Containers inherit it, and a job's own may be anything.
process.umask(0o022);
process.on('SIGUSR2', () => runner.warn());
for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(signal, () => runner.terminate(signal));
// Without a listener, SIGUSR1 would open Node's debugger to everyone on the host.
process.on('SIGUSR1', () => undefined);
process.on('uncaughtException', (error) => runner.crash(error));
// The job's output may be on a full disk.
process.stderr.on('error', () => undefined);

process.exit(await runner.run().then((isWell) => (isWell ? 0 : 1), (error: unknown) => {
  console.error(`podferry: cannot claim the pod in ${directory}: ${messageOf(error)}`);
  return 1;
}));
