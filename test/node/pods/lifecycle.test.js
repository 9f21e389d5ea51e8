import { expect } from 'chai';
import { exited, running } from '../reliability/backend.js';
import { condition, latch, IDLER, STATUS_WRITE, TOKEN_REQUEST, withNode } from '../reliability/harness.js';
import { ended, main, ready, summary, together, until, waitingFor } from '../../support/index.js';

const HELD = { finalizers: ['example.com/hold'] };
const release = (t) => t.patch('pods', 'p', { metadata: { finalizers: null } });

describe('the pod controller', () => {
  const it = together();

  it(
    'runs a pod to its end with a provider of three methods that changes its reports in place',
    withNode({ hooks: [] }, async (rig) => {
      const { metadata } = await rig.runPod({ ...IDLER, restartPolicy: 'Always' });
      expect((await rig.t.event('UnsupportedPodField')).message).to.contain('restartPolicy: Always');
      rig.backend.reports.get(metadata.uid).containers[0] = exited(0);
      expect((await rig.t.wait(ended)).status).to.include({ phase: 'Succeeded', podIP: '127.0.0.1' });
    }),
  );

  it(
    'spends one token request and one write to start a pod, and one write and one delete to end it',
    withNode(async (rig) => {
      const { t, proxy } = rig;
      await rig.runPod();
      await t.event('Started');
      expect([proxy.seen(TOKEN_REQUEST).length, proxy.seen(STATUS_WRITE).length]).to.deep.equal([1, 1]);
      await t.remove('pods', 'p');
      await t.gone();
      expect(proxy.seen(STATUS_WRITE).map(({ headers }) => headers['content-type'])).to.deep.equal(
        Array(2).fill('application/strategic-merge-patch+json'),
      );
      expect(proxy.seen(/^DELETE/)).to.have.length(1);
    }),
  );

  it(
    'deletes in order: stop, terminal phase, release, delete by UID',
    withNode(async (rig) => {
      const { t, backend, proxy } = rig;
      const { metadata } = await rig.runPod({ ...IDLER, restartPolicy: 'Always' });
      const atRelease = latch();
      backend.stopPod = () => undefined;
      backend.before.deletePod = async () => atRelease.open(await t.get());
      await t.remove('pods', 'p', { gracePeriodSeconds: 60 });
      await until('the stop', () => backend.asked('stopPod').length === 1);
      await t.remove('pods', 'p', { gracePeriodSeconds: 20 });
      await until('the shorter stop', () => backend.asked('stopPod').length === 2);
      expect(backend.asked('stopPod').map(([, grace]) => grace)).to.deep.equal([60, 20]);
      expect([(await t.get()).status.phase, backend.asked('deletePod').length]).to.deep.equal(['Running', 0]);
      backend.set(metadata, { containers: [exited(143)] });
      expect(summary(await atRelease)).to.nested.include({ phase: 'Failed', 'containers.main.exitCode': 143 });
      await t.gone();
      expect(JSON.parse(proxy.seen(/^DELETE/)[0].body)).to.deep.equal({
        gracePeriodSeconds: 0,
        preconditions: { uid: metadata.uid },
      });
    }),
  );

  it(
    'ends a pod through deletePod when the provider cannot stop one',
    withNode({ hooks: [] }, async (rig) => {
      await rig.runPod(IDLER, HELD);
      await rig.t.remove('pods', 'p');
      expect(main(await rig.t.wait(ended)).state.terminated).to.include({
        exitCode: 137,
        reason: 'ContainerStatusUnknown',
      });
      expect(rig.backend.reports.size).to.equal(0);
      await release(rig.t);
    }),
  );

  it(
    'deletes by force a queued pod that a stop does not end',
    withNode(async ({ t, backend }) => {
      backend.firstReport = () => ({ waiting: { reason: 'Queued', message: 'later' } });
      backend.stopPod = () => undefined;
      await t.pod(IDLER, HELD);
      await t.wait(waitingFor('Queued'));
      await t.remove('pods', 'p');
      expect([(await t.wait(ended)).status.phase, backend.reports.size]).to.deep.equal(['Failed', 0]);
      await release(t);
    }),
  );

  it(
    'enforces a deadline that is set later, and one that passes while the pod is Pending',
    withNode(async (rig) => {
      const { t } = rig;
      await rig.runPod();
      await t.patch('pods', 'p', { spec: { activeDeadlineSeconds: 1 } });
      await t.pod(
        {
          activeDeadlineSeconds: 2,
          containers: [{ ...IDLER.containers[0], envFrom: [{ secretRef: { name: 'none' } }] }],
        },
        { name: 'pending' },
      );
      for (const name of ['p', 'pending'])
        expect((await t.wait(ended, name)).status).to.include({ phase: 'Failed', reason: 'DeadlineExceeded' });
      expect([(await t.event('DeadlineExceeded')).type, main(await t.get()).state.terminated.exitCode]).to.deep.equal([
        'Normal',
        0,
      ]);
    }),
  );

  it(
    'fails a pod that the backend ended, whatever its exit codes, once the backend is done with it',
    withNode(async (rig) => {
      const { t, backend } = rig;
      const { metadata } = await rig.runPod();
      backend.set(metadata, { containers: [exited(0)], done: false });
      expect((await t.wait((pod) => main(pod).state.terminated)).status.phase).to.equal('Running');
      backend.set(metadata, { done: true, failure: { reason: 'Preempted', message: 'by job 9' } });
      expect((await t.wait(ended)).status).to.include({ phase: 'Failed', reason: 'Preempted', message: 'by job 9' });
    }),
  );

  it(
    'repairs Ready when someone else clears it',
    withNode(async (rig) => {
      await rig.runPod();
      const cleared = await rig.t.patch('pods', 'p/status', {
        status: { conditions: [{ type: 'Ready', status: 'False', reason: 'NodeNotReady' }] },
      });
      expect(ready(cleared)).to.equal(false);
      expect(condition(await rig.t.wait(ready), 'Ready').reason).to.equal(undefined);
    }),
  );

  it(
    'keeps labels, the QoS class and the conditions of others',
    withNode(async (rig) => {
      const { t } = rig;
      const { metadata } = await rig.runPod(
        { containers: [{ ...IDLER.containers[0], resources: { requests: { cpu: '1' } } }] },
        HELD,
      );
      await t.patch('pods', 'p', { metadata: { labels: { added: 'later' } } });
      await t.patch('pods', 'p/status', {
        status: { conditions: [{ type: 'example.com/Audited', status: 'True', reason: 'Checked' }] },
      });
      await t.remove('pods', 'p');
      rig.backend.set(metadata, { containers: [exited(0)] });
      const pod = await t.wait(ended);
      expect([
        pod.metadata.labels.added,
        pod.status.qosClass,
        condition(pod, 'example.com/Audited').reason,
      ]).to.deep.equal(['later', 'Burstable', 'Checked']);
      await release(t);
    }),
  );

  it(
    'records each numbered event once, across a restart too',
    withNode(async (rig) => {
      const { t, backend } = rig;
      const { metadata } = await rig.runPod();
      const events = [1, 2].map((sequence) => ({
        sequence,
        type: 'Warning',
        reason: `Trouble${sequence}`,
        message: 'm',
        container: 'main',
      }));
      backend.set(metadata, { events: events.slice(0, 1) });
      backend.set(metadata, { host: 'c1' });
      await t.event('Trouble1');
      await rig.restart();
      backend.set(metadata, { events, containers: [running()] });
      expect((await t.event('Trouble2')).involvedObject.fieldPath).to.equal('spec.containers{main}');
      expect((await t.events()).filter(({ reason }) => reason === 'Trouble1').map(({ count }) => count)).to.deep.equal([
        1,
      ]);
    }),
  );

  it(
    'runs an ownerless pod once when told to',
    withNode({ runOwnerlessPodsOnce: true }, async (rig) => {
      const { metadata } = await rig.runPod({ ...IDLER, restartPolicy: 'Always' });
      expect(rig.starts()[0].restartPolicy).to.equal('Never');
      rig.backend.set(metadata, { containers: [exited(0)] });
      expect((await rig.t.wait(ended)).status.phase).to.equal('Succeeded');
    }),
  );
});
