import type { Logger, Provider } from 'podferry';
import type { SlurmOptions } from './options.js';
import { refuseOldRuntime } from './runtime-version.js';
import { settingsOf } from './settings.js';
import { SlurmProvider } from './slurm-provider.js';

export { doctor } from './doctor/index.js';
export { optionsSchema, type SlurmOptions } from './options.js';
export { SlurmProvider };

/**
 * Makes the provider for `podferry node` and `podferry executor`, from the options in their configuration file.
 * Throws if this host's container runtime is too old.
 */
export default function createProvider(options: SlurmOptions, logger: Logger): Provider {
  refuseOldRuntime(settingsOf(options));
  return new SlurmProvider(options, logger);
}
