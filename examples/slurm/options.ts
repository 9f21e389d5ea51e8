import { isAbsolute } from 'node:path';
import { parseQuantity } from 'podferry';
import { z } from 'zod';
import { parseFlags, RESERVED_FLAGS, SBATCH } from './flags.js';
import { splitWords } from './words.js';

/** Passes what `check` takes without throwing, and otherwise gives its message. */
const acceptedBy =
  (check: (text: string) => unknown) =>
  (text: string, ctx: z.RefinementCtx): void => {
    try {
      check(text);
    } catch (error) {
      ctx.addIssue({ code: 'custom', message: (error as Error).message });
    }
  };

const text = z.string().min(1);
const path = z.string().refine(isAbsolute, 'expected an absolute path');
const word = z.string().regex(/^[\w.,:@+-]+$/, 'expected letters, digits and . , : @ + - _');
const quantity = z.union([z.string(), z.number()]).transform(String).superRefine(acceptedBy(parseQuantity));
const flags = z
  .array(z.string().superRefine(acceptedBy((line) => parseFlags(splitWords(line), SBATCH, 'all'))))
  .default([]);
const flagNames = z
  .array(
    z
      .string()
      .regex(/^--[a-z][a-z-]+$/, 'expected a long option such as --mail-user')
      .refine(
        (name) => !RESERVED_FLAGS.includes(name.slice(2)),
        "this option is the provider's own, and cannot be allowed",
      ),
  )
  .default([]);

const placement = {
  partition: word.optional(),
  account: word.optional(),
  qos: word.optional(),
  time: z
    .string()
    .regex(/^((\d+-)?\d+(:\d+){0,2}|UNLIMITED|INFINITE)$/i, 'expected minutes, hh:mm:ss or days-hh:mm:ss')
    .optional(),
  flags,
};
const flavor = z.strictObject({ ...placement, cpu: quantity.optional(), memory: quantity.optional() });

const computeNode = {
  node: text.optional(),
  apptainer: text.optional(),
  prologue: z.string().optional(),
  env: z.record(z.string().regex(/^[A-Za-z_]\w*$/, 'expected the name of a variable'), z.string()).default({}),
  gpuVendor: z.enum(['nvidia', 'amd']).optional(),
  scratch: text.optional(),
};

const localImage = z.strictObject({
  path,
  entrypoint: z.array(z.string()).optional(),
  cmd: z.array(z.string()).optional(),
  env: z.record(z.string(), z.string()).optional(),
  workingDir: z.string().optional(),
});

/** Slurm reads `%` and `\` in the name of an output file as patterns. */
const directory = path.refine(
  (name) => !/[%\\\p{Cc}]/u.test(name),
  'expected a path without %, \\ or control characters',
);

/** The settings of the Slurm provider, as a zod schema. docs/slurm.md explains each. */
export const optionsSchema = z
  .strictObject({
    directory: directory.optional(),
    interlinkConfigFile: text.optional(),

    slurmBin: path.optional(),
    slurmConf: path.optional(),
    commands: z.partialRecord(z.enum(['sbatch', 'squeue', 'scancel', 'sinfo', 'sacct', 'srun']), text).default({}),
    pollSeconds: z.number().min(0.1).default(5),
    capacity: z.record(z.string(), quantity).default({}),
    executorAddress: text.optional(),
    podAddress: text.optional(),

    ...computeNode,
    partitions: z.record(word, z.strictObject(computeNode)).default({}),
    shell: path.regex(/^\S+$/, 'expected a path without spaces').optional(),
    apptainerOptions: z.array(text).optional(),
    mappedRoot: z.boolean().default(true),
    runnerMemory: quantity.default('128Mi'),
    logSize: quantity.default('10Mi'),

    defaults: flavor.prefault({}),
    flavors: z.record(z.string(), flavor).default({}),
    defaultFlavor: text.optional(),
    namespaces: z.record(z.string(), z.strictObject(placement)).default({}),
    runOwnerlessPodsOnce: z.boolean().optional(),

    allowedFlags: flagNames,
    allowedMpiFlags: flagNames,
    allowHostCommands: z.boolean().default(false),
    allowedFolders: z.array(path).default([]),
    claims: z.record(z.string().regex(/^[^/]+\/[^/]+$/, 'expected namespace/name or namespace/*'), path).default({}),

    images: z
      .strictObject({
        aliases: z.record(z.string(), z.union([text, localImage])).default({}),
        prefix: z.string().optional(),
        directory: directory.optional(),
        maxSize: quantity.default('200Gi'),
        format: z.enum(['sif', 'directory']).default('sif'),
        architecture: text.optional(),
        insecureRegistries: z.array(text).default([]),
        convertInJob: z.union([z.boolean(), flavor]).default(false),
      })
      .prefault({}),
  })
  .refine((options) => (options.directory ?? options.interlinkConfigFile) !== undefined, {
    path: ['directory'],
    message: 'expected a folder on the file system that login and compute nodes share',
  });

/** The settings of the Slurm provider, as they are written. docs/slurm.md explains each. */
export type SlurmOptions = z.input<typeof optionsSchema>;

/** The settings with their defaults, and with what an interLink file adds. */
export type Settings = z.output<typeof optionsSchema> & { directory: string };
export type Flavor = z.input<typeof flavor>;
export type ComputeNode = Settings['partitions'][string];
