import { isMapping, NEVER_EMPTY, type Outline } from './outline.js';
import type { Assignment } from './flags.js';
import { Bare, parseYaml } from './yaml-text.js';

const SETTING = /^PODFERRY_((?:PROVIDER|NODE|EXECUTOR|LOG)_.+)$/;
/** What Kubernetes puts in a pod's environment for a Service named, say, podferry-executor. */
const SERVICE_LINK = /^\w+(_SERVICE_(HOST|PORT\w*)=|_PORT_\d+_(TCP|UDP|SCTP)\w*=|_PORT=(tcp|udp|sctp):\/\/)/;
/** Two ways to say one thing, so the one given later replaces the other. */
const TOKEN_KEYS = ['token', 'tokenFile'];

const camelCase = (words: string[]): string =>
  words
    .join('_')
    .toLowerCase()
    .replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());

/** The longest known key that the words start with, and so on down. What is left over is taken for one key. */
function pathOfWords(words: string[], outline: Outline): string[] {
  for (let count = words.length; count > 0; count -= 1) {
    const key = outline.keys.find((known) => known.toUpperCase() === words.slice(0, count).join(''));
    if (key === undefined) continue;
    if (count === words.length) return [key];
    if (outline.at(key).types.includes('object')) return [key, ...pathOfWords(words.slice(count), outline.at(key))];
  }
  return [camelCase(words)];
}

/** The `PODFERRY_*` variables that name a setting. A whole section comes before the keys inside it. */
export function assignmentsIn(env: NodeJS.ProcessEnv, outline: Outline): Assignment[] {
  return Object.keys(env)
    .sort()
    .flatMap((source) => {
      const text = env[source];
      const words = SETTING.exec(source)?.[1]?.toUpperCase().split(/_+/);
      if (!words || !text || SERVICE_LINK.test(`${source}=${text}`)) return [];
      return [{ key: pathOfWords(words, outline).join('.'), text, source }];
    });
}

/**
 * Splits at dots. In a table of plain values, such as labels, the rest is one key; elsewhere `\.` is a dot in a key.
 */
export function pathOfKey(key: string, outline: Outline): string[] {
  const [first = '', ...rest] = key.replace(/\[(\d+)\]/g, '.$1').split(/(?<!\\)\./);
  const { types } = outline.at(first);
  const takesTheRest = outline.keys.length === 0 && types.length > 0 && !types.includes('object');
  if (takesTheRest || rest.length === 0) return [key.replaceAll('\\.', '.')];
  return [first.replaceAll('\\.', '.'), ...pathOfKey(rest.join('.'), outline.at(first))];
}

function read(text: string, { types }: Outline, source: string): unknown {
  if (types.length > 0 && types.every((type) => type === 'string')) return text;
  if (/^\s*[[{]/.test(text)) return parseYaml(text, source).data;
  if (types.includes('array') && !types.includes('string')) return text.split(',').map((item) => item.trim());
  if (text === 'true' || text === 'false') return new Bare(text === 'true', text);
  return String(Number(text)) === text ? new Bare(Number(text), text) : text;
}

/** Gives `data` with the assignment's value at `path`. An empty value removes the key. */
export function assign(
  data: unknown,
  [key = '', ...rest]: string[],
  assignment: Assignment,
  outline: Outline,
): unknown {
  const { text, source } = assignment;
  const inner = outline.at(key);
  const valueOver = (old: unknown): unknown =>
    rest.length > 0
      ? assign(old, rest, assignment, inner)
      : inner.interpret(read(text, inner, source), outline.isTable ? '' : key, process.cwd());
  if (/^\d+$/.test(key) && outline.types.includes('array')) {
    const items: unknown[] = Array.isArray(data) ? data : [];
    return Object.assign([...items], { [key]: valueOver(items[Number(key)]) });
  }
  const mapping = isMapping(data) ? { ...data } : {};
  if (rest.length === 0 && text === '') {
    if (key === NEVER_EMPTY) return { ...mapping, [key]: null };
    delete mapping[key];
    return mapping;
  }
  if (TOKEN_KEYS.includes(key)) for (const either of TOKEN_KEYS) delete mapping[either];
  return { ...mapping, [key]: valueOver(mapping[key]) };
}
