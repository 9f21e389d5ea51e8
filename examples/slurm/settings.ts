import { type Logger, parseOptions } from 'podferry';
import { readInterlinkConfig } from './interlink-config.js';
import { optionsSchema, type Settings, type SlurmOptions } from './options.js';

const SOURCE = 'the Slurm provider';

function checkChoice(key: string, name: string | undefined, kind: string, known: object): void {
  if (name === undefined || Object.hasOwn(known, name)) return;
  const names = Object.keys(known).join(', ') || 'there are none';
  throw new Error(`${SOURCE}: ${key}: expected one of the ${kind} (${names})`);
}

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
  const { directory, defaultFlavor, flavors, defaultPool, pools } = settings;
  if (directory === undefined)
    throw new Error(`${SOURCE}: directory: expected a shared folder, here or as DataRootFolder in ${file}`);
  checkChoice('defaultFlavor', defaultFlavor, 'flavors', flavors);
  checkChoice('defaultPool', defaultPool, 'pools', pools);
  return { ...settings, directory };
}
