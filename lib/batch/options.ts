import { z } from 'zod';
import { optionSchemas } from '../common/option-schemas.js';
import { functionOption, loggerOption, parseOptions } from '../common/options.js';
import type { Logger } from '../provider/index.js';
import type { BatchSystem } from './batch-system.js';
import type { ImageOptions } from './images/image-source.js';

/** The settings of a `BatchProvider`. */
export interface BatchOptions {
  /** Holds the pods' directories. Executor and compute nodes must see it under the same path. */
  directory: string;
  /**
   * With this, even empty, containers run in Apptainer.
   * Without it their commands run on the compute node itself, with no image or mount, and each pod is told so.
   */
  images?: ImageOptions;
  /** The folders under which pods may name hostPaths, binds and images. Default: none. */
  allowedFolders?: string[];
  /** Every `scratch` that the batch system's `settings` can give. No pod may mount a folder that holds one. */
  scratchFolders?: string[];
  /** An allowed folder for each claim, by `namespace/name`. With `namespace/*`, each claim gets a folder inside it. */
  claims?: Record<string, string>;
  /** Holds a folder for each claim of the node's StorageClass. Without it, none is made. */
  volumesDirectory?: string;
  /** The interval between queries of the batch system while nothing is in doubt. Default 30, and 5 while in doubt. */
  pollSeconds?: number;
  /**
   * This host as compute nodes reach it, and the only address on which it listens for them.
   * Default: its name, and every address.
   */
  executorAddress?: string;
  /** Default: silence. */
  logger?: Logger;
}

/** How often things are asked, in milliseconds. */
export interface Pace {
  /** Between listings while nothing is in doubt, and while something is. */
  routineMs: number;
  doubtMs: number;
  /** Between readings of the pods' directories. */
  filesMs: number;
  capacityMs: number;
}

const PROMPT_MS = 5000;

export function paceOf(pollSeconds = 30): Pace {
  const routineMs = pollSeconds * 1000;
  const filesMs = Math.min(routineMs, PROMPT_MS);
  return { routineMs, doubtMs: Math.max(filesMs, routineMs / 6), filesMs, capacityMs: 20 * routineMs };
}

const { path, host } = optionSchemas;
const text = z.string().min(1);
const words = z.array(z.string());
const bytes = z.number().positive();

const localImage = z.strictObject({
  path,
  entrypoint: words.optional(),
  cmd: words.optional(),
  env: z.record(z.string(), z.string()).optional(),
  workingDir: z.string().optional(),
});

const imagesSchema = z.strictObject({
  aliases: z.record(z.string(), z.union([text, localImage])).optional(),
  directory: path.optional(),
  maxBytes: bytes.optional(),
  maxUnpackedBytes: bytes.optional(),
  format: z.enum(['sif', 'directory']).optional(),
  architecture: text.optional(),
  insecureRegistries: words.optional(),
  allowedRegistries: words.optional(),
  tmpDirectory: path.optional(),
  convert: z.union([text, functionOption<Exclude<ImageOptions['convert'], string | undefined>>()]).optional(),
} satisfies Record<keyof ImageOptions, z.ZodType>);

const claimKey = z.string().regex(/^[^/\s]+\/[^/\s]+$/, 'expected a key of the form namespace/name or namespace/*');

const optionsSchema = z.strictObject({
  directory: path,
  images: imagesSchema.optional(),
  allowedFolders: z.array(path).optional(),
  scratchFolders: z.array(text).optional(),
  claims: z.record(claimKey, path).optional(),
  volumesDirectory: path.optional(),
  pollSeconds: z.number().positive().max(3600, 'expected seconds, and at most 3600').optional(),
  executorAddress: host.optional(),
  logger: loggerOption.optional(),
} satisfies Record<keyof BatchOptions, z.ZodType>);

const method = functionOption<unknown>();

// A batch system may be a class with members of its own, so other keys are let be.
const systemSchema = z.object({
  name: text,
  submit: method,
  list: method,
  cancel: method,
  find: method.optional(),
  hasFailedToLaunch: method.optional(),
  label: method.optional(),
  settings: method.optional(),
  history: method.optional(),
  capacity: method.optional(),
} satisfies Record<keyof BatchSystem, z.ZodType>);

/** Throws an `OptionsError` that names each wrong key. */
export function checkOptions(system: BatchSystem, options: BatchOptions): BatchOptions {
  parseOptions(systemSchema, system, "BatchProvider's batch system");
  return parseOptions(optionsSchema, options, 'BatchProvider');
}
