import type { ControlPlane } from '../cluster/control-plane.js';
import type { Account } from '../host/account.js';
import type { RealNode } from '../network/real-node.js';
import type { Backend, ProviderName } from './backends.js';
import type { TestSlurm, TestSlurmOptions } from './slurm.js';

export type SandboxRole = 'node' | 'executor';

export interface SandboxOptions {
  provider: ProviderName;
  /** Default: a temporary folder, which goes with the sandbox. */
  dir?: string;
  /** Whether the provider runs in an executor. Default: only `slurm` does. */
  link?: boolean;
  /** For root: the ordinary account that runs Slurm's jobs and the executor. */
  as?: string;
  /** For root: the cluster has a real kubelet, in namespaces of its own, and pods get the cluster network. */
  network?: boolean;
  /** With `as`: the account has a range of subordinate ids, as a site can give it. */
  subordinateIds?: boolean;
  /** With `slurm`: pods can also use the Debian image, which takes a minute to build the first time. */
  debianImage?: boolean;
  /** These three are merged into what the sandbox sets; lists replace. */
  providerOptions?: object;
  nodeOptions?: object;
  slurmSettings?: TestSlurmOptions['settings'];
  /** Gives up the start. */
  signal?: AbortSignal;
  onRestart?(role: SandboxRole, ending: string): void;
}

/** The content of sandbox.json. */
type Facts = Partial<Backend['facts']> & {
  kubeconfig: string;
  kubectl: string;
  node: string;
  clusterNode?: string;
  nodePid?: number;
  executorPid?: number;
  executorUrl?: string;
  executorTokenFile?: string;
  hostDir: string;
};

/** A running sandbox. Its process ids follow restarts. */
export type Sandbox = Facts & {
  cluster: ControlPlane;
  slurm: TestSlurm | undefined;
  providerOptions: object;
  logDir: string;
  /** Set with `network`. */
  realNode: RealNode | undefined;
  /** Set with `as`. What a test makes for pods to write in must be open to it. */
  account: Account | undefined;
  stop(): Promise<void>;
};
