import { withFields } from '../../common/logger.js';
import { type Context, type Logger, type Provider, ProviderError } from '../../provider/index.js';
import { checked } from '../input.js';
import { CALLS, type Method, notSupported, type Params, STREAMS } from '../protocol.js';

const METHODS = { ...CALLS, ...STREAMS };

/** What to do for each method. The provider has been seen to have it. */
export type Handlers<M extends Method, Extra> = {
  [K in M]: (provider: Required<Provider>, params: Params<K>, ctx: Context, extra: Extra) => Promise<unknown>;
};

export const methodsOf = (provider: Provider): Method[] =>
  (Object.keys(METHODS) as Method[]).filter((method) => provider[method] !== undefined);

/** Checks one call, and gives the provider's answer as it travels. */
export async function dispatch<M extends Method, Extra>(
  handlers: Handlers<M, Extra>,
  provider: Provider,
  call: { method: string; params: unknown },
  ctx: Context,
  extra: Extra,
): Promise<unknown> {
  const method = call.method as M;
  if (!Object.hasOwn(handlers, method) || !provider[method]) throw notSupported(method);
  const params = checkedParams(method, call.params);
  const result = await handlers[method](
    provider as Required<Provider>,
    params,
    { ...ctx, logger: loggerFor(ctx, params) },
    extra,
  );
  return METHODS[method].result.type === 'null' ? null : (result ?? null);
}

function checkedParams<M extends Method>(method: M, params: unknown): Params<M> {
  try {
    return checked(METHODS[method].params, params, `the call of ${method}`) as Params<M>;
  } catch (error) {
    // Sending the same pod again would not help.
    throw method === 'createPod'
      ? new ProviderError('Rejected', (error as Error).message, { reason: 'InvalidPod' })
      : error;
  }
}

function loggerFor({ logger, owner: { node } }: Context, params: Params<Method>): Logger {
  const { pod } = params as Partial<Params<'deletePod'>>;
  return withFields(logger, pod ? { node, pod: `${pod.namespace}/${pod.name}`, uid: pod.uid } : { node });
}
