import { readRepo } from '../package/paths.js';
import { configJsonSchema } from '../cli/json-schema.js';

export const VALUES_SCHEMA_FILE = 'examples/deploy/chart/values.schema.json';

/** The providers that run in a cluster and whose options are known. */
const MODULES = ['remote', 'interlink', 'memory'];

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

/** Only the keys of a schema. Values are the node's to judge: it reads a quoted number as meant, which Helm cannot. */
function keysOf({ properties, additionalProperties, items }) {
  if (items?.properties) return { items: keysOf(items) };
  if (!properties) return {};
  return { ...(additionalProperties === false && { additionalProperties }), properties: mapValues(properties, keysOf) };
}

/** The chart's schema, with its `config` derived from the schema of the configuration file. */
export async function valuesSchemaText() {
  const source = await configJsonSchema(MODULES);
  const config = { type: 'object', required: ['provider', 'node'], ...keysOf(source) };
  const { provider, node } = config.properties;
  delete config.properties.executor;
  provider.required = ['module'];
  provider.allOf = source.properties.provider.allOf.map((rule) => ({ if: rule.if, then: keysOf(rule.then) }));
  // The templates read these.
  node.required = ['name', 'server'];
  node.properties.server.required = ['port', 'healthPort'];
  node.properties.namespaces = { type: 'array', minItems: 1 };

  const schema = JSON.parse(readRepo(VALUES_SCHEMA_FILE));
  schema.properties.config = config;
  return `${JSON.stringify(schema, null, 2)}\n`;
}
