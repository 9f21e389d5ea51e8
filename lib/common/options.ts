import { closest, distance } from 'fastest-levenshtein';
import type { z } from 'zod';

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
    .slice(1);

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

function describe(issue: Issue, schema: z.ZodType): { path: Path; text: string }[] {
  if (issue.code !== 'unrecognized_keys') {
    const text = issue.message
      .replace(/^Invalid (input|option): /, '')
      .replace(/^(expected \w+), received undefined$/, 'is required ($1)');
    return [{ path: issue.path, text }];
  }
  const known = keysAt(schema, issue.path);
  return issue.keys.map((key) => {
    const nearest =
      known.find((name) => name.toLowerCase() === key.toLowerCase()) ?? (known.length > 0 ? closest(key, known) : '');
    const isNear = nearest !== '' && distance(key.toLowerCase(), nearest.toLowerCase()) <= Math.max(2, key.length / 2);
    return {
      path: [...issue.path, key],
      text: `unknown key; ${isNear ? `did you mean "${nearest}"?` : `expected one of: ${known.join(', ')}`}`,
    };
  });
}

/** `parseOptions` for a part of a larger whole: keys are shown under `prefix`, and `sourceOf` says where each one came from. */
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
 * Checks settings against a zod 4 schema and gives them with their defaults. Quoted numbers and booleans are read as meant.
 * The error names `source`, each wrong key, what was expected and the nearest known key. It never quotes a value.
 */
export function parseOptions<T extends z.ZodType>(schema: T, options: unknown, source: string): z.output<T> {
  return parseSection(schema, options, () => source, []);
}
