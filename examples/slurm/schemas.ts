import { isAbsolute } from 'node:path';
import { parseQuantity } from 'podferry';
import { z } from 'zod';
import { parseFlags, SBATCH } from './flags.js';
import { splitWords } from './words.js';

const MEBIBYTE = 2 ** 20;
/** A bare number up to this is far more likely to mean gibibytes than mebibytes. */
const LARGEST_LIKELY_GIBIBYTES = 127;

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

/** Slurm counts in mebibytes and Kubernetes in bytes, so a size in Slurm's spelling would be read as next to none. */
export function checkSize(text: string): void {
  const bytes = parseQuantity(text);
  if (text.endsWith('m')) throw new Error(`${text} means thousandths of a byte; did you mean ${text.slice(0, -1)}Mi?`);
  if (bytes === 0 || bytes >= MEBIBYTE || !/^[\d.]+$/.test(text)) return;
  const unit = bytes <= LARGEST_LIKELY_GIBIBYTES ? 'Gi' : 'Mi';
  throw new Error(`${text} means ${text} bytes; did you mean ${text}${unit}?`);
}

export function checkCpus(text: string): void {
  parseQuantity(text);
  if (/[KMGTPE]i?$/.test(text)) throw new Error(`${text} is a size; expected a number of CPUs, such as 4`);
}

function checkUnexpanded(text: string): void {
  const [variable] = /\$\{?[A-Za-z_]\w*\}?|(?<=^|\/)~(?=\/|$)/.exec(text) ?? [];
  if (variable !== undefined) throw new Error(`${variable} is not expanded here: write the path in full`);
}

const numeral = z.union([z.string(), z.number()]).transform(String);

export const text = z.string().min(1);
export const word = z.string().regex(/^[\w.,:@+-]+$/, 'expected letters, digits and . , : @ + - _');
export const quantity = numeral.superRefine(acceptedBy(parseQuantity));
export const size = numeral.superRefine(acceptedBy(checkSize));
export const program = text.superRefine(acceptedBy(checkUnexpanded));
export const path = program.refine(isAbsolute, 'expected an absolute path');
export const variableName = z.string().regex(/^[A-Za-z_]\w*$/, 'expected the name of a variable');

export const host = text.refine(
  (name) => !/\/|^[^:]*:\d+$|\]/.test(name),
  'expected a host name or an address alone, with no port or scheme',
);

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
  memory: size.optional(),
});
