import { once } from 'node:events';
import { get } from 'node:http';
import { Agent } from 'node:https';
import { connect } from 'node:tls';
import { expect } from 'chai';
import { createAuthority } from '#lib/testing/cluster/authority.js';
import { freePort, sharedCluster, together, uniqueName, until } from '../../support/index.js';
import { spdyHeaders } from './clients.js';
import { ADMIN, startBench, textOf, withBench } from './harness.js';

const WEBSOCKET = {
  Connection: 'Upgrade',
  Upgrade: 'websocket',
  'Sec-WebSocket-Version': 13,
  'Sec-WebSocket-Key': btoa('0123456789abcdef'),
};
const PLAIN = [
  '/pods',
  '/healthz',
  '/metrics',
  '/metrics/resource',
  '/stats/summary',
  '/containerLogs/ns/p/c',
  '/no-such-route',
];
const STREAMS = ['/exec/ns/p/c?command=id&output=1', '/attach/ns/p/c?output=1', '/portForward/ns/p?port=80'];
const EVERY_REQUEST = [
  ...PLAIN.map((path) => [path, {}]),
  ...STREAMS.flatMap((path) => [
    [path, { method: 'POST', headers: spdyHeaders('v4.channel.k8s.io') }],
    [path, { headers: WEBSOCKET }],
  ]),
];

const reviews = (bench, kind) => bench.created.filter((path) => path.endsWith(kind)).length;
const statuses = (bench, options) =>
  Promise.all(EVERY_REQUEST.map(async ([path, own]) => (await bench.get(path, { ...own, ...options })).status));

async function account(bench) {
  const name = uniqueName('account');
  await bench.t.create('serviceaccounts', name);
  const { status } = await bench.t.api('POST', `${bench.t.base}/serviceaccounts/${name}/token`, { spec: {} });
  return { token: status.token, subject: { kind: 'User', name: `system:serviceaccount:${bench.t.name}:${name}` } };
}

