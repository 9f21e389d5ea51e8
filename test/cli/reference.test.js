import { loadConfig } from '#lib/cli/config.js';
import { configSchema } from '#lib/cli/config-schema.js';
import { jsonSchemaOf } from '#lib/cli/outline.js';
import { buildProgram } from '#lib/cli/program.js';
import { BUILT_IN } from '#lib/cli/provider-module.js';
import { bothSections } from '#lib/cli/sections.js';
import { expect } from 'chai';
import { parse } from 'yaml';
import { readRepo } from '../package/paths.js';
import { workbench } from './podferry.js';

const leavesOf = (schema, key) =>
  schema.properties && key !== 'provider.options'
    ? Object.entries(schema.properties).flatMap(([name, child]) => leavesOf(child, `${key}.${name}`))
    : [[key, schema]];

/** The names in the first column of a page's tables, each with the second column. */
const rowsOf = (page) =>
  [...page.matchAll(/^\| (.*?) \| (.*?) \|/gm)].flatMap(([, names, second]) =>
    [...names.matchAll(/`(.*?)`/g)].map(([, name]) => ({ name, second })),
  );

describe('the reference pages', () => {
  const bench = workbench();
  const rows = rowsOf(readRepo('docs/configuration.md') + readRepo('docs/commands.md'));
  const named = (pattern) => rows.map(({ name }) => name).filter((name) => pattern.test(name));
  const { properties } = jsonSchemaOf(configSchema(bothSections));
  const leaves = ['provider', 'node', 'log'].flatMap((section) => leavesOf(properties[section], section));
  const { commands } = buildProgram();

  it('list every key under provider, node and log, and no other', () => {
    expect(named(/^(provider|node|log)\./)).to.have.members(leaves.map(([key]) => key));
  });

  it('give the true default of each plain value', () => {
    for (const [key, schema] of leaves.filter(
      ([, schema]) => 'default' in schema && typeof schema.default !== 'object',
    )) {
      expect(rows.find(({ name }) => name === key).second, key).to.equal(`\`${schema.default}\``);
    }
  });

  it('list every command, each flag with its commands, and every built-in module', () => {
    expect(named(/^podferry /).map((usage) => usage.split(' ')[1])).to.have.members(
      commands.map((command) => command.name()),
    );
    const flags = rows.filter(({ name, second }) => name.startsWith('--') && second !== 'all');
    expect(
      flags.flatMap(({ name, second }) => second.split(', ').map((command) => `${command} ${name}`)),
    ).to.have.members(commands.flatMap((command) => command.options.map(({ long }) => `${command.name()} ${long}`)));
    expect(named(/./)).to.include.members(Object.keys(BUILT_IN));
  });

  it('list every value of the chart', () => {
    const values = Object.keys(parse(readRepo('examples/deploy/chart/values.yaml')));
    expect(rowsOf(readRepo('docs/deployment.md')).map(({ name }) => name)).to.include.members(values);
  });

  for (const page of ['configuration', 'deployment']) {
    it(`show a file that loads in ${page}.md`, async () => {
      const [, text] = /```yaml\n(.*?)```/s.exec(readRepo(`docs/${page}.md`));
      const { config } = await loadConfig({ config: bench.write(`${page}.yaml`, text), assignments: [] }, bothSections);
      expect(config.provider.module).to.equal(parse(text).provider.module);
    });
  }
});
