import type { Logger, Provider } from '../provider/index.js';
import { errorFields, messageOf } from './logger.js';
import { withDeadline } from './time.js';

export const METRICS_TYPE = 'text/plain; version=0.0.4; charset=utf-8';
/** Prometheus gives up on a scrape after 10 s. */
const DEADLINE_MS = 5000;

/** Gives a reader of a provider's own series. It never fails, so that the provider's trouble cannot hide the rest. */
export function providerMetrics(provider: Provider, logger: Logger): () => Promise<string> {
  let lastFailure: string | undefined;
  return async () => {
    try {
      const text = await withDeadline(DEADLINE_MS, undefined, async (signal) => provider.metrics?.(signal));
      lastFailure = undefined;
      return text ?? '';
    } catch (error) {
      if (messageOf(error) !== lastFailure) logger.warn("cannot read the provider's metrics", errorFields(error));
      lastFailure = messageOf(error);
      return '';
    }
  };
}