describe('who may call the node', () => {
  const it = together(6);
  let bench;
  before(async () => {
    bench = await startBench();
  });
  after(() => bench.stop());

  it('answers 401 on every route, before any upgrade, without credentials or with a wrong token', async () => {
    for (const options of [{ as: {} }, { token: 'wrong' }, { token: '' }])
      expect(await statuses(bench, options)).to.eql(EVERY_REQUEST.map(() => 401));
    expect(await bench.get('/pods', { as: {} })).to.eql({ status: 401, body: 'Unauthorized' });
  });

  it("answers 401 to another CA's certificate, and to the cluster's own serving certificates", async () => {
    for (const as of [
      await (await createAuthority()).issue(ADMIN),
      await bench.cluster.authority.issue({ ...ADMIN, hosts: ['localhost'] }),
    ]) {
      expect((await bench.get('/pods', { as })).status).to.equal(401);
    }
    expect(bench.logged.filter(({ message }) => message.includes('set server.clientCaFile'))).to.have.length(1);
  });

  it('does not take a resumed TLS session for a certificate', async () => {
    const agent = new Agent();
    for (let round = 0; round < 3; round += 1)
      expect((await bench.get('/pods', { as: {}, agent })).status).to.equal(401);
  });

  it('answers 403 on every route to a known caller without rights', async () => {
    const as = await bench.cluster.authority.issue({ user: 'nobody' });
    for (const options of [{ as }, { token: (await account(bench)).token }]) {
      expect(await statuses(bench, options)).to.eql(EVERY_REQUEST.map(() => 403));
    }
    expect((await bench.get('/pods', { as })).body).to.equal(
      'Forbidden (user=nobody, verb=get, resource=nodes, subresource(s)=[pods proxy])',
    );
  });

  it('gives a scraper its metrics and nothing else', async () => {
    const { token, subject } = await account(bench);
    await bench.grant(subject, ['get'], ['metrics']);
    const allowed = (await statuses(bench, { token })).flatMap((status, index) =>
      status === 403 ? [] : [[EVERY_REQUEST[index][0], status]],
    );
    expect(allowed).to.eql([
      ['/metrics', 200],
      ['/metrics/resource', 200],
    ]);
    expect((await bench.get('/metrics/cadvisor', { token })).status).to.equal(404);
  });

  it("goes by a certificate's groups, and does not let the right to read open a WebSocket", async () => {
    const group = uniqueName('readers');
    await bench.grant({ kind: 'Group', name: group }, ['get'], ['proxy']);
    const as = await bench.cluster.authority.issue({ user: 'reader', groups: ['other', group] });
    expect((await bench.get('/pods', { as })).status).to.equal(200);
    for (const path of STREAMS)
      expect((await bench.get(path, { as, headers: WEBSOCKET })).body).to.include(
        'Forbidden (user=reader, verb=create',
      );
  });

  it('reviews a caller once for many requests, and logs no token', () =>
    withBench({}, async (own) => {
      const { token, subject } = await account(own);
      await own.grant(subject, ['get'], ['healthz']);
      for (const round of [30, 1]) {
        const replies = await Promise.all(Array.from({ length: round }, () => own.get('/healthz', { token })));
        expect(replies.map(({ body }) => body)).to.eql(Array(round).fill('ok'));
      }
      expect([reviews(own, 'tokenreviews'), reviews(own, 'subjectaccessreviews')]).to.eql([1, 1]);
      expect(JSON.stringify(own.logged)).not.to.include(token);
    }));

  it('answers 500 while it may not review, and does not remember that', async () => {
    const cluster = await sharedCluster();
    const user = uniqueName('node');
    await withBench({ kubeconfig: await cluster.kubeconfigFor({ user }) }, async (own) => {
      expect((await own.get('/pods')).status).to.equal(500);
      expect(JSON.stringify(own.logged)).to.include('add the rule');
      await cluster.runKubectl([
        'create',
        'clusterrolebinding',
        user,
        '--clusterrole=system:auth-delegator',
        `--user=${user}`,
      ]);
      await until('a review', async () => (await own.get('/pods')).status === 200, 20_000);
    });
  });

  it('stops reviewing unknown tokens past its budget, and still serves known callers', () =>
    withBench({}, async (own) => {
      const { token, subject } = await account(own);
      await own.grant(subject, ['get'], ['healthz']);
      await own.get('/healthz', { token });
      const began = Date.now();
      const replies = [];
      const guess = () => own.get('/healthz', { token: uniqueName('wrong') });
      // Each wave is larger than the budget, so that a slow machine outruns its refill too.
      while (replies.length < 400 && !replies.some(({ status }) => status === 429)) {
        replies.push(...(await Promise.all(Array.from({ length: 100 }, guess))));
      }
      expect(reviews(own, 'tokenreviews')).to.be.at.most(1 + 50 + (5 * (Date.now() - began)) / 1000);
      expect([...new Set(replies.map(({ status }) => status))]).to.have.members([401, 429]);
      expect([(await own.get('/healthz', { token })).status, (await own.get('/healthz')).status]).to.eql([200, 200]);
    }));

  it('refuses wrong methods, stray upgrades and oversized heads', async () => {
    expect((await bench.get('/pods', { method: 'DELETE' })).status).to.equal(405);
    expect((await bench.get('/pods', { headers: WEBSOCKET })).status).to.equal(400);
    expect((await bench.get('/containerLogs/ns/../c')).status).to.equal(404);
    expect((await bench.get(`/healthz?${'x'.repeat(200_000)}`)).status).to.equal(200);
    expect(
      await bench.get(`/healthz?${'x'.repeat(270_000)}`).then(
        ({ status }) => status,
        () => 431,
      ),
    ).to.equal(431);
  });

  it('closes a connection that is not HTTP, or that upgrades behind another request, and goes on', async () => {
    const upgrade =
      'GET /pods HTTP/1.1\r\nHost: n\r\n\r\n' +
      'GET /exec/a/b/c HTTP/1.1\r\nHost: n\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n';
    for (const text of ['\0\x01 nonsense\r\n\r\n', upgrade]) {
      const socket = connect({ host: '127.0.0.1', port: bench.port, rejectUnauthorized: false });
      socket.write(text);
      await once(socket.resume(), 'close');
    }
    expect((await bench.get('/healthz')).status).to.equal(200);
  });

  it('serves only liveness and readiness on the plain port', async () => {
    const healthPort = await freePort();
    await withBench({ healthPort }, async (own) => {
      const probe = (...paths) =>
        Promise.all(
          paths.map(async (path) => {
            const [reply] = await once(get({ host: '127.0.0.1', port: healthPort, path, agent: false }), 'response');
            return `${reply.statusCode} ${await textOf(reply)}`.slice(0, 13);
          }),
        );
      own.notReady = 'not registered';
      expect(await probe('/livez', '/readyz', '/metrics')).to.eql(['200 ok', '503 not ready', '404 this port']);
      own.notReady = undefined;
      expect(await probe('/readyz')).to.eql(['200 ok']);
    });
  });
});
