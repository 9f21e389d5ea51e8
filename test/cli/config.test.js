import { homedir } from 'node:os';
import { join } from 'node:path';
import { loadConfig } from '#lib/cli/config.js';
import { bothSections } from '#lib/cli/sections.js';
import { expect } from 'chai';
import { workbench } from './podferry.js';

const CLEAN = `provider:
  module: remote
  options:
    url: http://127.0.0.1:1
    tokenFile: token
node:
  name: hpc
  reregister: false
  server:
    port: 1234
`;
const MEMORY = 'provider: {module: memory}\n';
const PLUGIN = 'export default () => ({});';

describe('the configuration', () => {
  const bench = workbench();

  async function load(text, { env = {}, set = [] } = {}) {
    const assignments = set.map((pair) => ({
      key: pair.split('=')[0],
      text: pair.replace(/^.*?=/, ''),
      source: '--set',
    }));
    Object.assign(process.env, env);
    try {
      return (await loadConfig({ config: bench.write('etc/site.yaml', text), assignments }, bothSections)).config;
    } finally {
      for (const name of Object.keys(env)) delete process.env[name];
    }
  }

  const refusal = (...args) =>
    load(...args).then(
      () => expect.fail('it was accepted'),
      (error) => {
        expect(error.name).to.equal('OptionsError');
        return error.message.replaceAll(join(bench.dir, 'etc/'), '');
      },
    );

  describe('file', () => {
    const utf16 = Buffer.from(`\ufeff${CLEAN}`, 'utf16le');
    const spellings = {
      CRLF: CLEAN.replaceAll('\n', '\r\n'),
      'bare carriage returns': CLEAN.replaceAll('\n', '\r'),
      'a byte-order mark': `\ufeff${CLEAN}`,
      'UTF-16': utf16,
      'big-endian UTF-16': Buffer.from(utf16).swap16(),
      'quoted numbers and booleans': CLEAN.replace('1234', '"1234"').replace('false', "'false'"),
      'comments and a document marker': `# site\n---\n${CLEAN.replaceAll('\n', '  # why\n')}`,
      'sections with all their keys commented out': `${CLEAN}  labels:\n    # a: b\nlog:\n`,
      'a merge key': CLEAN.replace('name: hpc', '<<: {name: hpc}'),
    };
    for (const [spelling, text] of Object.entries(spellings)) {
      it(`reads the same with ${spelling}`, async () => {
        const config = await load(text);
        expect(config).to.deep.equal(await load(CLEAN));
        expect(config.node).to.nested.include({ name: 'hpc', reregister: false, 'server.port': 1234 });
      });
    }

    it('keeps the spelling of a bare scalar where text is expected', async () => {
      const { node } = await load(
        `${MEMORY}node: {name: 007, labels: {a: 1.10, b: 1e3, c: True, 1.0: 12345678901234567890}}`,
      );
      expect(node.name).to.equal('007');
      expect(node.labels).to.deep.equal({ a: '1.10', b: '1e3', c: 'True', '1.0': '12345678901234567890' });
    });

    it("takes paths from its own folder, and a flag's from the working folder", async () => {
      const text = `${CLEAN}  kubeconfig: ~/kube\n  labels: {someFile: x}`;
      const { provider, node } = await load(text, { set: ['node.server.clientCaFile=ca.pem'] });
      expect(provider.options.tokenFile).to.equal(join(bench.dir, 'etc/token'));
      expect(node).to.deep.include({ kubeconfig: join(homedir(), 'kube'), labels: { someFile: 'x' } });
      expect(node.server.clientCaFile).to.equal(join(process.cwd(), 'ca.pem'));
    });
  });

  describe('errors', () => {
    it('name the file, the line, the key and what was expected, for every wrong key at once', async () => {
      const lines = (await refusal(`${CLEAN.replace('1234', 'high').replace('tokenFile', 'tokenfile')}lgo: {}`)).split(
        '\n',
      );
      expect(lines).to.have.length(3);
      expect(lines).to.include('site.yaml:5: provider.options.tokenfile: unknown key; did you mean "tokenFile"?');
      expect(lines).to.include('site.yaml:11: lgo: unknown key; did you mean "log"?');
      expect(lines.join('\n')).to.match(/^site.yaml:10: node.server.port: expected (a )?number/m);
    });

    it('suggest the key that names the module', async () => {
      expect(await refusal('provider: {modul: memory}')).to.include(
        'provider.modul: unknown key; did you mean "module"?',
      );
    });

    it('name the variable or the flag that gave the value', async () => {
      expect(await refusal(CLEAN, { env: { PODFERRY_NODE_SERVER_PORT: 'x' } })).to.match(
        /^PODFERRY_NODE_SERVER_PORT: node.server.port: expected/,
      );
      expect(await refusal(CLEAN, { env: { PODFERRY_LOG_LEVL: 'warn' } })).to.equal(
        'PODFERRY_LOG_LEVL: log.levl: unknown key; did you mean "level"?',
      );
      expect(await refusal(CLEAN, { set: ['node.sever.port=1'] })).to.equal(
        '--set: node.sever: unknown key; did you mean "server"?',
      );
    });

    for (const value of [
      '"s3cret',
      '"s3cret\\q"',
      '*s3cret',
      '!s3cret',
      '@s3cret',
      'a: s3cret',
      '[s3cret',
      '{s3cret}',
      '{{ s3cret }}',
      '| s3cret',
    ]) {
      it(`give the place and not the text of the broken YAML ${value}`, async () => {
        const message = await refusal(`${MEMORY}executor:\n  token: ${value}`);
        expect(message)
          .to.match(/^site.yaml: not valid YAML at line 3, column \d+: \w/)
          .and.not.include('s3cret');
      });
    }

    it('do not show a value that is refused, or that ran into its key', async () => {
      expect(await refusal(`${MEMORY}executor: {token: two s3crets}`))
        .to.include('executor.token')
        .and.not.include('s3cret');
      expect(await refusal(`${MEMORY}executor: {token:s3cret}`))
        .to.include('line 2')
        .and.not.include('s3cret');
    });

    it('point at what pasting left behind', async () => {
      expect(await refusal(CLEAN.replace('module: ', 'module:\u00a0'))).to.match(
        /line 2, column 10: .*non-breaking space/,
      );
      expect(await refusal(`// site\n${CLEAN}`)).to.include('a comment starts with #');
    });

    it('refuse a key given twice, a second document and a list', async () => {
      expect(await refusal(MEMORY + MEMORY)).to.match(/line 2.*given twice/);
      expect(await refusal(`${MEMORY}---\n${MEMORY}`)).to.include('expected one document');
      expect(await refusal('- provider')).to.include('expected the keys provider, node');
    });
  });

  describe('overrides', () => {
    it('put flags over variables over the file', async () => {
      const env = { PODFERRY_NODE_NAME: 'from-env', PODFERRY_NODE_SERVER_PORT: '1' };
      const { node } = await load(CLEAN, { env, set: ['node.server.port=2'] });
      expect(node).to.nested.include({ name: 'from-env', 'server.port': 2, reregister: false });
    });

    it("reach keys of several words, lists, tables and the provider's options", async () => {
      const env = {
        PODFERRY_NODE_POD_API_SERVER_HOST: 'api',
        PODFERRY_NODE_NAMESPACES: 'a, b',
        PODFERRY_NODE_TAINTS: '[{key: k, effect: NoSchedule}]',
        PODFERRY_NODE_CAPACITY_CPU: '8',
        PODFERRY_PROVIDER_OPTIONS_HEARTBEAT_SECONDS: '3',
      };
      const { node, provider } = await load(CLEAN, {
        env,
        set: ['node.labels.example.org/tier=1.10', 'node.taints[0].value=v'],
      });
      expect(node).to.deep.include({
        namespaces: ['a', 'b'],
        capacity: { cpu: '8' },
        labels: { 'example.org/tier': '1.10' },
      });
      expect(node.taints).to.deep.equal([{ key: 'k', value: 'v', effect: 'NoSchedule' }]);
      expect(node.podApiServer.host).to.equal('api');
      expect(provider.options.heartbeatSeconds).to.equal(3);
    });

    it("take a token as it is, in place of the file's tokenFile", async () => {
      const { options } = (await load(CLEAN, { env: { PODFERRY_PROVIDER_OPTIONS_TOKEN: '[0#:"' } })).provider;
      expect(options).to.include({ token: '[0#:"' }).and.not.have.property('tokenFile');
    });

    it('remove a key with an empty --set', async () => {
      expect((await load(CLEAN, { set: ['node.reregister='] })).node.reregister).to.equal(true);
    });

    it('ignore empty variables, and those that Kubernetes injects for Services', async () => {
      const env = {
        PODFERRY_NODE_NAME: '',
        PODFERRY_PORT: 'tcp://10.0.0.1:80',
        PODFERRY_EXECUTOR_PORT: 'tcp://10.0.0.2:8443',
        PODFERRY_EXECUTOR_SERVICE_HOST: '10.0.0.2',
        PODFERRY_NODE_SERVER_PORT: 'tcp://10.0.0.3:10250',
        PODFERRY_NODE_SERVICE_PORT_HTTPS: '10250',
        PODFERRY_NODE_PORT_10250_TCP_ADDR: '10.0.0.3',
      };
      expect(await load(CLEAN, { env })).to.deep.equal(await load(CLEAN));
    });
  });

  it("can be an interLink node's file, with flags over it", async () => {
    const file = bench.write(
      'interlink.yaml',
      'InterlinkURL: http://127.0.0.1\r\nInterlinkPort: 3000\r\nResources: {CPU: 8}\r\nDisableCSR: true',
    );
    const assignments = [{ key: 'node.name', text: 'old', source: '--name' }];
    const { provider, node } = (await loadConfig({ interlinkConfig: file, assignments }, bothSections)).config;
    expect(provider).to.nested.include({ module: 'interlink', 'options.url': 'http://127.0.0.1:3000' });
    expect(node).to.nested.include({ name: 'old', runOwnerlessPodsOnce: true, 'server.requestCertificate': false });
    expect(await refusal('InterlinkURL: http://127.0.0.1')).to.include('--interlink-config');
  });

  describe('provider module', () => {
    it('is found by a path from the file, and gets its options as YAML typed them', async () => {
      bench.write('etc/plugin.mjs', PLUGIN);
      const { provider } = await load('provider: {module: ./plugin.mjs, options: {a: 1, b: "2"}}', {
        set: ['provider.options.c.d=true'],
      });
      expect(provider.options).to.deep.equal({ a: 1, b: '2', c: { d: true } });
    });

    it('is found as an ES-only package installed above the file', async () => {
      bench.write('node_modules/@site/pbs/package.json', { type: 'module', exports: { import: './main.js' } });
      bench.write('node_modules/@site/pbs/main.js', PLUGIN);
      expect((await load('provider: {module: "@site/pbs"}')).provider.module).to.equal('@site/pbs');
    });

    it('is refused with the cause', async () => {
      bench.write('etc/named.mjs', 'export const provider = {};');
      bench.write('etc/broken.mjs', 'import "absent-dependency";');
      expect(await refusal('provider: {module: slurm}')).to.match(/^site.yaml:1: provider.module: .*podferry\/slurm/);
      expect(await refusal('provider: {module: ./absent.js}')).to.include('absent.js is not a JavaScript file');
      expect(await refusal('provider: {module: ./named.mjs}')).to.include('default export');
      expect(await refusal('provider: {module: ./broken.mjs}')).to.include('absent-dependency');
    });
  });
});
