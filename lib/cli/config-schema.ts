import { z } from 'zod';
import { logOptionsSchema } from './logging.js';

/** The sections that a command reads, besides `provider` and `log`. It leaves the other one unchecked. */
export type Sections = Partial<Record<'node' | 'executor', z.ZodType>>;

export const moduleName = z
  .string({ error: 'expected remote, interlink, memory, podferry/slurm, a package or a path' })
  .min(1);

/** The whole file, for a provider with these options. */
export function configSchema(sections: Sections, options: z.ZodType = z.looseObject({})): z.ZodType {
  return z.strictObject({
    $schema: z.string().optional(),
    provider: z.strictObject({ module: moduleName, options: options.prefault({}) }).prefault({} as never),
    node: z.unknown().optional(),
    executor: z.unknown().optional(),
    log: logOptionsSchema.prefault({}),
    ...sections,
  });
}
