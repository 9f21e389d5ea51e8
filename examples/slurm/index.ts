import type { Logger, Provider } from 'podferry';
import type { SlurmOptions } from './options.js';
import { SlurmProvider } from './slurm-provider.js';

export { doctor } from './doctor/index.js';
export { optionsSchema, type SlurmOptions } from './options.js';
export { SlurmProvider };

/** Makes the provider for `podferry node` and `podferry executor`, from the options in their configuration file. */
export default function createProvider(options: SlurmOptions, logger: Logger): Provider {
  return new SlurmProvider(options, logger);
}
