import { type Document, type ErrorCode, isMap, isNode, isScalar, isSeq, LineCounter, parseDocument, visit } from 'yaml';
import { OptionsError } from '../common/options.js';

/** A bare number or boolean with its spelling, since `1.10` and `007` must stay as written where text is expected. */
export class Bare {
  constructor(
    readonly value: number | boolean,
    readonly text: string,
  ) {}
}

export interface YamlText {
  /** Plain data, with a `Bare` for each number and boolean. */
  data: unknown;
  /** The line of the deepest key of `path` that the text has. */
  lineOf(path: readonly PropertyKey[]): number | undefined;
}

const QUOTE_IT = 'put a value that starts with a special character in quotes';
/** The parser's own messages quote the text, which may be a secret. */
const ADVICE: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'a backslash in double quotes starts an escape; use single quotes',
  BAD_INDENT: 'check the indentation, and that every bracket is closed',
  BAD_SCALAR_START: QUOTE_IT,
  BLOCK_AS_IMPLICIT_KEY: 'check the indentation, and put a value that contains ": " in quotes',
  DUPLICATE_KEY: 'this key is given twice',
  MISSING_CHAR: 'a quote, bracket, comma or colon is missing',
  MULTILINE_IMPLICIT_KEY: 'check the indentation, and that ": " follows each key',
  MULTIPLE_DOCS: 'expected one document, but "---" starts another',
  TAB_AS_INDENT: 'indent with spaces, not tabs',
  TAG_RESOLVE_FAILED: QUOTE_IT,
};

/** What pasting leaves behind. It is a likelier cause than the place where the parser gave up. */
const PASTED: [RegExp, string][] = [
  [/(?<=^[ -]*(\w+:)?)\u00a0/m, 'replace the non-breaking space with a plain one'],
  [/(?<=^ *)\/\//m, 'a comment starts with #'],
  [/^```/m, 'remove the Markdown fence'],
];

function offsetOf(node: unknown, [key, ...rest]: readonly PropertyKey[]): number | undefined {
  if (isSeq(node) && typeof key === 'number') {
    const item = node.items[key];
    return isNode(item) ? (offsetOf(item, rest) ?? item.range?.[0]) : undefined;
  }
  const pair = isMap(node) ? node.items.find((item) => isScalar(item.key) && item.key.value === key) : undefined;
  return isScalar(pair?.key) ? (offsetOf(pair.value, rest) ?? pair.key.range?.[0]) : undefined;
}

function prepare(document: Document, refuse: (offset: number | undefined, advice: string) => never): void {
  visit(document, {
    Alias(_, alias) {
      if (!alias.resolve(document)) refuse(alias.range?.[0], QUOTE_IT);
    },
    Pair(_, { key, value }) {
      if (!isScalar(key)) refuse(isNode(key) ? key.range?.[0] : undefined, QUOTE_IT);
      // Such a key would be shown as unknown, with the value in it.
      else if (value === null) refuse(key.range?.[0], 'expected ": " between a key and its value');
    },
    Scalar(role, scalar) {
      const { value, source = '' } = scalar;
      if (typeof value === 'number' || typeof value === 'boolean')
        scalar.value = role === 'key' ? source : new Bare(value, source);
    },
  });
}

/** Parses YAML, and so JSON. An error says where and what, and never quotes the text. */
export function parseYaml(text: string, source: string): YamlText {
  const lineCounter = new LineCounter();
  const lines = text.replace(/\r\n?/g, '\n');
  const document = parseDocument(lines, { lineCounter, merge: true, prettyErrors: false });
  const refuse = (offset: number | undefined, advice: string): never => {
    const { line, col } = lineCounter.linePos(offset ?? 0);
    throw new OptionsError(`${source}: not valid YAML at line ${line}, column ${col}: ${advice}`);
  };
  const [fault] = [...document.errors, ...document.warnings];
  if (fault) {
    for (const [sign, advice] of PASTED) if (sign.test(lines)) refuse(lines.search(sign), advice);
    refuse(fault.pos[0], ADVICE[fault.code] ?? 'check the indentation, quotes and brackets');
  }
  prepare(document, refuse);
  return {
    data: document.toJS(),
    lineOf(path) {
      const offset = offsetOf(document.contents, path);
      return offset === undefined ? undefined : lineCounter.linePos(offset).line;
    },
  };
}
