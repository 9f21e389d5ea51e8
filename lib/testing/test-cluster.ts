import { startControlPlane } from './cluster/control-plane.js';

/** A real Kubernetes control plane on loopback, with no nodes. */
export interface TestCluster {
  /** The path of an administrator's kubeconfig. */
  readonly kubeconfig: string;
  /** The path of a kubectl that suits the API server. */
  readonly kubectl: string;
  /** Ends its processes and removes its files, which also happens if this process dies. May be called again. */
  stop(this: void): Promise<void>;
}

/**
 * Starts etcd, the API server, the controller manager and the scheduler, and resolves once pods can be created in
 * `default`.
 * The programs come from `KUBEBUILDER_ASSETS` or `PATH`, or else are installed once into `~/.cache/podferry`, with
 * progress on stderr.
 * Needs Linux. Any number of clusters can run at once. A node in it must advertise the address 127.0.0.1.
 */
export async function startTestCluster(): Promise<TestCluster> {
  const plane = await startControlPlane();
  return { kubeconfig: plane.kubeconfig, kubectl: plane.kubectl, stop: () => plane.stop() };
}
