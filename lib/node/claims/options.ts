import type { Context, Logger, Provider } from '../../provider/index.js';
import type { KubeClient } from '../kube/client.js';
import type { EventRecorder } from '../kube/events.js';

/** What the provisioner needs of its node. */
export interface ProvisionerOptions {
  client: KubeClient;
  events: EventRecorder;
  logger: Logger;
  nodeName: string;
  /** Default: all. */
  namespaces?: string[];
  provider: Provider;
  /** Gives a call to the provider its context and its deadline. */
  call: <T>(
    method: 'createVolume' | 'deleteVolume',
    signal: AbortSignal,
    work: (ctx: Context) => Promise<T>,
  ) => Promise<T>;
}
