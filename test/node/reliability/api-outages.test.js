import { expect } from 'chai';
import { ended, ready, startControlPlane, together, until } from '../../support/index.js';
import { exited } from './backend.js';
import { condition, IDLER, withNode } from './harness.js';

const POD_WATCH = /\/pods\?.*watch=true/;
const GONE = { kind: 'Status', code: 410, message: 'too old resource version' };
const podWatch = (proxy) => until('the pod watch', () => proxy.watches(POD_WATCH)[0]);

describe('an API server in trouble', () => {
  const it = together();
  let ownCluster;
  after(() => ownCluster?.stop());

  async function startOwnCluster() {
    ownCluster = await startControlPlane();
    return ownCluster;
  }

  it(
    'is waited for across a restart',
    withNode({ cluster: startOwnCluster, started: false }, async (rig) => {
      const { t, backend, cluster } = rig;
      await rig.start({ kubeconfig: cluster.kubeconfig });
      const [finishing] = [await rig.runPod(), await rig.runPod(IDLER, { name: 'stays' })];
      await cluster.stopApiServer();
      backend.set(finishing.metadata, { containers: [exited(0)] });
      await until('the node to notice', () =>
        rig.complaints().some((line) => line.includes("cannot write a pod's status")),
      );
      await cluster.startApiServer();
      const {
        spec: { renewTime },
      } = await rig.lease();
      expect((await t.wait(ended)).status.phase).to.equal('Succeeded');
      await rig.settle();
      await until('a renewal', async () => (await rig.lease()).spec.renewTime !== renewTime);
      expect([ready(await t.get('stays')), rig.starts('stays').length]).to.deep.equal([true, 1]);
    }),
  );

  it(
    'is watched again when a watch goes silent',
    withNode(async (rig) => {
      (await podWatch(rig.proxy)).stall();
      await rig.runPod();
      expect(rig.complaints().join()).to.contain('the watch went silent');
    }),
  );

  for (const [form, expire] of Object.entries({
    'an event': (proxy, watch) => watch.end(`${JSON.stringify({ type: 'ERROR', object: GONE })}\n`),
    'a status': (proxy, watch) => {
      proxy.on(POD_WATCH, (call) => call.reply(410, GONE), 1);
      watch.end();
    },
  })) {
    it(
      `is listed again after a 410 as ${form}, and what was missed is caught up`,
      withNode(async (rig) => {
        const { t, proxy, backend } = rig;
        await Promise.all([rig.runPod(), rig.runPod(IDLER, { name: 'deleted' })]);
        const watch = await podWatch(proxy);
        watch.stall();
        await Promise.all(['p', 'deleted'].map((name) => t.remove('pods', name, { gracePeriodSeconds: 0 })));
        const {
          metadata: { uid },
        } = await t.pod(IDLER);
        expire(proxy, watch);
        await t.wait(ready);
        await until('only the new pod to be held', () => [...backend.reports.keys()].join() === uid);
        expect(proxy.seen(/^GET \/api\/v1\/pods\?limit/)).to.have.length(2);
      }),
    );
  }

  it(
    'gets every pod through a burst of 429s and 500s',
    withNode(async (rig) => {
      const { t, proxy, backend } = rig;
      let count = 0;
      proxy.on(/./, (call) =>
        [() => call.reply(500), () => call.reply(429, undefined, { 'retry-after': '0' })][count++ % 5]?.(),
      );
      const names = Array.from({ length: 20 }, (_, index) => `p${index}`);
      await Promise.all(names.map((name) => rig.runPod(IDLER, { name })));
      await Promise.all(names.map((name) => t.remove('pods', name).then(() => t.gone(name))));
      expect([backend.started.length, backend.reports.size, condition(await rig.node(), 'Ready').status]).to.deep.equal(
        [20, 0, 'True'],
      );
    }),
  );

  it(
    'is waited for at the start while it has not read its access rules',
    withNode({ started: false }, async (rig) => {
      const message = 'selfsubjectreviews.authentication.k8s.io is forbidden';
      rig.proxy.on(/selfsubjectreviews/, (call) => call.reply(403, { message }), 2);
      await rig.start();
      expect(rig.proxy.seen(/selfsubjectreviews/).map(({ status }) => status)).to.eql([undefined, undefined, 201]);
    }),
  );

  it(
    'is named when it cannot be reached at the start',
    withNode({ started: false }, async (rig) => {
      await rig.proxy.stop();
      expect(await rig.start().catch((error) => error.message)).to.match(
        /cannot reach the API server at http:\/\/127\.0\.0\.1:\d+: .*ECONNREFUSED/,
      );
    }),
  );
});
