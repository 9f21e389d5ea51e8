// The program that a job runs: `runner.cjs POD_DIRECTORY` runs a pod, and `runner.cjs --rank FOLDER` one rank of a
// container. Two more flags start the network's helpers.
// It is bundled into one file, which loads in a fraction of the time and cannot be half upgraded.
import { access } from 'node:fs/promises';
import { resolve } from 'node:path';
import { messageOf } from '../common/logger.js';
import { LOG_THREADS } from '../pod-dir/logs/writer.js';
import { PodRunner } from './supervisor/pod-runner.js';

/** For the files besides logs: the status, the heartbeat, updates and the like. */
const OTHER_THREADS = 3;

/** Node makes its threads at the first call that needs one. The variable is not meant for the runner's children. */
function startThreads(): void {
  process.env.UV_THREADPOOL_SIZE = String(LOG_THREADS + OTHER_THREADS);
  access('/').catch(() => undefined);
  delete process.env.UV_THREADPOOL_SIZE;
}

async function runPod(directory: string): Promise<number> {
  startThreads();
  const runner = new PodRunner(resolve(directory));
  // SIGURG is ignored by default, so one that comes before this line does no harm.
  process.on('SIGURG', () => runner.warn());
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(signal, () => runner.terminate(signal));
  process.on('uncaughtException', (error) => runner.crash(error));
  const { isWell, isStuck } = await runner.run();
  // An ordinary exit would wait for the thread that hangs.
  if (isStuck) process.kill(process.pid, 'SIGKILL');
  return isWell ? 0 : 1;
}

async function main([first, folder = '']: string[]): Promise<number> {
  if (first === undefined) throw new Error('usage: node runner.cjs POD_DIRECTORY');
  // They are the job's output file, on a disk that may be full. That must cost only the message.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);
  // Containers inherit it, and a job's own may be anything.
  process.umask(0o022);
  // Without a listener, SIGUSR1 would open Node's debugger to everyone on the host.
  process.on('SIGUSR1', () => undefined);
  if (first === '--rank') return (await import('./ranks/rank.js')).runRank(folder);
  if (first === '--network-agent') return (await import('./network/agent.js')).runAgent();
  if (first === '--network-check') return (await import('./network/check.js')).checkNetwork();
  return runPod(first);
}

main(process.argv.slice(2)).then(
  (code) => process.exit(code),
  (error: unknown) => {
    console.error(`podferry: ${messageOf(error)}`);
    process.exit(1);
  },
);
