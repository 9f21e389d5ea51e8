import { expect } from 'chai';
import { ended, main, ready, summary, together, until, waitingFor } from '../../support/index.js';
import { exited, running } from './backend.js';
import { condition, IDLER, never, outage, STATUS_WRITE, withNode } from './harness.js';

const POLLED = { hooks: ['features', 'stopPod', 'updatePod'] };
const HELD = { finalizers: ['example.com/hold'] };
const down = () => Promise.reject(new Error('the site is down'));

async function listedAgain({ backend }) {
  const lists = backend.asked('listPods').length;
  await until('more lists', () => backend.asked('listPods').length >= lists + 3);
}

describe('restarts and a failing backend', () => {
  const it = together();

  it(
    'adopts queued, running and ended pods without a write or a second start',
    withNode(async (rig) => {
      const { t, backend, proxy } = rig;
      await rig.runPod(IDLER, { name: 'running' });
      backend.set((await rig.runPod(IDLER, { name: 'ended' })).metadata, { containers: [exited(3)] });
      backend.firstReport = () => ({ waiting: { reason: 'Queued', message: 'later' } });
      await t.pod(IDLER, { name: 'queued' });
      await Promise.all([t.wait(ended, 'ended'), t.wait(waitingFor('Queued'), 'queued')]);
      await rig.stop();
      const [writes, creates] = [proxy.seen(STATUS_WRITE).length, backend.asked('createPod').length];
      await rig.start();
      await until(
        'fresh tokens for the two live pods',
        () => new Set(backend.asked('updatePod').map(([{ name }]) => name)).size === 2,
      );
      expect([proxy.seen(STATUS_WRITE).length, backend.asked('createPod').length]).to.deep.equal([writes, creates]);
    }),
  );

  it(
    'learns what happened while it was away, and finishes deletions',
    withNode(async (rig) => {
      const { t, backend } = rig;
      const pods = await Promise.all(['failed', 'deleted', 'forced'].map((name) => rig.runPod(IDLER, { name })));
      await rig.stop();
      backend.set(pods[0].metadata, { containers: [exited(42)] });
      await t.remove('pods', 'deleted');
      await t.remove('pods', 'forced', { gracePeriodSeconds: 0 });
      await rig.start();
      expect(main(await t.wait(ended, 'failed')).state.terminated.exitCode).to.equal(42);
      await t.gone('deleted');
      await rig.nodeEvent('PodForceDeleted');
      await until(
        'only the failed pod to be held',
        () => [...backend.reports.values()].map(({ name }) => name).join() === 'failed',
      );
    }),
  );

  it(
    'does not run a pod again when it stopped before recording the hand-over',
    withNode(async (rig) => {
      const lift = rig.proxy.on(STATUS_WRITE, (call) => call.reply(500));
      await rig.t.pod(IDLER);
      await until('the start', () => rig.starts().length);
      await rig.stop();
      lift();
      rig.backend.set(rig.starts()[0], { containers: [exited(7)] });
      await rig.start();
      expect(main(await rig.t.wait(ended)).state.terminated.exitCode).to.equal(7);
      expect(rig.starts()).to.have.length(1);
    }),
  );

  it(
    'stops such a pod gracefully if it was deleted meanwhile',
    withNode(POLLED, async (rig) => {
      const lift = rig.proxy.on(STATUS_WRITE, (call) => call.reply(500));
      await rig.t.pod(IDLER, HELD);
      await until('the start', () => rig.starts().length);
      await rig.stop();
      lift();
      await rig.t.remove('pods', 'p');
      await rig.start();
      expect(main(await rig.t.wait(ended)).state.terminated.exitCode).to.equal(0);
      await rig.t.patch('pods', 'p', { metadata: { finalizers: null } });
    }),
  );

  it(
    'fails a started pod that the backend lost, and reruns neither it nor an ended one',
    withNode(POLLED, async (rig) => {
      const { t, backend } = rig;
      await rig.runPod({ ...IDLER, restartPolicy: 'Always' });
      backend.set((await rig.runPod(IDLER, { name: 'done' })).metadata, { containers: [exited(0)] });
      await t.wait(ended, 'done');
      await rig.stop();
      backend.reports.clear();
      await rig.start();
      const lost = summary(await t.wait(ended));
      expect([lost.phase, lost.reason, lost.containers.main.reason]).to.deep.equal([
        'Failed',
        'PodLost',
        'ContainerStatusUnknown',
      ]);
      expect((await t.get('done')).status.phase).to.equal('Succeeded');
      expect(backend.started).to.have.length(2);
    }),
  );

  it(
    'takes neither a failing list nor "unknown" for a lost pod',
    withNode(POLLED, async (rig) => {
      const { t, backend } = rig;
      const [known, lost] = [await rig.runPod(), await rig.runPod(IDLER, { name: 'lost' })];
      backend.before.listPods = down;
      await rig.restart();
      await listedAgain(rig);
      expect(ready(await t.get('lost'))).to.equal(true);
      backend.set(known.metadata, { unknown: true, containers: [] });
      backend.reports.delete(lost.metadata.uid);
      backend.before.listPods = undefined;
      await t.wait(ended, 'lost');
      expect((await t.get()).status).to.deep.equal(known.status);
      expect(
        backend
          .asked('listPods')
          .at(-1)[0]
          .handedOver.find(({ name }) => name === 'p').pod.spec.containers,
      ).to.have.length(1);
    }),
  );

  it(
    'removes no work until the API server has confirmed that its pod is gone',
    withNode(POLLED, async (rig) => {
      const { t, backend, proxy } = rig;
      const lift = proxy.on(/^GET .*pods\?.*metadata.name=orphan/, (call) => call.reply(500));
      backend.set({ uid: 'orphan-uid', namespace: t.name, name: 'orphan' }, { containers: [running()] });
      await until('two failed checks', () => proxy.seen(/metadata.name=orphan/).length >= 2);
      expect(backend.reports.size).to.equal(1);
      lift();
      await until('the orphan to go', () => backend.reports.size === 0);
    }),
  );

  it(
    'stops scheduling during an outage, stays Ready, and completes deletions afterwards',
    withNode(async (rig) => {
      const { t, backend } = rig;
      await rig.runPod(IDLER, { name: 'stays' });
      await rig.runPod();
      backend.before = { listPods: down, deletePod: down, stopPod: down, nodeStatus: down };
      const node = await until('the condition', () =>
        rig.node().then((each) => outage(each).status === 'True' && each),
      );
      expect([outage(node).message, condition(node, 'Ready').status]).to.deep.equal(['the site is down', 'True']);
      await until('the taint', async () =>
        (await rig.node()).spec.taints.some(({ key }) => key === 'podferry/backend-unavailable'),
      );
      await t.remove('pods', 'p');
      await t.event('FailedKillPod');
      await rig.restart();
      expect((await t.get()).status.phase).to.equal('Running');
      backend.before = {};
      await t.gone();
      await until('the condition to clear', async () => outage(await rig.node()).status === 'False');
      await until('the taint to go', async () => (await rig.node()).spec.taints.length === 1);
      expect(condition(await rig.node(), 'NetworkUnavailable')).to.equal(undefined);
      expect([ready(await t.get('stays')), backend.reports.size]).to.deep.equal([true, 1]);
    }),
  );

  it(
    'lets a hung provider delay neither other pods nor the lease',
    withNode({ maxRequests: 1 }, async (rig) => {
      const { t, backend } = rig;
      backend.before.createPod = ({ name }) => name.startsWith('hung') && never();
      backend.before.nodeStatus = never;
      await Promise.all([1, 2, 3].map((index) => t.pod(IDLER, { name: `hung-${index}` })));
      await until('the hung calls', () => backend.asked('createPod').length === 3);
      await rig.settle();
      rig.proxy.on(STATUS_WRITE, never);
      await t.pod(IDLER);
      const {
        spec: { renewTime },
      } = await rig.lease();
      await until('a renewal', async () => (await rig.lease()).spec.renewTime !== renewTime);
    }),
  );

  it(
    'runs each pod once while two node processes overlap',
    withNode(async (rig) => {
      const { t, backend } = rig;
      await rig.start();
      const names = Array.from({ length: 10 }, (_, index) => `p${index}`);
      const pods = await Promise.all(names.map((name) => rig.runPod(IDLER, { name, ...HELD })));
      for (const { metadata } of pods) backend.set(metadata, { containers: [exited(5)] });
      await Promise.all(names.map((name) => t.remove('pods', name)));
      for (const name of names) expect(main(await t.wait(ended, name)).state.terminated.exitCode).to.equal(5);
      await Promise.all(names.map((name) => t.patch('pods', name, { metadata: { finalizers: null } })));
      await until('the work to go', () => backend.reports.size === 0);
      expect(backend.started).to.have.length(10);
    }),
  );

  it(
    'stops the work of a pod that someone else marked as ended',
    withNode(async (rig) => {
      await rig.runPod();
      await rig.t.patch('pods', 'p/status', { status: { phase: 'Failed' } });
      await until('stopPod', () => rig.backend.asked('stopPod').length);
      await rig.settle();
      expect((await rig.t.get()).status.phase).to.equal('Failed');
    }),
  );

  it(
    'says what is wrong with a report that cannot be used',
    withNode(POLLED, async (rig) => {
      rig.backend.firstReport = () => ({ containers: [{ name: 'main', state: 'running' }] });
      await rig.t.pod(IDLER);
      expect((await rig.t.event('InvalidReport')).message).to.contain('containers[0].state: expected exactly one of');
      expect(outage(await rig.node()).status).to.equal('False');
    }),
  );
});
