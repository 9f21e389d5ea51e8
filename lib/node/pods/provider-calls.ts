import { DEFAULT_FEATURES } from '../../pod-spec/admission.js';
import { withFields } from '../../common/logger.js';
import type { Telemetry } from '../telemetry.js';
import { withDeadline } from '../../common/time.js';
import type { EventRecorder } from '../kube/events.js';
import {
  type Context,
  type Feature,
  findProviderError,
  hasCode,
  type Logger,
  type Owner,
  type Pod,
  type Provider,
  ProviderError,
} from '../../provider/index.js';

export interface ProviderCallsOptions {
  provider: Provider;
  owner: Owner;
  events: EventRecorder;
  logger: Logger;
  telemetry: Telemetry;
  timeoutMs: number;
}

export const notSupported = (method: string): Promise<never> =>
  Promise.reject(new ProviderError('NotSupported', `the provider has no ${method}`));

/** Gives each call to the provider its context and a deadline, and counts the failures. */
export class ProviderCalls {
  readonly #options: ProviderCallsOptions;
  /** As last answered. */
  features: readonly Feature[] | undefined;
  readonly provider: Provider;

  constructor(options: ProviderCallsOptions) {
    this.#options = options;
    this.provider = options.provider;
  }

  context(signal: AbortSignal, pod?: Pod): Context {
    const { owner, events, logger } = this.#options;
    if (!pod) return { signal, owner, logger, event: (event) => events.onNode(event) };
    const { namespace, name, uid } = pod.metadata;
    return {
      signal,
      owner,
      logger: withFields(logger, { pod: `${namespace}/${name}`, uid }),
      event: (event) => events.onPod(pod, event),
    };
  }

  /** Stops waiting at the deadline or the signal, even for a provider that ignores both. */
  async call<T>(
    method: keyof Provider,
    signal: AbortSignal,
    pod: Pod | undefined,
    work: (ctx: Context) => Promise<T>,
  ): Promise<T> {
    try {
      return await withDeadline(this.#options.timeoutMs, signal, (deadline) => work(this.context(deadline, pod)));
    } catch (error) {
      if (!signal.aborted && !findProviderError(error)) this.#options.telemetry.providerFailed(method);
      throw error;
    }
  }

  async readFeatures(signal: AbortSignal): Promise<readonly Feature[]> {
    const ask = async (ctx: Context): Promise<readonly Feature[]> => this.provider.features?.(ctx) ?? DEFAULT_FEATURES;
    this.features = await this.call('features', signal, undefined, ask).catch((error: unknown) => {
      if (hasCode(error, 'NotSupported')) return DEFAULT_FEATURES;
      throw error;
    });
    return this.features;
  }
}
