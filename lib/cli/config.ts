import { z } from 'zod';
import { parseSection } from '../common/options.js';
import type { Logger } from '../provider/index.js';
import { type BaseSettings, readBaseSettings } from './config-file.js';
import { configSchema, moduleName, type Sections } from './config-schema.js';
import { createLogger, type logOptionsSchema } from './logging.js';
import { jsonSchemaOf, Outline } from './outline.js';
import { assign, assignmentsIn, pathOfKey } from './overrides.js';
import type { ConfigFlags } from './flags.js';
import { loadProviderModule, type ProviderModule } from './provider-module.js';

type Config<S extends Sections> = { [Name in keyof S]: z.output<S[Name]> } & {
  provider: { module: string; options: unknown };
  log: z.output<typeof logOptionsSchema>;
};

interface Loaded<S extends Sections> {
  config: Config<S>;
  module: ProviderModule;
  logger: Logger;
}

interface Layered {
  data: unknown;
  /** The flag or variable that had the last word on a key, if any did. */
  overrideOf(path: readonly PropertyKey[]): string | undefined;
}

const MODULE_PATH = ['provider', 'module'];

/** Whether one path leads to the other, or through it. */
const overlaps = (one: string[], other: readonly PropertyKey[]): boolean =>
  one.every((key, depth) => key === String(other[depth] ?? key));

/** Lays the variables over the file, and the flags over both. */
function layer(base: BaseSettings, flags: ConfigFlags, schema: z.ZodType, skipped?: RegExp): Layered {
  const outline = new Outline(jsonSchemaOf(schema));
  const overrides = [...assignmentsIn(process.env, outline), ...flags.assignments]
    .filter(({ key }) => !skipped?.test(key))
    .map((assignment) => ({ ...assignment, path: pathOfKey(assignment.key, outline) }));
  let data = outline.interpret(base.data, '', base.folder);
  for (const override of overrides) data = assign(data, override.path, override, outline);
  const overrideOf = (path: readonly PropertyKey[]): string | undefined =>
    overrides.findLast((override) => overlaps(override.path, path))?.source;
  return { data, overrideOf };
}

/**
 * Reads and checks the settings of a command, and loads the provider's module. A wrong setting is an `OptionsError`.
 */
export async function loadConfig<S extends Sections>(flags: ConfigFlags, sections: S): Promise<Loaded<S>> {
  const base = await readBaseSettings(flags);
  const check = <T extends z.ZodType>(schema: T, layered: Layered): z.output<T> =>
    parseSection(schema, layered.data, (path) => layered.overrideOf(path) ?? base.sourceOf(path), []);

  // The module decides what the rest may hold, so it is found first.
  const early = layer(base, flags, configSchema(sections), /^provider\.options/);
  const named = z.looseObject({ provider: z.looseObject({ module: moduleName }) }).safeParse(early.data);
  const { provider } = named.data ?? (check(configSchema(sections), early) as Config<S>);
  const override = early.overrideOf(MODULE_PATH);
  const module = await loadProviderModule(
    provider.module,
    override ? process.cwd() : base.folder,
    override ?? base.sourceOf(MODULE_PATH),
  );

  const schema = configSchema(sections, module.optionsSchema);
  const config = check(schema, layer(base, flags, schema)) as Config<S>;
  const logger = createLogger(config.log);
  // A file that asks for errors only must still learn which of its keys are ignored.
  for (const warning of base.warnings ?? []) createLogger({ ...config.log, level: 'warn' }).warn(warning);
  return { config, module, logger };
}
