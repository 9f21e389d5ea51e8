import { configSchema } from '#lib/cli/config-schema.js';
import { jsonSchemaOf } from '#lib/cli/outline.js';
import { BUILT_IN, loadProviderModule } from '#lib/cli/provider-module.js';
import { bothSections } from '#lib/cli/sections.js';

export const SCHEMA_FILE = 'docs/config.schema.json';

async function optionsRule(name) {
  const options = jsonSchemaOf((await loadProviderModule(name, '.', 'the schema')).optionsSchema);
  delete options.$schema;
  return {
    if: { properties: { module: { const: name } } },
    then: { properties: { options }, ...(options.required && { required: ['options'] }) },
  };
}

/** The JSON Schema of the configuration file, with the options of these providers. */
export async function configJsonSchema(modules) {
  const schema = jsonSchemaOf(configSchema(bothSections));
  schema.properties.provider.allOf = await Promise.all(modules.map(optionsRule));
  return schema;
}

export async function jsonSchemaText() {
  const schema = await configJsonSchema(Object.keys(BUILT_IN));
  return `${JSON.stringify({ title: 'podferry configuration', ...schema }, null, 2)}\n`;
}
