import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, statSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { RemoteProvider, serveProvider } from 'podferry';
import { doctor } from '#lib/link/module.js';
import { createAuthority } from '#lib/testing/cluster/authority.js';
import { Workspace } from '#lib/testing/host/workspace.js';
import { launchScript, until } from '../support/index.js';
import {
  call,
  closer,
  context,
  failureOf,
  LOG_OPTIONS,
  OWNER,
  providerWith,
  refOf,
  reportOf,
  startHttp,
  TOKEN,
} from './link.js';

const HOOKS = { listPods: async ({ owner }) => [reportOf(owner.node)], logs: async () => Readable.from(['log']) };
const list = (provider, owner = OWNER) => provider.listPods(context({ owner }));
const log = async (provider, owner = OWNER) =>
  text(await provider.logs(refOf('u1'), 'main', LOG_OPTIONS, context({ owner })));

async function expectToWork(provider, owner = OWNER) {
  expect([await list(provider, owner), await log(provider, owner)]).to.deep.equal([[reportOf(owner.node)], 'log']);
}

async function expectRefusal(provider, pattern, owner) {
  for (const error of [await failureOf(list(provider, owner)), await failureOf(log(provider, owner))]) {
    expect(error.message).to.match(pattern);
    expect(error.code).to.equal(undefined);
  }
}

