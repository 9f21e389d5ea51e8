import { context, propagation, ROOT_CONTEXT } from '@opentelemetry/api';
import { messageOf, withFields } from '../../common/logger.js';
import { inSpan } from '../../common/tracing.js';
import { type Context, type Logger, type PodRef, type Provider, ProviderError } from '../../provider/index.js';
import { checked } from '../input.js';
import { type BatchEnd, type Method, METHODS, type SocketEnd } from '../methods.js';
import { type Invocation, notSupported } from '../protocol.js';
import type { ExecutorMonitor } from './monitor.js';

/** What a route knows of a call, besides what the caller sent. */
export interface CallSite extends Pick<Context, 'owner' | 'signal' | 'event'> {
  /** The methods that this route carries. */
  methods: Method[];
  end: BatchEnd | SocketEnd;
}

/** Checks each call that comes over the link, and makes it. */
export class CallDispatcher {
  readonly #provider: Provider;
  readonly #monitor: ExecutorMonitor;
  readonly #logger: Logger;

  constructor(provider: Provider, monitor: ExecutorMonitor, logger: Logger) {
    this.#provider = provider;
    this.#monitor = monitor;
    this.#logger = logger;
  }

  /** The names of the methods that the provider has. */
  offered(): string[] {
    return METHODS.map(({ name }) => name).filter((name) => this.#provider[name] !== undefined);
  }

  /** Gives the provider's answer as it travels. */
  async dispatch({ method: name, params, backend, trace }: Invocation, site: CallSite): Promise<unknown> {
    const { methods, end, owner, signal, event } = site;
    const method = methods.find((each) => each.name === name);
    if (!method || !this.#provider[method.name]) throw notSupported(name);
    if (backend !== undefined && !this.#provider.backendId)
      throw new Error(`the call is meant for the backend ${backend}, and this executor's provider names none`);
    const { pod } = this.#checked(method, params, owner.node) as { pod?: PodRef };
    const about = { node: owner.node, ...(pod && { pod: `${pod.namespace}/${pod.name}`, uid: pod.uid }) };
    const logger = withFields(this.#logger, about);
    const ctx: Context = { owner, signal, event, logger, ...(backend !== undefined && { backend }) };
    const invoke = (): Promise<unknown> => method.invoke(this.#provider as Required<Provider>, params, ctx, end);
    const observed = (): Promise<unknown> => this.#monitor.observe(method, pod?.uid ?? owner.node, ctx, invoke);
    const result = await (trace ? continueTrace(trace, `executor ${name}`, about, observed) : observed());
    return method.result ? (result ?? null) : null;
  }

  #checked({ name, params: schema }: Method, params: unknown, node: string): unknown {
    try {
      return checked(schema, params, `the call of ${name}`);
    } catch (error) {
      this.#monitor.refused(400, error, node);
      // Sending the same pod again would not help.
      throw name === 'createPod' ? new ProviderError('Rejected', messageOf(error), { reason: 'InvalidPod' }) : error;
    }
  }
}

function continueTrace<T>(
  carrier: Record<string, string>,
  name: string,
  attributes: Record<string, string>,
  work: () => Promise<T>,
): Promise<T> {
  return context.with(propagation.extract(ROOT_CONTEXT, carrier), () => inSpan(name, attributes, work));
}
