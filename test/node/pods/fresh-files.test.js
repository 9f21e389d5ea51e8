import { expect } from 'chai';
import { fileIn } from '../reliability/backend.js';
import { fromSecret, IDLER, TOKEN_REQUEST, withNode } from '../reliability/harness.js';
import { IDLE, mount, sh, together, until } from '../../support/index.js';

const mounting = (volume, rest) => ({
  volumes: [{ name: 'v', ...volume }],
  containers: [sh(IDLE, { volumeMounts: [mount('v', '/v')], ...rest })],
});
const updates = ({ backend }) => backend.asked('updatePod').map(([, update]) => update);
const updated = (rig, path, text) =>
  until(`${path} to become ${text}`, () => updates(rig).find((update) => fileIn(update, path) === text));

/** The API server grants ten minutes at least, so the proxy answers in its place: the token is due after a second. */
function grantShortTokens({ proxy }, times) {
  let count = 0;
  return proxy.on(
    TOKEN_REQUEST,
    (call) => {
      count += 1;
      const expiry = Date.now() + 600_000;
      call.reply(201, {
        metadata: { creationTimestamp: new Date(expiry - 1250) },
        status: { token: `token-${count}`, expirationTimestamp: new Date(expiry) },
      });
    },
    times,
  );
}

describe('tokens and files stay fresh', () => {
  const it = together();

  it(
    'renews a token when it is due, also while the pod terminates and another volume is broken',
    withNode(async (rig) => {
      const { t, backend } = rig;
      grantShortTokens(rig);
      backend.stopPod = () => undefined;
      await t.secret('s', { k: 'v' });
      await rig.runPod(mounting({ secret: { secretName: 's' } }));
      await updated(rig, 'token', 'token-2');
      await t.remove('secrets', 's');
      await t.remove('pods', 'p', { gracePeriodSeconds: 300 });
      expect((await t.event('FailedMount')).message).to.contain('secret "s" not found');
      await updated(rig, 'token', `token-${rig.proxy.seen(TOKEN_REQUEST).length + 1}`);
      expect(
        updates(rig)
          .flatMap(({ volumes }) => volumes)
          .filter(({ name }) => name === 'v'),
      ).to.be.empty;
    }),
  );

  it(
    'keeps the old token, warns and retries when a renewal fails',
    withNode(async (rig) => {
      grantShortTokens(rig, 1);
      const lift = rig.proxy.on(TOKEN_REQUEST, (call) => call.reply(500));
      await rig.runPod();
      expect((await rig.t.event('TokenRenewalFailed')).message).to.contain('injected 500');
      expect(updates(rig)).to.be.empty;
      lift();
      const update = await until('the new token', () => updates(rig)[0]);
      expect(await rig.t.review(fileIn(update, 'token'))).to.include({ authenticated: true, boundTo: 'p' });
    }),
  );

  it(
    'sends only what changed, and again if the provider fails to take it',
    withNode(async (rig) => {
      const { t, backend } = rig;
      await t.secret('s', { k: 'old' });
      await rig.runPod(mounting({ secret: { secretName: 's' } }, fromSecret('s')));
      backend.before.updatePod = () => Promise.reject(new Error('disk full'));
      await t.patch('secrets', 's', { stringData: { k: 'new' } });
      expect((await t.event('FailedUpdatePod')).message).to.equal('disk full');
      const failed = updates(rig).length;
      backend.before.updatePod = undefined;
      const { volumes, containers } = await until('another try', () => updates(rig)[failed]);
      expect([volumes.map(({ name }) => name), fileIn({ volumes }, 'k'), containers[0].env.V]).to.deep.equal([
        ['v'],
        'new',
        'new',
      ]);
    }),
  );

  it(
    'follows labels, and optional sources as they come and go',
    withNode(async (rig) => {
      const { t } = rig;
      const downwardAPI = { items: [{ path: 'labels', fieldRef: { fieldPath: 'metadata.labels' } }] };
      await rig.runPod(
        mounting({ projected: { sources: [{ downwardAPI }, { configMap: { name: 'c', optional: true } }] } }),
      );
      await t.patch('pods', 'p', { metadata: { labels: { a: 'b' } } });
      await updated(rig, 'labels', 'a="b"');
      await t.configMap('c', { k: 'here' });
      await updated(rig, 'k', 'here');
      await t.remove('configmaps', 'c');
      await until('the file to go', () => fileIn(updates(rig).at(-1), 'k') === undefined);
    }),
  );

  it(
    'shares one watch per object, and ends it after use',
    withNode(async (rig) => {
      const { t, proxy } = rig;
      await t.configMap('c', { k: 'v' });
      const names = ['a', 'b', 'c'];
      await Promise.all(names.map((name) => rig.runPod(mounting({ configMap: { name: 'c' } }), { name })));
      await until('one watch for each of the two ConfigMaps', () => proxy.watches(/configmaps/).length === 2);
      expect(proxy.seen(new RegExp(`${t.name}/configmaps`))).to.have.length(4);
      await Promise.all(names.map((name) => t.remove('pods', name)));
      await until('the watches to end', () => proxy.watches(/configmaps/).length === 0);
    }),
  );

  it(
    'says so on the pod when the provider cannot update',
    withNode({ hooks: [] }, async (rig) => {
      grantShortTokens(rig);
      await rig.runPod();
      expect((await rig.t.event('VolumeNotUpdated')).message).to.contain('kube-api-access');
    }),
  );

  it(
    'hands over pull logins, names the missing ones, and sends them when they appear',
    withNode(async (rig) => {
      const { t } = rig;
      const login = (name, auths) =>
        t.create('secrets', name, {
          type: 'kubernetes.io/dockerconfigjson',
          stringData: { '.dockerconfigjson': JSON.stringify({ auths }) },
        });
      await login('first', {
        'https://registry.example.com/v1/': { auth: Buffer.from('ada:p:ss').toString('base64') },
      });
      await rig.runPod({ ...IDLER, imagePullSecrets: [{ name: 'first' }, { name: 'late' }] });
      expect(rig.starts()[0].pullCredentials).to.deep.equal([
        { registry: 'registry.example.com', username: 'ada', password: 'p:ss' },
      ]);
      expect((await t.event('FailedToRetrieveImagePullSecret')).message).to.contain('(late)');
      await login('late', { 'example.org:5000/team': { username: 'u', password: 'p' } });
      const { pullCredentials } = await until('the update', () => updates(rig)[0]);
      expect(pullCredentials[1]).to.deep.equal({ registry: 'example.org:5000/team', username: 'u', password: 'p' });
    }),
  );
});
