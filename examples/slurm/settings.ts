import { type Logger, parseOptions } from 'podferry';
import { readInterlinkConfig } from './interlink-config.js';
import { optionsSchema, type Settings, type SlurmOptions } from './options.js';

const SOURCE = 'the Slurm provider';

/** Checks the options, and lays them over those of the interLink file that they name. */
export function settingsOf(options: SlurmOptions, logger?: Logger): Settings {
  let settings = parseOptions(optionsSchema, options, SOURCE);
  const file = settings.interlinkConfigFile;
  if (file !== undefined) {
    const { options: inherited, ignoredKeys } = readInterlinkConfig(file);
    for (const key of ignoredKeys) logger?.warn('a key of the interLink configuration has no effect', { file, key });
    settings = parseOptions(
      optionsSchema,
      {
        ...inherited,
        ...Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined)),
        commands: { ...inherited.commands, ...settings.commands },
        flavors: { ...inherited.flavors, ...settings.flavors },
        images: { ...inherited.images, ...settings.images },
      },
      file,
    );
  }
  const { directory, defaultFlavor, flavors } = settings;
  if (directory === undefined)
    throw new Error(`${SOURCE}: directory: expected a shared folder, here or as DataRootFolder in ${file}`);
  if (defaultFlavor !== undefined && !Object.hasOwn(flavors, defaultFlavor)) {
    throw new Error(
      `${SOURCE}: defaultFlavor: expected one of the flavors (${Object.keys(flavors).join(', ') || 'there are none'})`,
    );
  }
  return { ...settings, directory };
}
