import { z } from 'zod';
import { silentLogger } from './common/logger.js';
import { loggerOption, objectWithMethods, parseOptions } from './common/options.js';
import { interlinkRoutes } from './interlink/plugin/routes.js';
import type { Provider } from './provider/index.js';
import { type Executor, listen } from './link/executor/listen.js';
import { listenChecks, type ListenOptions, listenShape } from './link/executor/options.js';
import { listenOnStdio, type StdioExecutor } from './link/executor/stdio.js';

/** The settings of `serveProvider`. All but `logger` are also the keys under `executor` in the configuration file. */
export interface ServeOptions extends ListenOptions {
  /**
   * Also answer an interLink node and an interLink API server, on the same address and behind the same credentials.
   * Default false.
   */
  interlink?: boolean;
}

/** The settings that are plain data. */
export const serveOptionsSchema = z
  .strictObject({ ...listenShape, interlink: z.boolean().default(false) })
  .check(...listenChecks);

const objectsSchema = z.object({
  provider: objectWithMethods<Provider>('createPod', 'deletePod', 'listPods'),
  logger: loggerOption,
});

/**
 * Offers a provider to `RemoteProvider`s, and resolves once it listens.
 * It will not listen without a credential, or beyond loopback without TLS, unless the options say so.
 */
export async function serveProvider(
  provider: Provider,
  { logger = silentLogger, ...options }: ServeOptions = {},
): Promise<Executor> {
  parseOptions(objectsSchema, { provider, logger }, 'serveProvider');
  const settings = parseOptions(serveOptionsSchema, options, 'serveProvider');
  return listen(provider, settings, logger, settings.interlink ? interlinkRoutes(provider, logger) : {});
}

/**
 * Offers a provider on standard input and output, to the `RemoteProvider` that started this process over SSH.
 * From then on, whatever else writes to `process.stdout` goes to standard error. Of the options, only `maxBodyBytes`
 * and `logger` apply.
 */
export function serveStdio(
  provider: Provider,
  { logger = silentLogger, ...options }: ServeOptions = {},
): StdioExecutor {
  return listenOnStdio(provider, parseOptions(serveOptionsSchema, options, 'serveStdio').maxBodyBytes, logger);
}
