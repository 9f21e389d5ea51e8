import Ajv from 'ajv';
import { expect } from 'chai';
import { readRepo } from '../package/paths.js';
import { jsonSchemaText, SCHEMA_FILE } from './json-schema.js';

describe('the JSON Schema of the configuration', () => {
  let isValid;
  before(() => {
    isValid = new Ajv({ strictTypes: false }).compile(JSON.parse(readRepo(SCHEMA_FILE)));
  });

  it('is current', async () => {
    expect(readRepo(SCHEMA_FILE), 'run "npm run refresh"').to.equal(await jsonSchemaText());
  });

  it('accepts the file of a node, of an executor and of a plugin', () => {
    const files = [
      {
        provider: { module: 'remote', options: { url: 'https://login:8443', tokenFile: 'token' } },
        node: { name: 'hpc' },
      },
      {
        provider: { module: 'podferry/slurm', options: { directory: '/shared' } },
        executor: { port: 8443 },
        log: { format: 'json' },
      },
      { provider: { module: './plugin.js', options: { anything: [1] } } },
    ];
    for (const file of files) expect(isValid(file), JSON.stringify(isValid.errors)).to.equal(true);
  });

  it('refuses wrong keys and values, also in the options of a built-in provider', () => {
    const files = [
      { provider: { module: 'memory' }, node: { name: 'hpc', taint: [] } },
      { provider: { module: 'memory' }, log: { level: 'loud' } },
      { provider: { module: 'remote', options: { uri: 'https://login:8443' } } },
      { provider: { module: 'podferry/slurm', options: { pollSeconds: 'often' } } },
    ];
    expect(files.filter((file) => isValid(file))).to.deep.equal([]);
  });
});
