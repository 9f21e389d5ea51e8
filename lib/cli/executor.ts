import { serveOptionsSchema, serveProvider, serveStdio } from '../executor.js';
import { loadConfig } from './config.js';
import type { ConfigFlags } from './flags.js';
import { createProvider } from './provider-module.js';
import { runUntilSignal } from './service.js';

export async function runExecutor(flags: ConfigFlags & { stdio?: boolean }): Promise<void> {
  const { config, module, logger } = await loadConfig(flags, { executor: serveOptionsSchema.prefault({}) });
  await runUntilSignal(async (onStop) => {
    const provider = await createProvider(module, config.provider.options, logger);
    onStop(async () => provider.close?.());
    const options = { ...config.executor, logger };
    const executor = flags.stdio ? serveStdio(provider, options) : await serveProvider(provider, options);
    onStop(() => executor.close());
    if ('closed' in executor) return executor.closed.then(() => 'the node has gone');
    logger.info('listening', { url: executor.url, provider: config.provider.module });
    return undefined;
  }, logger);
}