describe('access to an executor', () => {
  const later = closer();
  const serve = async (options) => later(await serveProvider(providerWith(HOOKS), options));
  const remote = (options) => later(new RemoteProvider(options));
  let workspace, authority, caFile, serving;

  async function issue(name, subject, issuer = authority) {
    const { cert, key } = await issuer.issue(subject);
    return { certFile: await workspace.write(`${name}.crt`, cert), keyFile: await workspace.write(`${name}.key`, key) };
  }

  before(async () => {
    [workspace, authority] = await Promise.all([Workspace.open('link'), createAuthority()]);
    caFile = await workspace.write('ca.pem', authority.cert);
    serving = await issue('server', { user: 'executor', hosts: ['127.0.0.1'] });
  });
  after(() => workspace.close());

  it('will not listen without a credential, or beyond loopback without TLS', async () => {
    const refusal = async (options) => (await failureOf(serve(options))).message;
    expect(await refusal({})).to.match(/anyone who can connect.*allowUnauthenticated/);
    expect(await refusal({ host: '0.0.0.0', tls: serving })).to.match(/allowUnauthenticated/);
    for (const host of ['0.0.0.0', '::', '127.example.org'])
      expect(await refusal({ host, token: TOKEN })).to.match(/beyond loopback.*allowUnencrypted/);
    expect(await refusal({ tokenFile: await workspace.write('empty', '\n') })).to.match(/must hold one token/);
    expect(await refusal({ token: TOKEN, clients: [{ node: 'a', token: TOKEN }] })).to.match(/same token/);
    expect(await refusal({ token: TOKEN, prot: 1 })).to.match(/did you mean "port"/);
    await expectToWork(remote({ url: (await serve({ allowUnauthenticated: true })).url }));
  });

  it('answers 401 on every route without the token', async () => {
    const { url } = await serve({ token: TOKEN, interlink: true });
    const routes = [
      ['GET', '/podferry/v1/capabilities'],
      ['POST', '/podferry/v1/calls'],
      ['POST', '/create'],
      ['POST', '/pinglink'],
      ['GET', '/other'],
    ];
    for (const token of ['', 'wrong', `${TOKEN}x`]) {
      for (const [method, path] of routes)
        expect((await call(url, method, path, {}, { token })).status, path).to.equal(401);
    }
    const upgrade = { connection: 'upgrade', upgrade: 'websocket' };
    expect(
      (await call(url, 'GET', '/podferry/v1/streams', undefined, { token: '', headers: upgrade })).status,
    ).to.equal(401);
    await expectRefusal(remote({ url, token: 'wrong' }), /401: check the token/);
  });

  it('follows a token file on both sides', async () => {
    const [ours, theirs] = [await workspace.write('ours', 'one\n'), await workspace.write('theirs', 'one')];
    const provider = remote({ url: (await serve({ tokenFile: theirs })).url, tokenFile: ours });
    await expectToWork(provider);
    await workspace.write('theirs', 'two');
    await expectRefusal(provider, /401/);
    await workspace.write('ours', 'two');
    await expectToWork(provider);
    await workspace.write('theirs', '');
    await expectRefusal(provider, /401/);
  });

  it('confines each client to its own node', async () => {
    const { url } = await serve({
      clients: [
        { node: 'node-a', token: 'a' },
        { node: 'node-b', cluster: 'cluster-1', token: 'b' },
      ],
    });
    const [a, b] = ['a', 'b'].map((token) => remote({ url, token }));
    await expectToWork(a);
    await expectToWork(b, { ...OWNER, node: 'node-b' });
    await expectRefusal(b, /may not act for node node-a/);
    await expectRefusal(b, /may not act/, { node: 'node-b', cluster: 'cluster-2' });
  });

  it('speaks HTTPS with a private CA, as PEM or DER, and takes a renewed certificate', async () => {
    const tls = await issue('renewed', { user: 'executor', hosts: ['old.example.org'] });
    const { url } = await serve({ token: TOKEN, tls });
    const provider = remote({ url, token: TOKEN, tls: { caFile } });
    await expectRefusal(remote({ url, token: TOKEN }), /check caFile/);
    await expectRefusal(provider, /altnames/);
    await expectToWork(remote({ url, token: TOKEN, tls: { caFile, serverName: 'old.example.org' } }));
    await issue('renewed', { user: 'executor', hosts: ['127.0.0.1'] });
    await expectToWork(provider);
    await expectToWork(
      remote({
        url,
        token: TOKEN,
        tls: { caFile: await workspace.write('ca.der', new X509Certificate(authority.cert).raw) },
      }),
    );
  });

  it('takes a client certificate as the credential', async () => {
    const { url } = await serve({
      tls: { ...serving, clientCaFile: caFile },
      clients: [{ node: 'node-a', commonName: 'alice' }],
    });
    const as = async (user, issuer) =>
      remote({ url, tls: { caFile, ...(await issue(user + Boolean(issuer), { user }, issuer)) } });
    await expectToWork(await as('alice'));
    await expectRefusal(await as('alice'), /may not act/, { ...OWNER, node: 'node-b' });
    await expectRefusal(await as('bob'), /401/);
    await expectRefusal(await as('alice', await createAuthority()), /cannot reach/);
    await expectRefusal(remote({ url, tls: { caFile } }), /cannot reach/);
  });

  it('listens on a private unix socket, and replaces only a stale one', async () => {
    const socketFile = join(workspace.dir, 'link.sock');
    const killed = launchScript(`(await import('node:net')).createServer().listen(${JSON.stringify(socketFile)})`);
    await until('the socket', () => existsSync(socketFile));
    expect((await failureOf(serve({ socketFile }))).message).to.match(/stop what is using it/);
    killed.kill('SIGKILL');
    await killed.exited;
    const executor = await serve({ socketFile });
    expect(statSync(socketFile).mode & 0o777).to.equal(0o600);
    await expectToWork(remote({ url: executor.url }));
    await executor.close();
    expect(existsSync(socketFile)).to.equal(false);
  });

  it('obeys HTTPS_PROXY and NO_PROXY', async () => {
    const { url } = await serve({ tls: { ...serving, clientCaFile: caFile } });
    const tls = { caFile, ...(await issue('client', { user: 'client' })) };
    const [proxy, logins] = [later(await startHttp()), []];
    proxy.server.on('connect', (request, near) => {
      logins.push(`${request.url} ${request.headers['proxy-authorization']}`);
      const far = connect(new URL(url).port, '127.0.0.1').on('error', () => near.destroy());
      void once(far, 'connect').then(() => (near.write('HTTP/1.1 200 OK\r\n\r\n'), near.pipe(far).pipe(near)));
    });
    const under = (env) => {
      const saved = process.env;
      process.env = { HTTPS_PROXY: proxy.url.replace('//', '//me:pw@'), ...env };
      try {
        return remote({ url, tls });
      } finally {
        process.env = saved;
      }
    };
    await expectToWork(under({ NO_PROXY: '127.0.0.1' }));
    expect(logins).to.deep.equal([]);
    await expectToWork(under());
    expect([...new Set(logins)]).to.deep.equal([`${new URL(url).host} Basic ${btoa('me:pw')}`]);
  });

  it('is checked by the doctor', async () => {
    const { url } = await serve({ token: TOKEN, tls: serving });
    const findings = async (options) =>
      (await doctor({ url, ...options })).map(({ ok, detail }) => `${ok} ${detail}`).join('\n');
    expect(await findings({ token: TOKEN, tls: { caFile } })).to.equal(
      'true it offers createPod, deletePod, listPods, logs',
    );
    expect(await findings({ token: 'wrong', tls: { insecureSkipVerify: true } })).to.match(
      /^false .*401.*\nfalse .*not checked/,
    );
  });
});
