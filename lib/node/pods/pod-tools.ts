import type { Logger, Pod, PodEvent } from '../../provider/index.js';
import type { KubeClient } from '../kube/client.js';
import type { EventRecorder } from '../kube/events.js';
import type { NodeNetwork } from '../network/index.js';
import type { Accounts } from '../resolve/accounts.js';
import type { PodAmender } from '../resolve/amender.js';
import type { Surroundings } from '../resolve/pod-resolver.js';
import type { Telemetry } from '../telemetry.js';
import type { NodeFacts } from './pod-state.js';
import type { ProviderCalls } from './provider-calls.js';
import type { ResolveLimiter } from './resolve-limiter.js';
import type { RestartBackoff } from './restart-backoff.js';
import type { Obstacle } from './status.js';
import type { WritePacer } from './write-pacer.js';

/** What the pod controller is given, and passes on to its workers. */
export interface PodServices {
  nodeName: string;
  /** The keys of the node's own taints. */
  taintKeys: string[];
  client: KubeClient;
  calls: ProviderCalls;
  events: EventRecorder;
  logger: Logger;
  telemetry: Telemetry;
  network: Pick<NodeNetwork, 'featuresFor' | 'admit' | 'follow' | 'forget' | 'amend'>;
  amenders: PodAmender[];
  /** What to tell a pod that was handed over, in view of its ServiceAccount's annotations. */
  accountWarnings(pod: Pod, account: Record<string, string>): PodEvent[];
}

/** What the workers of one node share. */
export interface PodTools extends PodServices {
  node: NodeFacts;
  surroundings: Surroundings;
  resolveLimiter: ResolveLimiter;
  /** `prompt` serves amenders, which a pod waits for; `gathered` serves checks that can share a read. */
  accounts: { prompt: Accounts; gathered: Accounts };
  backoff: RestartBackoff;
  pacer: WritePacer;
  /** Why no new pod may go to that backend, if there is a reason. */
  objectionTo(backend: string): Obstacle | undefined;
  /** Asks for a list of the provider's pods without waiting for the next regular one. */
  listSoon(): void;
  /** Says that a list which is under way may be out of date about a pod. */
  outdate(uid: string): void;
}
