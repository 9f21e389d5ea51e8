import { expect } from 'chai';
import { api, ended, main, ready, together, until, waitingFor } from '../../support/index.js';
import { Backend, exited } from './backend.js';
import { condition, doubt, IDLER, latch, outage, STATUS_WRITE, withNode } from './harness.js';

const UNNAMED = ['features', 'stopPod', 'updatePod', 'watchPods'];
const CHANGING_CALLS = ['createPod', 'deletePod', 'stopPod', 'updatePod'];

const recorded = (pod) => condition(pod, 'podferry/Backend')?.message;
const changesAskedOf = ({ calls }) => calls.filter(({ method }) => CHANGING_CALLS.includes(method));
const writeOff = ({ cluster, name }, backend) =>
  api(cluster, 'PATCH', `/api/v1/nodes/${name}`, { metadata: { annotations: { 'podferry/write-off': backend } } });

/** Restarts the node on an empty backend, as a mistyped directory does. */
async function restartElsewhere(rig, hooks) {
  const other = Object.assign(new Backend(), { id: 'store-b' });
  await rig.restart({ provider: other.provider(hooks) });
  return other;
}

/** Waits for longer than it takes to call a pod lost. */
async function outlastLoss(backend) {
  const began = Date.now();
  const lists = backend.asked('listPods').length;
  await until('many lists', () => Date.now() - began > 6000 && backend.asked('listPods').length > lists + 5);
}

