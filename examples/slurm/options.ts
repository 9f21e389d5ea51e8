import { isAbsolute } from 'node:path';
import { parseQuantity } from 'podferry';
import { z } from 'zod';

const path = z.string().refine(isAbsolute, 'expected an absolute path');
const word = z.string().regex(/^[\w.,:@+-]+$/, 'expected letters, digits and . , : @ + - _');
const env = z.record(z.string().regex(/^[A-Za-z_]\w*$/, 'expected the name of a variable'), z.string());

const quantity = z.union([z.string(), z.number()]).transform(String).refine((text) => {
  try {
    return parseQuantity(text) >= 0;
  } catch {
    return false;
  }
}, 'expected a quantity such as 2, 500m or 20Gi');

const placement = {
  partition: word.optional(),
  account: word.optional(),
  qos: word.optional(),
  time: word.optional(),
  flags: z.array(z.string()).default([]),
};
const flavor = z.strictObject({ ...placement, cpu: quantity.optional(), memory: quantity.optional() });

const computeNode = {
  node: z.string().min(1).optional(),
  apptainer: z.string().min(1).optional(),
  prologue: z.string().optional(),
  env: env.default({}),
};

const alias = z.union([z.string().min(1), z.strictObject({
  path,
  entrypoint: z.array(z.string()).optional(),
  cmd: z.array(z.string()).optional(),
  env: z.record(z.string(), z.string()).optional(),
  workingDir: z.string().optional(),
})]);

/** The settings of the Slurm provider. docs/slurm.md explains each. */
export const optionsSchema = z.strictObject({
  directory: path,
  slurmBin: path.optional(),
  slurmConf: path.optional(),
  ...computeNode,
  partitions: z.record(word, z.strictObject(computeNode)).default({}),
  apptainerOptions: z.array(z.string()).default([]),
  defaults: flavor.prefault({}),
  flavors: z.record(z.string(), flavor).default({}),
  allowedFolders: z.array(path).default([]),
  images: z.strictObject({
    aliases: z.record(z.string(), alias).default({}),
    format: z.enum(['sif', 'directory']).default('sif'),
    insecureRegistries: z.array(z.string()).default([]),
  }).prefault({}),
  pollSeconds: z.number().positive().default(10),
});

/** The settings of the Slurm provider, as they are written. */
export type SlurmOptions = z.input<typeof optionsSchema>;
