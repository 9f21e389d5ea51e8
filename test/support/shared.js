import { startControlPlane } from '#lib/testing/cluster/control-plane.js';
import { startSandbox } from '#lib/testing/sandbox/assembly.js';
import { testImages } from '#lib/testing/sandbox/images.js';
import { findTool } from '#lib/testing/tools/index.js';

const started = [];

/** Starts something on first use, and keeps it until the end of the run. */
export function shared(start) {
  let starting;
  return () => {
    if (!starting) started.push((starting = start()));
    return starting;
  };
}

/** The run's control plane. Use nodes and namespaces of your own in it, and never stop its API server. */
export const sharedCluster = shared(startControlPlane);

/** The run's Slurm sandbox, whose Slurm forgets a job soon after it ends. Never kill or stop a part of it. */
export const sharedSandbox = shared(() =>
  startSandbox({ provider: 'slurm', slurmSettings: { KillWait: 2, MinJobAge: 5 } }),
);

/** Before a whole run, installs what is missing where no test's timeout is running. A test that lacks its tool then says why. */
export async function mochaGlobalSetup() {
  if (process.env.npm_lifecycle_event !== 'test') return;
  await Promise.allSettled([
    testImages(),
    ...['kubectl', 'helm', 'sbatch', 'docker-registry', 'sshd'].map((name) => findTool(name)),
  ]);
}

export const mochaHooks = {
  async afterAll() {
    for (const starting of started.splice(0).reverse()) await (await starting.catch(() => undefined))?.stop();
  },
};
