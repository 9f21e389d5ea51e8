import { startControlPlane } from '#lib/testing/cluster/control-plane.js';
import { startSandbox } from '#lib/testing/sandbox/assembly.js';
import { debianImage } from '#lib/testing/sandbox/debian-image.js';
import { testImages } from '#lib/testing/sandbox/images.js';
import { findTool } from '#lib/testing/tools/index.js';
import { findRuntime, OTHER_RUNTIMES } from './runtimes.js';

const started = [];

/** Starts something on first use, and keeps it until the end of the run. */
export function shared(start) {
  let starting;
  return () => {
    if (!starting) {
      starting = start();
      started.push(starting);
    }
    return starting;
  };
}

/** The run's control plane. Use nodes and namespaces of your own in it, and never stop its API server. */
export const sharedCluster = shared(startControlPlane);

/** For `startSandbox({ as })`: root may do what no site's user can, and so would hide faults. */
export const ORDINARY_ACCOUNT = process.getuid() === 0 ? 'nobody' : undefined;

/** The run's Slurm sandbox, whose Slurm forgets a job soon after it ends. Never kill or stop a part of it. */
export const sharedSandbox = shared(() =>
  startSandbox({
    provider: 'slurm',
    as: ORDINARY_ACCOUNT,
    debianImage: true,
    slurmSettings: { KillWait: 2, MinJobAge: 5 },
  }),
);

/**
 * Before a whole run, installs what is missing where no test's timeout is running. A test that lacks its tool then says
 * why.
 */
export async function mochaGlobalSetup() {
  if (process.env.npm_lifecycle_event !== 'test') return;
  await Promise.allSettled([
    testImages(),
    debianImage(),
    ...OTHER_RUNTIMES.map(findRuntime),
    ...['kubectl', 'helm', 'sbatch', 'docker-registry', 'sshd', 'promtool', 'newuidmap'].map((name) => findTool(name)),
  ]);
}

export const mochaHooks = {
  async afterAll() {
    for (const starting of started.splice(0).reverse()) await (await starting.catch(() => undefined))?.stop();
  },
};
