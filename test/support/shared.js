import { startControlPlane } from '#lib/testing/cluster/control-plane.js';

const started = [];

/** Starts something on first use, and keeps it until the end of the run. */
export function shared(start) {
  let starting;
  return () => {
    if (!starting) started.push(starting = start());
    return starting;
  };
}

/** The run's control plane. Use nodes and namespaces of your own in it, and never stop its API server. */
export const sharedCluster = shared(startControlPlane);

export const mochaHooks = {
  async afterAll() {
    for (const starting of started.splice(0).reverse()) await (await starting.catch(() => undefined))?.stop();
  },
};
