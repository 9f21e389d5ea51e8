import { once } from 'node:events';
import { request } from 'node:http';
import { expect } from 'chai';
import fc from 'fast-check';
import { RemoteProvider } from 'podferry';
import { WebSocket } from 'ws';
import {
  aborted,
  call,
  closer,
  context,
  failureOf,
  filesVolume,
  openLink,
  OWNER,
  refOf,
  resolvedPod,
  TOKEN,
} from './link.js';

const CALLS = '/podferry/v1/calls';
const authorization = `Bearer ${TOKEN}`;
const mounted = (rest) => resolvedPod('u1', {}, { mounts: [{ volume: 'files', path: '/a', readOnly: true, ...rest }] });

describe('bad input to an executor', () => {
  const later = closer();
  const link = async (...args) => later(await openLink(...args));

  it('rejects a pod whose names or paths could leave its directory', async () => {
    const created = [];
    const { provider } = await link({ createPod: async (pod) => created.push(pod) });
    const pods = [
      ...['..', '../x', 'a/b', '', '-rf', 'a\n', 'a'.repeat(254)].flatMap((name) => [
        ...['uid', 'namespace', 'name'].map((key) => resolvedPod('u1', { [key]: name })),
        resolvedPod('u1', {}, { name }),
        resolvedPod('u1', { volumes: [{ ...filesVolume(''), name }] }),
      ]),
      ...['..', '../x', 'a/../../x', 'a\n/..', '/etc/passwd', 'a\0'].flatMap((path) => [
        resolvedPod('u1', { volumes: [filesVolume('', path)] }),
        mounted({ subPath: path }),
      ]),
      mounted({ path: '/a/../../x' }),
    ];
    for (const error of await Promise.all(pods.map((pod) => failureOf(provider.createPod(pod, context())))))
      expect(error.code).to.equal('Rejected');
    expect((await failureOf(provider.deletePod(refOf('../x'), context()))).message).to.match(
      /pod\.uid: expected a name/,
    );
    expect(created).to.deep.equal([]);
    await provider.createPod(resolvedPod('u1', { volumes: [filesVolume('', 'a..b/.c..')] }), context());
  });

  it('answers 400 to a body that is no batch, without quoting it', async () => {
    const { executor } = await link();
    for (const body of ['{"password": hunter2', '', '[]', { owner: { node: 'hunter2!' }, session: 's', calls: [] }]) {
      const { status, text } = await call(executor.url, 'POST', CALLS, body);
      expect(status).to.equal(400);
      expect(text)
        .to.match(/not valid/)
        .and.not.include('hunter2');
    }
  });

  it('answers every call, whatever its method and parameters', async () => {
    const { executor } = await link({ close: () => expect.fail('close is not for callers') });
    const method = fc.constantFrom('createPod', 'deletePod', 'listPods', 'close', 'constructor', 'toString', 'logs');
    const params = fc.oneof(fc.jsonValue(), fc.record({ pod: fc.jsonValue() }));
    const calls = fc
      .sample(fc.record({ method, params }), { numRuns: 250, seed: 7 })
      .map((each, id) => ({ id, ...each }));
    const { text } = await call(executor.url, 'POST', CALLS, { owner: OWNER, session: 's', calls });
    const lines = text
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line));
    expect(lines).to.have.length(250);
    for (const { error } of lines) expect(error.message).to.match(/is not valid|has no/);
  });

  it('answers 413 before the body has been sent, and in the middle of one of unknown length', async () => {
    const { executor } = await link({}, { serve: { maxBodyBytes: 2048 } });
    for (const headers of [{ 'content-length': 1e9 }, { 'content-length': 1e9, expect: '100-continue' }, {}]) {
      const upload = request(executor.url + CALLS, {
        method: 'POST',
        headers: { authorization, ...headers },
        agent: false,
      }).on('error', () => undefined);
      upload.write(Buffer.alloc(4096));
      expect((await once(upload, 'response'))[0].statusCode).to.equal(413);
      upload.destroy();
    }
  });

  it('closes a stream that breaks the protocol, and nothing else', async () => {
    const { executor, provider } = await link({ exec: (...args) => aborted(args.at(-1).signal) });
    const wanted = { stdin: true, stdout: false, stderr: false, tty: false };
    const open = JSON.stringify({
      open: { owner: OWNER, method: 'exec', params: { pod: refOf('u1'), container: 'main', command: ['x'], wanted } },
    });
    const flood = Array.from({ length: 40 }, () => Buffer.alloc(60_000));
    for (const messages of [
      ['nonsense'],
      ['{"open":1}'],
      [open, Buffer.alloc(100_000)],
      [open, ...flood],
      [Buffer.alloc(5e6)],
    ]) {
      const socket = new WebSocket(`${executor.url}/podferry/v1/streams`, { headers: { authorization } });
      await once(socket, 'open');
      for (const message of messages) socket.send(message);
      await new Promise((resolve) => socket.on('error', () => undefined).on('close', resolve));
    }
    expect(await provider.listPods(context())).to.deep.equal([]);
  });

  it('names what is wrong with the options of a RemoteProvider', () => {
    const url = 'http://127.0.0.1:1';
    const cases = [
      [{}, /either url or ssh/],
      [{ url: 'localhost:80' }, /url: expected https/],
      [{ url: 'https://me:hunter2@host' }, /without a login/],
      [{ url, token: 'a', tokenFile: 'b' }, /only one of/],
      [{ url, token: 'a\r\nb' }, /printable/],
      [{ url, tls: { caFile: 'ca' } }, /needs an https/],
      [{ url, oidc: { tokenUrl: url, clientId: 'a', refreshToken: 'r' } }, /set refreshTokenFile/],
      [{ ssh: { host: '-oProxyCommand=x', command: 'x' } }, /does not begin with/],
    ];
    for (const [options, pattern] of cases) expect(() => new RemoteProvider(options)).to.throw(pattern);
  });
});
