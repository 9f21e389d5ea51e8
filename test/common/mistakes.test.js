import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import {
  findProviderError,
  hasCode,
  KubeClient,
  optionSchemas,
  parseOptions,
  ProviderError,
  RemoteProvider,
  serveProvider,
  TokenRequester,
} from 'podferry';
import { behavesLikeAProvider, buildContext, buildPod, MemoryProvider } from 'podferry/testing';
import { z } from 'zod';
import { createProvider, loadProviderModule } from '#lib/cli/provider-module.js';
import { errorFields } from '#lib/common/logger.js';
import { closer, failureOf } from '../link/link.js';
import { tempDir } from '../support/index.js';

describe('a slip in an option', () => {
  const { memory, fileSize, path, host, labels, resourceSizes } = optionSchemas;
  const capacity = z.record(z.string(), z.string()).check(resourceSizes);
  const schema = z.strictObject({ memory, fileSize, path, host, labels, capacity }).partial();
  const slips = [
    [{ memory: 4096 }, 'memory: a bare number counts bytes; did you mean 4096Mi or 4096Gi?'],
    [{ memory: '512m' }, 'did you mean 512Mi?'],
    [{ memory: '4 GB' }, 'did you mean 4Gi?'],
    [{ fileSize: '200' }, 'did you mean 200Mi or 200Gi?'],
    [{ capacity: { cpu: '64', memory: '64' } }, 'capacity.memory: a bare number counts bytes'],
    [{ path: '$SCRATCH/podferry' }, 'path: $SCRATCH is not expanded here'],
    [{ path: '/home/${USER}/pods' }, '${USER} is not expanded here'],
    [{ path: '~/pods' }, '~ is not expanded here'],
    [{ host: '127.0.0.1:6443' }, 'host: expected a host without a port; did you mean to set the port to 6443?'],
    [{ host: 'https://example.org' }, 'without a scheme'],
    [{ labels: { site: 'North Campus' } }, 'did you mean North-Campus?'],
    [{ labels: { 'my site': 'north' } }, 'labels.my site: expected a key of'],
  ];
  for (const [options, advice] of slips)
    it(`is refused: ${JSON.stringify(options)}`, () =>
      expect(() => parseOptions(schema, options, 'x')).to.throw(advice));

  it('is not seen in what is meant', () => {
    const meant = { memory: '1073741824', fileSize: '1.5Gi', path: '/a/b~c', host: '::1', labels: { 'a.io/b': '' } };
    expect(parseOptions(schema, meant, 'x')).to.deep.equal(meant);
  });
});

describe("an author's mistake is named:", () => {
  const client = new KubeClient({ kubeconfig: 'unused' });
  const tokens = new TokenRequester({ client });
  const { pod, uid, namespace, name } = buildPod();
  const mistakes = [
    ['"no GPUs" is not a code; expected one of: Rejected', () => new ProviderError('no GPUs')],
    ['"rejected" is not a code; did you mean "Rejected"?', () => new ProviderError('rejected', 'no GPUs')],
    ['expected a message after the code', () => new ProviderError('Rejected')],
    ['client: expected a KubeClient', () => new TokenRequester({ client: { readNamespacedPod() {} } })],
    ['retires: unknown key; did you mean "retries"?', () => new TokenRequester({ client, retires: 1 })],
    ['audiences: unknown key; did you mean "audience"?', () => tokens.request(pod, { audiences: ['vault'] })],
    [
      'expected a Pod as the API server gives it: metadata: is required',
      () => tokens.request({ uid, namespace, name }),
    ],
    ['provider: expected an object with the methods deletePod, listPods', () => serveProvider({ createPod() {} })],
    ['host: expected a host without a port', () => serveProvider(new MemoryProvider(), { host: 'localhost:80' })],
    ['logger: expected an object with the methods', () => new RemoteProvider({ url: 'http://a', logger: () => {} })],
    [
      'dir: unknown key; did you mean "directory"?',
      () => parseOptions(z.strictObject({ directory: z.any() }), { dir: 1 }, 'x'),
    ],
    ['sharedDirectory: unknown key', () => behavesLikeAProvider(() => ({}), { sharedDirectory: '/x' })],
    ['container: unknown key; did you mean "containers"?', () => buildPod({ container: [] })],
  ];
  for (const [advice, make] of mistakes)
    it(advice, async () => expect((await failureOf((async () => make())())).message).to.include(advice));
});

