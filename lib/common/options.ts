import { closest, distance } from 'fastest-levenshtein';
import { z } from 'zod';
import type { Logger } from '../provider/index.js';

type Path = readonly PropertyKey[];
type Issue = z.core.$ZodIssue;

/** Settings that cannot be used. The message has a line for each wrong key. */
export class OptionsError extends Error {
  override readonly name = 'OptionsError';
}

const isContainer = (value: unknown): value is Record<PropertyKey, unknown> =>
  typeof value === 'object' && value !== null;
const valueAt = (root: unknown, path: Path): unknown =>
  path.reduce((at, key) => (isContainer(at) ? at[key] : undefined), root);
const keyOf = (path: Path): string =>
  path
    .map((key) => (typeof key === 'number' ? `[${key}]` : `.${String(key)}`))
    .join('')
    .replace(/^\./, '');

function replaceAt(root: unknown, [key, ...rest]: Path, value: unknown): unknown {
  if (key === undefined || !isContainer(root)) return value;
  return Object.assign(Array.isArray(root) ? [...root] : { ...root }, { [key]: replaceAt(root[key], rest, value) });
}

/** What a scalar of the wrong type plainly means, such as a quoted number. */
function respelled(issue: Issue, value: unknown): unknown {
  if (issue.code !== 'invalid_type') return undefined;
  if (issue.expected === 'number' && typeof value === 'string' && /^\s*-?\d+(\.\d+)?\s*$/.test(value))
    return Number(value);
  if (issue.expected === 'boolean' && typeof value === 'string' && /^(true|false)$/i.test(value))
    return /^true$/i.test(value);
  if (issue.expected === 'string' && (Number.isSafeInteger(value) || typeof value === 'boolean')) return String(value);
  return undefined;
}

/** The keys that the schema allows in the object at `path`. */
function keysAt(schema: z.core.$ZodType | undefined, path: Path): string[] {
  const def = (schema as z.core.$ZodTypes | undefined)?._zod.def;
  const [key, ...rest] = path;
  if (def === undefined) return [];
  if ('innerType' in def) return keysAt(def.innerType, path);
  if (def.type === 'pipe') return [...keysAt(def.in, path), ...keysAt(def.out, path)];
  if (def.type === 'union') return def.options.flatMap((option) => keysAt(option, path));
  if (def.type === 'array') return keysAt(def.element, rest);
  if (def.type === 'record') return keysAt(def.valueType, rest);
  if (def.type !== 'object') return [];
  return key === undefined ? Object.keys(def.shape) : keysAt(def.shape[String(key)], rest);
}

/** For a union, the issues of the one branch whose type the value has, if there is just one. */
function unfolded(issue: Issue): Issue[] {
  if (issue.code !== 'invalid_union') return [issue];
  const isOtherType = ({ code, path }: Issue): boolean =>
    path.length === 0 && (code === 'invalid_type' || code === 'invalid_value');
  const [only, ...others] = issue.errors.filter((branch) => !branch.some(isOtherType));
  if (only && others.length === 0)
    return only.flatMap((inner) => unfolded({ ...inner, path: [...issue.path, ...inner.path] }));
  const types = issue.errors
    .flat()
    .flatMap((inner) => (inner.code === 'invalid_type' && inner.path.length === 0 ? [inner.expected] : []));
  return [
    !only && types.length > 0 && issue.message === 'Invalid input'
      ? { ...issue, message: `expected ${types.join(' or ')}` }
      : issue,
  ];
}

/** The known word that `word` may be a slip for, or else all of them. */
export function suggestion(word: string, known: readonly string[]): string {
  const lower = word.toLowerCase();
  const sameButCase = known.find((name) => name.toLowerCase() === lower);
  const nearest = sameButCase ?? (known.length > 0 ? closest(word, known) : '');
  const isNear = nearest !== '' && distance(lower, nearest.toLowerCase()) <= Math.max(2, word.length / 2);
  const longer = word.length >= 3 ? known.find((name) => name.toLowerCase().startsWith(lower)) : undefined;
  const meant = isNear ? nearest : longer;
  return meant ? `did you mean "${meant}"?` : `expected one of: ${known.join(', ')}`;
}

function textOf(issue: Issue): string {
  const { message } = (issue.code === 'invalid_key' ? issue.issues[0] : undefined) ?? issue;
  return message
    .replace(/^Invalid (input|option): /, '')
    .replace(/^(expected \w+), received undefined$/, 'is required ($1)');
}

/** The first thing that is wrong with a value: its place, and what was expected there. It never quotes the value. */
export function describeIssue(error: z.ZodError): string {
  const [issue] = error.issues.flatMap(unfolded);
  if (!issue) return error.message;
  return issue.path.length === 0 ? textOf(issue) : `${keyOf(issue.path).slice(0, 200)}: ${textOf(issue)}`;
}

function describe(issue: Issue, schema: z.ZodType): { path: Path; text: string }[] {
  if (issue.code !== 'unrecognized_keys') return [{ path: issue.path, text: textOf(issue) }];
  const known = keysAt(schema, issue.path);
  return issue.keys.map((key) => ({ path: [...issue.path, key], text: `unknown key; ${suggestion(key, known)}` }));
}

/** `parseOptions` for a part of a whole: keys are shown under `prefix`, and `sourceOf` says where each came from. */
export function parseSection<T extends z.ZodType>(
  schema: T,
  options: unknown,
  sourceOf: (path: Path) => string,
  prefix: Path,
): z.output<T> {
  const result = schema.safeParse(options);
  if (result.success) return result.data;
  const issues = result.error.issues.flatMap(unfolded);
  const mended = issues.reduce((root, issue) => {
    const meant = respelled(issue, valueAt(root, issue.path));
    return meant === undefined ? root : replaceAt(root, issue.path, meant);
  }, options);
  if (!Object.is(mended, options)) return parseSection(schema, mended, sourceOf, prefix);
  const faults = issues
    .flatMap((issue) => describe(issue, schema))
    .map(({ path, text }) => ({ path: [...prefix, ...path], text }));
  throw new OptionsError(
    faults.map(({ path, text }) => `${sourceOf(path)}: ${keyOf(path) || 'the settings'}: ${text}`).join('\n'),
  );
}

/**
 * Checks settings against a zod 4 schema and gives them with their defaults. Quoted numbers and booleans are read as
 * meant. The error names `source`, each wrong key, what was expected and the nearest known key.
 */
export function parseOptions<T extends z.ZodType>(schema: T, options: unknown, source: string): z.output<T> {
  return parseSection(schema, options, () => source, []);
}

/** An option that must be a function. */
export const functionOption = <T>(): z.ZodType<T, T> =>
  z.custom<T>((value) => typeof value === 'function', 'expected a function');

/** An option that must be an object with these methods, such as a logger. */
export function objectWithMethods<T>(...methods: (keyof T & string)[]): z.ZodType<T, T> {
  const lacking = (value: unknown): string[] =>
    methods.filter((method) => typeof valueAt(value, [method]) !== 'function');
  return z.custom<T>((value) => lacking(value).length === 0, {
    error: ({ input }) => `expected an object with the methods ${lacking(input).join(', ')}`,
  });
}

/** The `logger` option. */
export const loggerOption = objectWithMethods<Logger>('debug', 'info', 'warn', 'error');
