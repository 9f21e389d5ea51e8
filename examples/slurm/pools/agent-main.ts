// The program of a pool's allocation, bundled into agent.cjs: `agent.cjs POOL_FOLDER ALLOCATION`.
import pRetry, { type Options } from 'p-retry';
import { Agent } from './agent.js';
import { openPoolFolder, type PoolFolder } from './format.js';
import type { AllocationPlan, AllocationStart } from './records.js';

/** An allocation that has waited its turn in the queue is not given up at once for a disk that is full or away. */
const DISK_RETRY: Options = {
  retries: 60,
  factor: 1,
  minTimeout: 1000,
  onFailedAttempt({ error, attemptNumber }) {
    if (attemptNumber === 1) console.error(`podferry: waiting for the shared folder: ${error.message}`);
  },
};

async function readPlan({ jobs }: PoolFolder, allocation: string): Promise<AllocationPlan> {
  const plan = await jobs.read(allocation, 'plan');
  if (!plan) throw new Error(`cannot read the plan of allocation ${allocation} in ${jobs.path}`);
  return plan;
}

async function main([path = '', allocation = '']: string[]): Promise<void> {
  // Without a listener, SIGUSR1 would open Node's debugger to everyone on the host.
  process.on('SIGUSR1', () => undefined);
  const folder = openPoolFolder(path);
  const plan = await pRetry(() => readPlan(folder, allocation), DISK_RETRY);
  const start: AllocationStart = { id: process.env.SLURM_JOB_ID, at: Date.now() };
  const isFirst = await pRetry(() => folder.jobs.write(`${allocation}.start`, start), DISK_RETRY);
  if (!isFirst) throw new Error('this allocation has been withdrawn, or has run before');

  const agent = new Agent(folder, allocation, plan);
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(signal, () => agent.end());
  process.on('SIGURG', () => agent.warn());
  // The process then lasts as long as its steps do.
  await agent.run();
}

main(process.argv.slice(2)).catch((error: Error) => {
  console.error(`podferry: ${error.message}`);
  process.exit(1);
});
