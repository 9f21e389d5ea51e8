import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { parseOptions } from 'podferry';
import { parse } from 'yaml';
import { z } from 'zod';
import type { Flavor, SlurmOptions } from './options.js';

/** interLink's examples leave unused keys empty. */
const text = z
  .string()
  .nullish()
  .transform((value) => value?.trim() || undefined);
const program = text.refine(
  (value) => !/\s/.test(value ?? ''),
  "expected a path alone: run the executor where Slurm's commands are, over SSH if need be",
);
const MEMORY = /^(\d+)\s*(?:([KMG])B?)?$/i;

const flavorSchema = z.looseObject({
  CPUDefault: z.number().nullish(),
  MemoryDefault: text.refine(
    (value) => value === undefined || MEMORY.test(value),
    'expected a size such as 512M or 16G',
  ),
  SlurmFlags: z.array(z.string()).nullish(),
});

const fileSchema = z.looseObject({
  DataRootFolder: text,
  SbatchPath: program,
  ScancelPath: program,
  SqueuePath: program,
  SinfoPath: program,
  SingularityPath: program,
  BashPath: program,
  SingularityDefaultOptions: z.array(z.string()).nullish(),
  ContainerRuntime: text.refine(
    (value) => /^(singularity|apptainer|)$/.test(value ?? ''),
    'expected singularity: pods run in Apptainer',
  ),
  ImagePrefix: text,
  CommandPrefix: text,
  Flavors: z.record(z.string(), flavorSchema).nullish(),
  DefaultFlavor: text,
});

/** The runner gives these, or their effect, to the containers that need them. */
const BUILT_IN_OPTIONS = [
  '--nv',
  '--rocm',
  '--no-eval',
  '--containall',
  '-C',
  '--cleanenv',
  '-e',
  '--no-home',
  '--writable-tmpfs',
  '--compat',
];

function flavorOf({ CPUDefault, MemoryDefault, SlurmFlags }: z.output<typeof flavorSchema>): Flavor {
  const [, amount, unit] = MEMORY.exec(MemoryDefault ?? '') ?? [];
  return {
    cpu: CPUDefault ?? undefined,
    memory: amount && amount + (unit ? `${unit.toUpperCase()}i` : ''),
    flags: SlurmFlags ?? [],
  };
}

const unknownKeys = (value: object, known: object, prefix = ''): string[] =>
  Object.keys(value)
    .filter((key) => !Object.hasOwn(known, key))
    .map((key) => prefix + key);

function readYaml(file: string): unknown {
  try {
    return parse(readFileSync(file, 'utf8'), { prettyErrors: false });
  } catch (error) {
    throw new Error(`cannot read the interLink configuration ${file}: ${(error as Error).message}`, { cause: error });
  }
}

/** The settings in the configuration file of interLink's Slurm plugin, and its keys that have no effect here. */
export function readInterlinkConfig(file: string): { options: SlurmOptions; ignoredKeys: string[] } {
  const config = parseOptions(fileSchema, readYaml(file), file);
  const flavors = Object.entries(config.Flavors ?? {});
  const { SBATCHPATH, SCANCELPATH, SINFOPATH, SINGULARITYPATH } = process.env;
  const commands = {
    sbatch: SBATCHPATH ?? config.SbatchPath,
    scancel: SCANCELPATH ?? config.ScancelPath,
    sinfo: SINFOPATH ?? config.SinfoPath,
    squeue: config.SqueuePath,
  };
  return {
    options: {
      directory: config.DataRootFolder && resolve(config.DataRootFolder),
      commands: Object.fromEntries(Object.entries(commands).filter(([, path]) => path)),
      apptainer: SINGULARITYPATH ?? config.SingularityPath,
      apptainerOptions: config.SingularityDefaultOptions?.flatMap((line) => line.split(/\s+/)).filter(
        (word) => word && !BUILT_IN_OPTIONS.includes(word),
      ),
      shell: config.BashPath,
      prologue: config.CommandPrefix,
      images: { prefix: config.ImagePrefix },
      flavors: Object.fromEntries(flavors.map(([name, flavor]) => [name, flavorOf(flavor)])),
      defaultFlavor: config.DefaultFlavor,
      runOwnerlessPodsOnce: true,
    },
    ignoredKeys: [
      ...unknownKeys(config, fileSchema.shape),
      ...flavors.flatMap(([name, flavor]) => unknownKeys(flavor, flavorSchema.shape, `Flavors.${name}.`)),
    ],
  };
}
