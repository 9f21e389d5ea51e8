// The program of a pool's allocation, bundled into agent.cjs: `agent.cjs POOL_FOLDER ALLOCATION`.
import { Agent } from './agent.js';
import { openPoolFolder } from './format.js';
import type { AllocationStart } from './records.js';

async function main([path = '', allocation = '']: string[]): Promise<void> {
  // Without a listener, SIGUSR1 would open Node's debugger to everyone on the host.
  process.on('SIGUSR1', () => undefined);
  const folder = openPoolFolder(path);
  const plan = await folder.jobs.read(allocation, 'plan');
  if (!plan) throw new Error(`cannot read the plan of allocation ${allocation} in ${path}`);
  const start: AllocationStart = { id: process.env.SLURM_JOB_ID, at: Date.now() };
  if (!(await folder.jobs.write(`${allocation}.start`, start))) {
    throw new Error('this allocation has been withdrawn, or has run before');
  }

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
