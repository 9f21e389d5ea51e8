import { setFlagsFromString } from 'node:v8';
import { nodeOptionsSchema } from '../node/virtual-node-options.js';
import { VirtualNode } from '../node/virtual-node.js';
import { loadConfig } from './config.js';
import type { ConfigFlags } from './flags.js';
import { createProvider } from './provider-module.js';
import { runUntilSignal } from './service.js';

export async function runNode(flags: ConfigFlags): Promise<void> {
  // Left alone, V8 lets the heap grow to four times what is live before it collects.
  setFlagsFromString('--heap-growing-percent=30');
  // Without the section, the error should name the key that it lacks.
  const { config, module, logger } = await loadConfig(flags, { node: nodeOptionsSchema.prefault({} as never) });
  await runUntilSignal(async (onStop) => {
    const provider = await createProvider(module, config.provider.options, logger);
    onStop(async () => provider.close?.());
    const node = new VirtualNode({ ...config.node, provider, logger });
    onStop(() => node.stop());
    await node.start();
    return undefined;
  }, logger);
}
