import { optionSchemas } from 'podferry';
import { z } from 'zod';
import { RESERVED_FLAGS } from './flags.js';
import {
  acceptedBy,
  flavorSchema,
  jobFolder,
  path,
  placementSchema,
  quantity,
  text,
  variableName,
  word,
} from './schemas.js';

const { fileSize, host, memory, path: program } = optionSchemas;

const flagName = z
  .string()
  .regex(/^--[a-z][a-z-]+$/, 'expected a long option such as --mail-user')
  .refine(
    (name) => !RESERVED_FLAGS.includes(name.slice(2)),
    "this option is the provider's own, and cannot be allowed",
  );

const pattern = text.superRefine(acceptedBy((source) => new RegExp(source)));

const architecture = text
  .refine((name) => name !== 'x86_64', 'expected the spelling of registries; did you mean amd64?')
  .refine((name) => name !== 'aarch64', 'expected the spelling of registries; did you mean arm64?');

const gres = z.string().regex(/^[A-Za-z][\w-]*(:(?!\d+$)[\w.+-]+)?$/, 'expected a name or name:type, with no count');

const computeNode = {
  node: program.optional(),
  apptainer: program.optional(),
  prologue: z.string().optional(),
  env: z.record(variableName, z.string()).default({}),
  gpuVendor: z.enum(['nvidia', 'amd']).optional(),
  scratch: text.optional(),
  scratchOption: z.enum(['none', 'tmp', 'mem']).optional(),
};

const poolName = z
  .string()
  .regex(/^(?!none$)[A-Za-z0-9][\w-]{0,62}$/, 'expected a name of letters, digits, - and _, other than "none"');

const pool = flavorSchema.extend({
  maxJobs: z.number().int().min(1).default(1),
  idleSeconds: z.number().min(0).default(60),
});

const localImage = z.strictObject({
  path,
  entrypoint: z.array(z.string()).optional(),
  cmd: z.array(z.string()).optional(),
  env: z.record(z.string(), z.string()).optional(),
  workingDir: z.string().optional(),
});

const images = z.strictObject({
  aliases: z.record(z.string(), z.union([text, localImage])).default({}),
  prefix: z.string().optional(),
  directory: jobFolder.optional(),
  tmpDirectory: path.optional(),
  maxSize: fileSize.default('200Gi'),
  maxUnpackedSize: fileSize.optional(),
  format: z.enum(['sif', 'directory']).default('sif'),
  architecture: architecture.optional(),
  allowedRegistries: z.array(text).optional(),
  insecureRegistries: z.array(text).default([]),
  convertInJob: z.union([z.boolean(), flavorSchema]).default(false),
});

/** The settings of the Slurm provider, as a zod schema. docs/slurm.md explains each. */
export const optionsSchema = z
  .strictObject({
    directory: jobFolder.optional(),
    volumesDirectory: path.optional(),
    interlinkConfigFile: text.optional(),

    slurmBin: path.optional(),
    slurmConf: path.optional(),
    commands: z.partialRecord(z.enum(['sbatch', 'squeue', 'scancel', 'sinfo', 'sacct', 'srun']), program).default({}),
    commandEnv: z.array(variableName).default([]),
    cluster: z
      .string()
      .regex(/^(?!all$)[\w.-]+$/, 'expected the name of one cluster')
      .optional(),
    memoryOption: z.enum(['mem', 'mem-per-cpu', 'none']).default('mem'),
    gpuOption: z.enum(['gres', 'gpus', 'gpus-per-node', 'none']).default('gres'),
    resources: z.record(text, gres).default({}),
    refusals: z
      .strictObject({ final: z.array(pattern).default([]), passing: z.array(pattern).default([]) })
      .prefault({}),
    pollSeconds: z.number().min(0.1).optional(),
    capacity: z.record(z.string(), quantity).check(optionSchemas.resourceSizes).default({}),
    executorAddress: host.optional(),
    podAddress: host.optional(),

    ...computeNode,
    partitions: z.record(word, z.strictObject({ ...computeNode, architecture: architecture.optional() })).default({}),
    shell: path.regex(/^\S+$/, 'expected a path without spaces').optional(),
    apptainerOptions: z.array(text).optional(),
    mappedRoot: z.boolean().default(true),
    runnerMemory: memory.default('128Mi'),
    logSize: fileSize.default('10Mi'),

    defaults: flavorSchema.prefault({}),
    flavors: z.record(z.string(), flavorSchema).default({}),
    defaultFlavor: text.optional(),
    namespaces: z.record(z.string(), placementSchema).default({}),
    pools: z.record(poolName, pool).default({}),
    defaultPool: text.optional(),
    runOwnerlessPodsOnce: z.boolean().optional(),

    allowedFlags: z.array(flagName).default([]),
    allowedMpiFlags: z.array(flagName).default([]),
    allowHostCommands: z.boolean().default(false),
    allowedFolders: z.array(path).default([]),
    claims: z.record(z.string().regex(/^[^/]+\/[^/]+$/, 'expected namespace/name or namespace/*'), path).default({}),

    images: images.prefault({}),
  })
  .refine((options) => (options.directory ?? options.interlinkConfigFile) !== undefined, {
    path: ['directory'],
    message: 'expected a folder on the file system that login and compute nodes share',
  });

/** The settings of the Slurm provider, as they are written. docs/slurm.md explains each. */
export type SlurmOptions = z.input<typeof optionsSchema>;

/** The settings with their defaults, and with what an interLink file adds. */
export type Settings = z.output<typeof optionsSchema> & { directory: string };
export type Flavor = z.input<typeof flavorSchema>;
export type ComputeNode = Settings['partitions'][string];
