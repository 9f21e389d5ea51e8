import { isAbsolute } from 'node:path';
import { optionSchemas, parseQuantity } from 'podferry';
import { z } from 'zod';
import { parseFlags, SBATCH } from './flags.js';
import { splitWords } from './words.js';

/** Passes what `check` takes without throwing, and otherwise gives its message. */
export const acceptedBy =
  (check: (text: string) => unknown) =>
  (text: string, ctx: z.RefinementCtx): void => {
    try {
      check(text);
    } catch (error) {
      ctx.addIssue({ code: 'custom', message: (error as Error).message });
    }
  };

function checkCpus(text: string): void {
  parseQuantity(text);
  if (/[KMGTPE]i?$/.test(text)) throw new Error(`${text} is a size; expected a number of CPUs, such as 4`);
}

const numeral = z.union([z.string(), z.number()]).transform(String);

export const text = z.string().min(1);
export const word = z.string().regex(/^[\w.,:@+-]+$/, 'expected letters, digits and . , : @ + - _');
export const quantity = numeral.superRefine(acceptedBy(parseQuantity));
export const path = optionSchemas.path.refine(isAbsolute, 'expected an absolute path');
export const variableName = z.string().regex(/^[A-Za-z_]\w*$/, 'expected the name of a variable');

/** Slurm reads `%` and `\` in the name of an output file as patterns. */
export const jobFolder = path.refine(
  (name) => !/[%\\\p{Cc}]/u.test(name),
  'expected a path without %, \\ or control characters',
);

const flagLine = z.string().superRefine(acceptedBy((line) => parseFlags(splitWords(line), SBATCH, 'all')));

export const placementSchema = z.strictObject({
  partition: word.optional(),
  account: word.optional(),
  qos: word.optional(),
  time: z
    .string()
    .regex(/^((\d+-)?\d+(:\d+){0,2}|UNLIMITED|INFINITE)$/i, 'expected minutes, hh:mm:ss or days-hh:mm:ss')
    .optional(),
  flags: z.array(flagLine).default([]),
});

export const flavorSchema = placementSchema.extend({
  cpu: numeral.superRefine(acceptedBy(checkCpus)).optional(),
  memory: optionSchemas.memory.optional(),
});
