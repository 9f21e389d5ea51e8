import { hostname } from 'node:os';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import { silentLogger } from '#lib/common/logger.js';
import { Deletions } from '#lib/node/registration/deletions.js';
import { api, ready, together, until } from '../../support/index.js';
import { asNodeIdentity, condition, withNode } from './harness.js';

const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
const DEFAULT_TAINT = { key: 'virtual-kubelet.io/provider', value: 'podferry', effect: 'NoSchedule' };

const patchNode = (rig, body, part = '') => api(rig.cluster, 'PATCH', `/api/v1/nodes/${rig.name}${part}`, body);
const deleteNode = (rig) => api(rig.cluster, 'DELETE', `/api/v1/nodes/${rig.name}`);

async function deleteAndAwaitNode(rig) {
  const {
    metadata: { uid },
  } = await rig.node();
  await deleteNode(rig);
  return until('the Node to be back', () => rig.node().then((node) => node && node.metadata.uid !== uid && node));
}

const leaseOwnedBy = (rig, { metadata }) =>
  until('the Lease to be owned by the Node', () =>
    rig.lease().then((lease) => lease?.metadata.ownerReferences?.[0].uid === metadata.uid && lease),
  );

describe('a node keeps its Node and Lease', () => {
  const it = together();

  it(
    'registers with its labels, taint, capacity and address',
    withNode({ labels: { site: 'a' }, capacity: { cpu: 8 } }, async (rig) => {
      const node = await rig.node();
      expect(node.metadata.labels).to.include({
        site: 'a',
        type: 'virtual-kubelet',
        'kubernetes.io/hostname': rig.name,
        'kubernetes.io/os': 'linux',
      });
      expect(node.spec.taints).to.deep.include(DEFAULT_TAINT);
      expect(node.status.allocatable).to.include({ cpu: '8', pods: '10k' });
      expect(node.status.addresses).to.deep.equal([{ type: 'InternalIP', address: '127.0.0.1' }]);
      expect(condition(node, 'Ready').status).to.equal('True');
      const { spec } = await leaseOwnedBy(rig, node);
      expect([spec.holderIdentity.split('_')[0], spec.leaseDurationSeconds]).to.deep.equal([hostname(), 40]);
    }),
  );

  for (const [who, identity] of [
    ['an account', undefined],
    ['a node', asNodeIdentity],
  ]) {
    it(
      `brings a deleted Node back as it was, as ${who}, and leaves its pods alone`,
      withNode({ identity }, async (rig) => {
        const pod = await rig.runPod();
        const taints = [DEFAULT_TAINT, { key: 'maintenance', effect: 'NoSchedule' }];
        await patchNode(rig, {
          metadata: { labels: { team: 'x', 'node-role.kubernetes.io/hpc': '' } },
          spec: { unschedulable: true, taints },
        });
        const node = await deleteAndAwaitNode(rig);
        expect(node.metadata.labels).to.include({
          team: 'x',
          type: 'virtual-kubelet',
          ...(!identity && { 'node-role.kubernetes.io/hpc': '' }),
        });
        expect(node.spec.unschedulable).to.equal(true);
        expect(node.spec.taints).to.deep.include.members(taints);
        await leaseOwnedBy(rig, node);
        expect((await rig.t.wait(ready)).status.containerStatuses).to.deep.equal(pod.status.containerStatuses);
        expect([rig.starts().length, rig.backend.asked('deletePod').length]).to.deep.equal([1, 0]);
      }),
    );
  }

  it(
    'backs off from repeated deletion, with one warning that names the cause',
    withNode(async (rig) => {
      for (let round = 0; round < 4; round += 1) await deleteAndAwaitNode(rig);
      const creations = rig.proxy.seen(/^POST \/api\/v1\/nodes$/);
      expect(creations.at(-1).at - creations.at(-2).at).to.be.at.least(740);
      expect(rig.complaints().filter((line) => line.includes('keeps deleting'))).to.have.length(1);
      expect((await rig.nodeEvent('NodeDeletedRepeatedly')).message).to.match(/vcluster.*privateNodes/);
      await leaseOwnedBy(rig, await rig.node());
    }),
  );

  it(
    'leaves a deleted Node gone when told to, and says so',
    withNode({ reregister: false }, async (rig) => {
      await deleteNode(rig);
      await rig.nodeEvent('NodeDeleted');
      await rig.settle();
      expect(await rig.node()).to.equal(undefined);
    }),
  );

  for (const hasNode of [true, false]) {
    for (const hasLease of [true, false]) {
      it(
        `starts with the Node ${hasNode ? 'present' : 'absent'} and the Lease ${hasLease ? 'present' : 'absent'}`,
        withNode({ started: false }, async (rig) => {
          const metadata = { name: rig.name };
          if (hasNode) await api(rig.cluster, 'POST', '/api/v1/nodes', { metadata });
          if (hasLease) await api(rig.cluster, 'POST', LEASES, { metadata, spec: { holderIdentity: 'earlier' } });
          await rig.start();
          const [node, lease] = [await rig.node(), await rig.lease()];
          expect(condition(node, 'Ready').status).to.equal('True');
          expect(node.metadata.labels).to.include({ type: 'virtual-kubelet' });
          expect([lease.spec.holderIdentity.split('_')[0], lease.metadata.ownerReferences[0].uid]).to.deep.equal([
            hostname(),
            node.metadata.uid,
          ]);
        }),
      );
    }
  }

  it(
    'repairs its own status and keeps what others own',
    withNode(async (rig) => {
      await patchNode(rig, {
        metadata: { labels: { team: 'x' } },
        spec: { unschedulable: true, taints: [{ key: 'own', effect: 'NoSchedule' }] },
      });
      const conditions = [
        { type: 'example.com/Cooled', status: 'True' },
        { type: 'MemoryPressure', status: 'Unknown' },
      ];
      await patchNode(rig, { status: { conditions, capacity: { 'example.com/dongle': '2' } } }, '/status');
      await until('the repair', async () => condition(await rig.node(), 'MemoryPressure').status === 'False');
      await rig.restart();
      const node = await rig.node();
      expect(condition(node, 'example.com/Cooled').status).to.equal('True');
      expect([
        node.metadata.labels.team,
        node.spec.unschedulable,
        node.status.capacity['example.com/dongle'],
      ]).to.deep.equal(['x', true, '2']);
      expect(node.spec.taints.map(({ key }) => key))
        .to.include('own')
        .and.not.include(DEFAULT_TAINT.key);
    }),
  );

  it(
    'refuses to take over the Node of a real kubelet',
    withNode({ started: false }, async (rig) => {
      await api(rig.cluster, 'POST', '/api/v1/nodes', {
        metadata: { name: rig.name },
        status: { nodeInfo: { containerRuntimeVersion: 'containerd://2.1.0' } },
      });
      expect(await rig.start().catch((error) => error.message)).to.contain('belongs to a real kubelet');
      expect((await rig.node()).metadata.labels ?? {}).to.not.have.property('type');
    }),
  );

  it(
    'warns when someone else force-deletes a running pod, and only then',
    withNode(async (rig) => {
      await rig.settle();
      expect(rig.complaints()).to.be.empty;
      await rig.runPod();
      await rig.t.remove('pods', 'p', { gracePeriodSeconds: 0 });
      expect((await rig.nodeEvent('PodForceDeleted')).message).to.contain('vcluster');
      await until('its work to go', () => rig.backend.reports.size === 0);
    }),
  );
});

describe('a Node that is deleted again and again', () => {
  it('comes back at once unless the deletions come quickly, since each absence can cost all its pods', () => {
    const clock = install({ now: Date.now(), toFake: ['Date'] });
    const deletions = new Deletions(silentLogger, () => undefined);
    const delays = [0, 40_000, 40_000, 100, 100, 20_000].map((afterMs) => {
      clock.tick(afterMs);
      deletions.note(true);
      return deletions.delayMs() > 0;
    });
    clock.uninstall();
    expect(delays).to.deep.equal([false, false, false, true, true, false]);
  });
});
