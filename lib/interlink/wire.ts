import { z } from 'zod';

/** On a pod whose commands and arguments are already expanded, so that an executor does not expand them again. */
export const EXPANDED_ANNOTATION = 'podferry/expanded';
/** Where an interLink node records the job that a create gave. */
export const JOB_ANNOTATION = 'JobID';

const folded = (key: string): string => key.toLowerCase().replaceAll('_', '');

/**
 * An object as interLink's programs write it. Go matches keys whatever their case, the Python SDK may use snake case,
 * and both say null for what is not set.
 */
export function loose<Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<z.output<z.ZodObject<Shape>>> {
  const keys = new Map(Object.keys(shape).map((key) => [folded(key), key]));
  return z.preprocess((value) => {
    if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
    return Object.fromEntries(
      Object.entries(value).flatMap(([key, item]) => (item === null ? [] : [[keys.get(folded(key)) ?? '', item]])),
    );
  }, z.object(shape));
}

export const listOf = <Item extends z.ZodType>(item: Item): z.ZodType<z.output<Item>[]> =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);

/** Go's unset time is the year 1. */
export const timeSchema = z
  .string()
  .optional()
  .transform((text = '') => (Date.parse(text) > 0 ? new Date(text).toISOString() : undefined));
