import type { Logger, Pod } from '../../provider/index.js';

/** What a `PodAmender` may use. */
export interface AmendContext {
  signal: AbortSignal;
  logger: Logger;
  /** Reads the annotations of the pod's ServiceAccount from the API server. */
  accountAnnotations(): Promise<Record<string, string>>;
}

/**
 * Changes a pod, for this node only, before it is resolved: add env, volumes or mounts to the private copy that it is
 * given. It runs at each try to start the pod and after the node restarts, so the same pod must give the same result.
 * Throw a `Rejected` error to fail the pod; any other error is shown on the pod and retried.
 */
export type PodAmender = (pod: Pod, ctx: AmendContext) => void | Promise<void>;
