/** An optional method that the contract suite has cases for. Those of `createVolume` cover `deleteVolume`. */
export type OptionalHook =
  | 'features'
  | 'backendId'
  | 'createVolume'
  | 'stopPod'
  | 'updatePod'
  | 'watchPods'
  | 'nodeStatus'
  | 'logs'
  | 'exec'
  | 'attach'
  | 'portForward'
  | 'stats';

/** Fits the contract suite to a backend. */
export interface ContractOptions {
  /** The hooks to test; a missing one fails. Default: all, and those that the provider lacks show as pending. */
  hooks?: OptionalHook[];
  /**
   * The image of every container. It needs `sh`, `sleep` and `cat`, and `busybox` for `portForward` on another host.
   * Default `busybox`.
   */
  image?: string;
  /**
   * False for a provider that only pretends to run containers: nothing is then expected of their commands. Default
   * true.
   */
  runsCommands?: boolean;
  /**
   * A folder that pods can write at the same path, mounted as `hostPath` if the provider has that feature.
   * With it the suite counts real starts and sees that deleted pods have stopped. Without it, it goes by the provider's
   * reports.
   */
  sharedDir?: string;
  /** How long the backend may take over each step. Default 60. */
  timeoutSeconds?: number;
  /** Declares a case. Default: the global `it`. Cases share nothing, so they may run at the same time. */
  it?: (title: string, body: () => Promise<void>) => unknown;
}
