import type { Telemetry } from '../telemetry.js';
import type { KubeClient } from '../kube/client.js';
import type { EventRecorder } from '../kube/events.js';
import type { Logger } from '../../provider/index.js';
import type { Accounts } from '../resolve/accounts.js';
import type { PodAmender } from '../resolve/amender.js';
import type { Surroundings } from '../resolve/pod-resolver.js';
import type { NodeFacts } from './pod-state.js';
import type { ProviderCalls } from './provider-calls.js';
import type { ResolveLimiter } from './resolve-limiter.js';

/** What the workers of one node share. */
export interface PodTools {
  nodeName: string;
  /** The keys of the node's own taints. */
  taintKeys: string[];
  node: NodeFacts;
  client: KubeClient;
  calls: ProviderCalls;
  events: EventRecorder;
  logger: Logger;
  telemetry: Telemetry;
  surroundings: Surroundings;
  turns: ResolveLimiter;
  amenders: PodAmender[];
  /** `prompt` serves amenders, which a pod waits for; `gathered` serves checks that can share a read. */
  accounts: { prompt: Accounts; gathered: Accounts };
  /** Asks for a list of the provider's pods without waiting for the next regular one. */
  listSoon(): void;
  /** Says that a list which is under way may be out of date about a pod. */
  outdate(uid: string): void;
}
