import type { z } from 'zod';

/** A request or reply that breaks the protocol. The message names the place and never quotes a value. */
export class InvalidInput extends Error {}

export function parsed<T extends z.ZodType>(schema: T, value: unknown, what: string): z.output<T> {
  const { data, error } = schema.safeParse(value);
  const issue = error?.issues[0];
  if (issue === undefined) return data as z.output<T>;
  const place = issue.path.length > 0 ? `${issue.path.join('.').slice(0, 200)}: ` : '';
  throw new InvalidInput(`${what} is not valid: ${place}${issue.message.replace(/^Invalid (input|option): /, '')}`);
}

/** Gives `value` itself once it fits: a copy would lose a newer peer's fields, and a variable called `__proto__`. */
export function checked<T extends z.ZodType>(schema: T, value: unknown, what: string): z.input<T> {
  parsed(schema, value, what);
  return value as z.input<T>;
}

/** The parser's own message would quote the text, and so its secrets. */
export function parseJson(text: string, what: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new InvalidInput(`${what} is not valid JSON`);
  }
}