describe("only a pod's own backend can give it up", () => {
  const it = together(10);

  for (const [kind, hooks] of [
    ['another backend', undefined],
    ['a backend without a name', UNNAMED],
  ]) {
    it(
      `leaves pods alone under ${kind}, names the clash, and goes on when the right one is back`,
      withNode(async (rig) => {
        const { t, backend } = rig;
        const [pod] = await Promise.all([rig.runPod(), rig.runPod(IDLER, { name: 'deleted' })]);
        expect(recorded(pod)).to.equal('store-a');
        const other = await restartElsewhere(rig, hooks);
        await Promise.all([t.pod(IDLER, { name: 'new' }), t.remove('pods', 'deleted')]);
        expect(doubt(await t.wait(doubt)).message).to.contain(`annotate node ${rig.name} podferry/write-off=store-a`);
        await t.wait(waitingFor('BackendClash'), 'new');
        await t.pod(IDLER, { name: 'unoffered' });
        await t.wait(waitingFor('BackendClash'), 'unoffered');
        await t.remove('pods', 'unoffered');
        await t.gone('unoffered');
        await rig.nodeEvent('BackendClash');
        await until('the Node to say so', async () => outage(await rig.node()).message.includes('store-a took pods'));
        await outlastLoss(other);
        expect([ready(await t.get()), (await t.get('deleted')).status.phase]).to.deep.equal([true, 'Running']);
        expect(changesAskedOf(other)).to.be.empty;
        await rig.restart();
        await Promise.all([t.wait((each) => !doubt(each)), t.wait(ready, 'new'), t.gone('deleted')]);
        expect(backend.listPods().map(({ name }) => name)).to.have.members(['p', 'new']);
      }),
    );
  }

  it(
    'tells the provider which backend each call is meant for',
    withNode(async (rig) => {
      await rig.settle();
      const meant = ({ method, args }) => `${method} ${args.at(-1).backend}`;
      expect(rig.backend.calls.map(meant)).to.include.members(
        ['createPod', 'listPods', 'watchPods', 'stopPod', 'deletePod'].map((method) => `${method} store-a`),
      );
    }),
  );

  it(
    'fails the pods of a backend that is written off, and ends their work if it comes back',
    withNode(async (rig) => {
      const { t, backend } = rig;
      await rig.runPod();
      await writeOff(rig, 'store-a');
      expect((await rig.nodeEvent('WriteOffRefused')).message).to.contain('the one that answers now');
      const isCleared = async () => !(await rig.node()).metadata.annotations['podferry/write-off'];
      await until('the annotation to go', isCleared);
      const other = await restartElsewhere(rig);
      await t.pod(IDLER, { name: 'new' });
      await t.wait(doubt);
      await writeOff(rig, 'store-a');
      const failed = await t.wait(ended);
      expect([failed.status.reason, condition(failed, 'DisruptionTarget').status]).to.deep.equal([
        'BackendWrittenOff',
        'True',
      ]);
      other.set((await t.wait(ready, 'new')).metadata, { containers: [exited(0)] });
      await Promise.all([t.wait(ended, 'new'), until('the annotation to go', isCleared)]);
      await rig.restart();
      await until('the old work to end', () => backend.listPods().every(({ done }) => done));
      await t.remove('pods', 'new');
      await t.gone('new');
    }),
  );

  it(
    'writes off a backend that no longer answers at all',
    withNode(async (rig) => {
      const { t, backend } = rig;
      await rig.runPod();
      const down = () => Promise.reject(new Error('the site is gone'));
      backend.before = { backendId: down, listPods: down, stopPod: down, deletePod: down };
      await rig.restart();
      await t.remove('pods', 'p');
      await t.event('FailedKillPod');
      await writeOff(rig, 'store-a');
      await t.gone();
    }),
  );

  it(
    'adopts a pod that records no backend where it is reported, and nowhere else takes it for lost',
    withNode({ hooks: UNNAMED }, async (rig) => {
      const { t, backend } = rig;
      expect(recorded(await rig.runPod())).to.equal(undefined);
      const other = await restartElsewhere(rig);
      expect(doubt(await t.wait(doubt)).message).to.contain('podferry/write-off=unnamed');
      await outlastLoss(other);
      await rig.restart({ provider: backend.provider() });
      const adopted = await t.wait(recorded);
      expect([recorded(adopted), ready(adopted), doubt(adopted)]).to.deep.equal(['store-a', true, undefined]);
    }),
  );

  it(
    'lets no backend adopt a pod by saying that it cannot tell',
    withNode({ hooks: UNNAMED }, async (rig) => {
      const { t, backend } = rig;
      const { metadata } = await rig.runPod();
      const other = await restartElsewhere(rig);
      other.set(metadata, { unknown: true });
      const lists = other.asked('listPods').length;
      await until('a list with it', () => other.asked('listPods').length > lists + 1);
      other.reports.clear();
      await outlastLoss(other);
      const pod = await t.wait(doubt);
      expect([ready(pod), recorded(pod), doubt(pod).reason]).to.deep.equal([true, undefined, 'BackendClash']);
      await rig.restart({ provider: backend.provider() });
      expect(recorded(await t.wait(recorded))).to.equal('store-a');
    }),
  );

  it(
    'gives no other backend a pod that a crashed process may have started',
    withNode(async (rig) => {
      const { t, proxy } = rig;
      await rig.settle();
      await until('the claim', async () => (await rig.lease()).metadata.annotations?.['podferry/backend']);
      const lifts = [STATUS_WRITE, /^PUT .*leases/].map((pattern) => proxy.on(pattern, (call) => call.reply(500)));
      await t.pod(IDLER);
      await until('the start', () => rig.starts().length);
      await rig.stop();
      for (const lift of lifts) lift();
      const other = await restartElsewhere(rig);
      await t.wait(waitingFor('BackendClash'));
      expect(other.started).to.be.empty;
      await rig.restart();
      await t.wait(ready);
    }),
  );

  it(
    'fails a lost pod only once its backend has removed whatever is left',
    withNode({ hooks: ['backendId'] }, async (rig) => {
      const { t, backend } = rig;
      const { metadata } = await rig.runPod();
      const removal = latch();
      backend.before.deletePod = () => removal;
      backend.reports.delete(metadata.uid);
      await until('the removal', () => backend.asked('deletePod').length);
      await rig.runPod(IDLER, { name: 'later' });
      expect((await t.get()).status.phase).to.equal('Running');
      removal.open();
      const lost = await t.wait(ended);
      expect([lost.status.reason, main(lost).state.terminated.exitCode]).to.deep.equal(['PodLost', 137]);
    }),
  );
});
