import { OptionsError } from '../common/options.js';
import type { Logger } from '../provider/index.js';
import { loadConfig } from './config.js';
import type { StatusFlags } from './flags.js';
import { createProvider, type ProviderModule } from './provider-module.js';
import { bothSections } from './sections.js';
import { rowsInCluster } from './status-cluster.js';
import { rowOfHeld, statusTable, type StatusRow } from './status-rows.js';

/** Undefined for a provider that keeps no inventory. */
async function rowsAtSite(module: ProviderModule, options: unknown, logger: Logger): Promise<StatusRow[] | undefined> {
  const provider = await createProvider(module, options, logger);
  try {
    const held = await provider.inventory?.();
    return held?.map((pod) => rowOfHeld(pod, Date.now()));
  } finally {
    await provider.close?.();
  }
}

const byName = (a: StatusRow, b: StatusRow): number =>
  a.namespace.localeCompare(b.namespace) || a.name.localeCompare(b.name);

/** Prints the pods as the cluster has them, or as the provider does where the settings have no node section. */
export async function runStatus(flags: StatusFlags): Promise<void> {
  const { config, module, logger } = await loadConfig(flags, bothSections);
  const rows = config.node
    ? await rowsInCluster(config.node)
    : await rowsAtSite(module, config.provider.options, logger);
  if (rows === undefined) {
    const cause = `the provider ${config.provider.module} keeps no inventory of its pods`;
    throw new OptionsError(`${cause}: ask the cluster, with the node's settings or with --name NODE`);
  }
  rows.sort(byName);
  console.log(flags.output === 'json' ? JSON.stringify(rows, null, 2) : statusTable(rows, Date.now()));
}
