import { expect } from 'chai';
import { ready, together, until } from '../../support/index.js';
import { fileIn } from './backend.js';
import { asNodeIdentity, latch, IDLER, STATUS_WRITE, TOKEN_REQUEST, withNode } from './harness.js';

const FORCE = { gracePeriodSeconds: 0 };
const POD_WATCH = /\/pods\?/;

/** Acts while the first token request is on its way, with the watch held up so that only the reply can tell. */
async function duringTokenRequest({ proxy, t }, act) {
  await until('the pod watch', () => proxy.watches(POD_WATCH).length);
  proxy.on(
    TOKEN_REQUEST,
    async () => {
      for (const watch of proxy.watches(POD_WATCH)) watch.stall();
      await act();
    },
    1,
  );
  const pod = await t.pod(IDLER);
  const { status } = await until('the reply', () => proxy.seen(TOKEN_REQUEST).find((call) => call.status));
  return { uid: pod.metadata.uid, status };
}

async function expectQuietEnd(rig, uid) {
  const { backend, proxy, t } = rig;
  await until('deletePod', () => backend.asked('deletePod').some(([pod]) => pod.uid === uid));
  for (const watch of proxy.watches(POD_WATCH)) watch.cut();
  await rig.settle();
  expect(backend.asked('createPod').filter(([pod]) => pod.uid === uid)).to.be.empty;
  expect(proxy.seen(TOKEN_REQUEST).filter(({ body }) => body.includes(uid))).to.have.length(1);
  expect(proxy.seen(STATUS_WRITE).filter(({ body }) => body.includes(uid))).to.be.empty;
  expect((await t.events()).filter(({ involvedObject }) => involvedObject.uid === uid)).to.be.empty;
  expect(rig.complaints().filter((line) => !line.includes('watch of pods'))).to.be.empty;
}

describe('a pod never gets an empty token', () => {
  const it = together();

  for (const [who, identity, deletedStatus, replacedStatus] of [
    ['an account', undefined, [404], [409]],
    ['a node', asNodeIdentity, [403, 404], [403]],
  ]) {
    it(
      `ends quietly when the pod is deleted during the request, as ${who}`,
      withNode({ identity }, async (rig) => {
        const { uid, status } = await duringTokenRequest(rig, () => rig.t.remove('pods', 'p', FORCE));
        expect(status).to.be.oneOf(deletedStatus);
        await expectQuietEnd(rig, uid);
      }),
    );

    it(
      `gives a pod that replaced another its own token, as ${who}`,
      withNode({ identity }, async (rig) => {
        const { t } = rig;
        const { uid, status } = await duringTokenRequest(rig, () =>
          t.remove('pods', 'p', FORCE).then(() => t.pod(IDLER)),
        );
        expect(status).to.be.oneOf([...replacedStatus, ...deletedStatus]);
        await expectQuietEnd(rig, uid);
        const { metadata } = await t.wait(ready);
        expect(rig.starts().map((pod) => pod.uid)).to.deep.equal([metadata.uid]);
        expect(await t.review(fileIn(rig.starts()[0], 'token'))).to.include({ authenticated: true, boundTo: 'p' });
      }),
    );
  }

  it(
    'submits nothing for a pod that is deleted while a source is being read',
    withNode({ requestTimeoutSeconds: 600 }, async (rig) => {
      const { t, proxy } = rig;
      const deleted = latch();
      proxy.on(/^GET .*configmaps.*kube-root-ca/, () => deleted);
      await t.pod(IDLER);
      await until('the read', () => proxy.seen(/configmaps/).length);
      await t.remove('pods', 'p');
      await t.gone();
      deleted.open();
      await rig.settle();
      expect(rig.starts()).to.be.empty;
    }),
  );

  for (const [fault, reply, shown] of [
    ['a 403', [403, { message: 'no relationship found' }], 'no relationship found'],
    ['a 404', [404, { message: 'pods "p" not found' }], 'pods "p" not found'],
    [
      'an empty token',
      [201, { status: { token: '', expirationTimestamp: '2099-01-01T00:00:00Z' } }],
      'the API server returned an empty token',
    ],
  ]) {
    it(
      `shows ${fault} on a pod that still exists, and starts it when that passes`,
      withNode(async (rig) => {
        const { t, proxy } = rig;
        const lift = proxy.on(TOKEN_REQUEST, (call) => call.reply(...reply));
        await t.pod(IDLER);
        expect((await t.event('FailedMount')).message).to.contain(`failed to fetch token: ${shown}`);
        await t.wait((pod) => pod.status.message?.includes(shown));
        expect(rig.starts()).to.be.empty;
        lift();
        expect((await t.wait(ready)).status.message).to.equal(undefined);
        expect(await t.review(fileIn(rig.starts()[0], 'token'))).to.include({ authenticated: true });
      }),
    );
  }

  it(
    'waits for an account that was deleted after the pod was created',
    withNode({ started: false }, async (rig) => {
      const { t } = rig;
      await t.create('serviceaccounts', 'app');
      await t.pod({ ...IDLER, serviceAccountName: 'app' });
      await t.remove('serviceaccounts', 'app');
      await rig.start();
      expect((await t.event('FailedMount')).message).to.contain('serviceaccounts "app" not found');
      await t.create('serviceaccounts', 'app');
      await t.wait(ready);
    }),
  );

  it(
    'stays away for as long as a 429 asks',
    withNode(async (rig) => {
      rig.proxy.on(TOKEN_REQUEST, (call) => call.reply(429, undefined, { 'retry-after': '2' }), 1);
      await rig.runPod();
      const [refused, granted] = rig.proxy.seen(TOKEN_REQUEST);
      expect(granted.at - refused.at).to.be.at.least(1990);
    }),
  );

  it(
    'calls deletePod when deletion races createPod, and again if the create lands later',
    withNode(async (rig) => {
      const { t, backend } = rig;
      const slowCreate = latch();
      backend.before.createPod = () => slowCreate;
      await t.pod(IDLER);
      const [[, ctx]] = await until('createPod', () => backend.asked('createPod').length && backend.asked('createPod'));
      await t.remove('pods', 'p');
      await t.gone();
      expect(ctx.signal.aborted).to.equal(true);
      expect(backend.asked('deletePod')).to.not.be.empty;
      slowCreate.open();
      await until('the late work to be removed', () => rig.starts().length === 1 && backend.reports.size === 0);
    }),
  );

  it(
    'asks for each projection with its own audience and lifetime',
    withNode(async (rig) => {
      const sources = [
        { path: 'plain', expirationSeconds: 700 },
        { path: 'vault', audience: 'vault', expirationSeconds: 900 },
      ];
      await rig.runPod({
        automountServiceAccountToken: false,
        volumes: [
          { name: 'v', projected: { sources: sources.map((serviceAccountToken) => ({ serviceAccountToken })) } },
        ],
        containers: [{ ...IDLER.containers[0], volumeMounts: [{ name: 'v', mountPath: '/v' }] }],
      });
      const [plain, vault] = sources.map(({ path }) => fileIn(rig.starts()[0], path));
      const lifetime = (token) =>
        (({ exp, iat }) => exp - iat)(JSON.parse(Buffer.from(token.split('.')[1], 'base64url')));
      expect([plain, vault].map(lifetime)).to.deep.equal([700, 900]);
      const reviews = await Promise.all([rig.t.review(plain), rig.t.review(vault), rig.t.review(vault, ['vault'])]);
      expect(reviews.map(({ authenticated }) => authenticated)).to.deep.equal([true, false, true]);
    }),
  );
});
