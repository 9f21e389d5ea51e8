/* eslint-disable @typescript-eslint/no-unsafe-declaration-merging, @typescript-eslint/no-empty-object-type --
   The class gets its methods from the link's table, and the interface of the same name declares them. */
import { silentLogger } from '../../common/logger.js';
import { loggerOption, parseOptions } from '../../common/options.js';
import type { Provider } from '../../provider/index.js';
import { METHODS } from '../methods.js';
import type { Capabilities } from '../protocol.js';
import { LinkClient } from './link-client.js';
import { remoteOptionsSchema, type RemoteProviderOptions } from './options.js';

const optionsSchema = remoteOptionsSchema.safeExtend({ logger: loggerOption.optional() });

/** Every method of `Provider` but those that concern only the process that it runs in. */
export interface RemoteProvider extends Required<Omit<Provider, 'podsOutliveNode' | 'inventory'>> {}

/**
 * The provider that `serveProvider` offers somewhere else. It connects when first called, and again after any break.
 * A method that the executor's provider lacks throws `NotSupported`, and a pod too large for the link is `Rejected`.
 * A failure of the link is an ordinary error, and so is retried. Reports arrive as they were given, unchecked.
 */
export class RemoteProvider {
  readonly #link: LinkClient;

  static {
    for (const method of METHODS) {
      const value = function (this: RemoteProvider, ...args: unknown[]): Promise<unknown> {
        return this.#link.call(method, args);
      };
      Object.defineProperty(this.prototype, method.name, { value, writable: true, configurable: true });
    }
  }

  /** Throws on a wrong option, and connects to nothing. */
  constructor(options: RemoteProviderOptions) {
    const { logger = silentLogger, ...settings } = parseOptions(optionsSchema, options, 'RemoteProvider');
    this.#link = new LinkClient(settings, logger);
  }

  /** The executor's series and its provider's. Over SSH there is no other way to them. */
  metrics(signal: AbortSignal): Promise<string> {
    return this.#link.metrics(signal);
  }

  /** Fails the calls in flight and ends every connection, and an executor that was started over SSH. */
  close(): Promise<void> {
    return this.#link.close();
  }

  /** @internal What the executor offers at this moment. */
  capabilities(): Promise<Capabilities> {
    return this.#link.capabilities();
  }
}