describe('a credential in the place of a path', () => {
  const later = closer();
  const secret = 'LS0tLS1CRUdJTiBSU0EgUFJJVkFURSBLRVktLS0tLQ';
  const remote = (options) => later(new RemoteProvider({ url: 'https://127.0.0.1:1', ...options }));
  const uses = {
    "a kubeconfig's text": () => new KubeClient({ kubeconfig: `apiVersion: v1\nclient-key-data: ${secret}\n` }),
    'a kubeconfig in base64': () => new KubeClient({ kubeconfig: secret.repeat(200) }).get('/version'),
    'a token': () => remote({ tokenFile: secret }).listPods(buildContext()),
    'a key': () => remote({ tls: { certFile: 'crt', keyFile: `-----BEGIN\n${secret}` } }),
  };
  for (const [what, use] of Object.entries(uses)) {
    it(`is named and not quoted: ${what}`, async () => {
      const { error, stack } = errorFields(await failureOf((async () => use())()));
      expect(error).to.match(/path.*, not (its|a file's) (text|content)/);
      expect(error + stack).not.to.include(secret.slice(0, 20));
    });
  }
});

describe('a token file', () => {
  const later = closer();

  it('is read as UTF-16, or with a byte-order mark, at both ends of the link', async () => {
    const [wide, marked] = ['wide', 'marked'].map((name) => join(tempDir(), name));
    writeFileSync(wide, '\ufeffopen-sesame\r\n', 'utf16le');
    writeFileSync(marked, '\ufeffopen-sesame\n');
    for (const [served, sent] of [
      [wide, marked],
      [marked, wide],
    ]) {
      const { url } = later(await serveProvider(new MemoryProvider(), { tokenFile: served }));
      expect(await later(new RemoteProvider({ url, tokenFile: sent })).listPods(buildContext())).to.deep.equal([]);
    }
  });
});

describe('what a hook throws', () => {
  it('is described whatever its type, without the credentials inside it', () => {
    const circular = new Error('again');
    circular.cause = circular;
    const reply = { status: 400, token: 'hunter2', request: { headers: { authorization: 'hunter2' } } };
    const thrown = [reply, 'text', undefined, new TypeError(''), circular];
    expect(thrown.map((each) => errorFields(each).error)).to.deep.equal([
      'an object was thrown: {"status":400}',
      'text',
      'undefined',
      'TypeError without a message',
      'again',
    ]);
    expect(findProviderError(circular)).to.equal(undefined);
  });

  it('is recognised as a ProviderError through its causes', () => {
    const cause = new ProviderError('Waiting', 'pulling');
    expect(findProviderError(new Error('outer', { cause }))).to.equal(cause);
    expect([hasCode(cause, 'Waiting'), hasCode(cause, 'Rejected')]).to.deep.equal([true, false]);
  });
});

describe('a provider module', () => {
  const folder = tempDir();
  const FACTORY = 'function (options) { return options; }';
  const COMPILED = `Object.defineProperty(exports, '__esModule', { value: true });
    exports.default = ${FACTORY}; exports.doctor = async () => [];`;

  before(() => {
    writeFileSync(join(folder, 'compiled.cjs'), COMPILED);
    writeFileSync(join(folder, 'plain.cjs'), `module.exports = Object.assign(${FACTORY}, { doctor: async () => [] });`);
    const installed = join(folder, 'node_modules/required-only');
    mkdirSync(installed, { recursive: true });
    writeFileSync(join(installed, 'package.json'), JSON.stringify({ exports: { require: './main.js' } }));
    writeFileSync(join(installed, 'main.js'), COMPILED);
  });

  for (const name of ['./compiled.cjs', './plain.cjs', 'required-only']) {
    it(`loads as CommonJS: ${name}`, async () => {
      const module = await loadProviderModule(name, folder, 'the test');
      const provider = new MemoryProvider();
      expect(await createProvider(module, provider, console)).to.equal(provider);
      expect(await module.doctor()).to.deep.equal([]);
    });
  }

  it('has the stack of its factory logged when that throws', async () => {
    const logged = [];
    const logger = { error: (_message, fields) => logged.push(fields) };
    await failureOf(createProvider({ default: (options) => options.site.name }, {}, logger));
    expect(logged).to.have.length(1);
    expect(logged[0].stack).to.match(/^TypeError: .*\n.*mistakes\.test\.js/);
  });
});
