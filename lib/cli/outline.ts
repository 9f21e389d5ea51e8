import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { z } from 'zod';
import { Bare } from './yaml-text.js';

type JsonSchema = z.core.JSONSchema.JSONSchema;

const PATH_KEY = /^(kubeconfig|file|dir|directory)$|[a-z](File|Dir|Directory)$/;

/** Without this key a node serves every namespace, so with no value it is an error, where others count as absent. */
export const NEVER_EMPTY = 'namespaces';

export const isMapping = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && Object.getPrototypeOf(value) === Object.prototype;

/** Validators refuse formats that only zod knows, and the pattern says the same. */
function dropFormat({ jsonSchema }: { jsonSchema: JsonSchema }): void {
  if (jsonSchema.pattern !== undefined) delete jsonSchema.format;
}

export const jsonSchemaOf = (schema: z.ZodType): JsonSchema =>
  z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any', target: 'draft-7', override: dropFormat });

const alternativesOf = (schema: unknown): JsonSchema[] => {
  if (!isMapping(schema)) return [];
  const { anyOf = [], oneOf = [], allOf = [] } = schema as JsonSchema;
  return [schema, ...[...anyOf, ...oneOf, ...allOf].flatMap(alternativesOf)];
};

/** The keys and types that a schema allows at one place in the settings. Where nothing is known it has none. */
export class Outline {
  readonly types: string[];
  readonly keys: string[];
  /** The keys of a table, such as labels or variables, are the user's own and say nothing about their values. */
  readonly isTable: boolean;
  readonly #alternatives: JsonSchema[];

  constructor(...schemas: unknown[]) {
    this.#alternatives = schemas.flatMap(alternativesOf);
    this.types = this.#alternatives
      .flatMap(({ type = [] }) => type)
      .map((type) => (type === 'integer' ? 'number' : type));
    this.keys = this.#alternatives.flatMap(({ properties = {} }) => Object.keys(properties));
    this.isTable = this.#alternatives.some(({ propertyNames }) => propertyNames !== undefined);
  }

  at(key: string): Outline {
    return new Outline(
      ...this.#alternatives.flatMap(
        ({ properties, additionalProperties, items }) => properties?.[key] ?? additionalProperties ?? items,
      ),
    );
  }

  /**
   * Reads what YAML gave as it was meant: bare scalars by the expected type, empty keys as absent, paths from `folder`.
   */
  interpret(value: unknown, key: string, folder: string): unknown {
    if (value instanceof Bare) {
      const isText = this.types.includes('string') && !this.types.includes(typeof value.value);
      return isText ? this.interpret(value.text, key, folder) : value.value;
    }
    if (Array.isArray(value)) return value.map((item, index) => this.at(String(index)).interpret(item, '', folder));
    if (typeof value === 'string' && value !== '' && PATH_KEY.test(key))
      return resolve(folder, value.replace(/^~(?=\/|$)/, homedir));
    if (!isMapping(value)) return value;
    return Object.fromEntries(
      Object.entries(value)
        .filter(([name, child]) => child !== null || !this.keys.includes(name) || name === NEVER_EMPTY)
        .map(([name, child]) => [name, this.at(name).interpret(child, this.isTable ? '' : name, folder)]),
    );
  }
}
