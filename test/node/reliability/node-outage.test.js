import { expect } from 'chai';
import { liftedTolerations } from '#lib/node/pods/tolerations.js';
import { api, together, until } from '../../support/index.js';
import { asNodeIdentity, condition, IDLER, outage, withNode } from './harness.js';

const UNREACHABLE = 'node.kubernetes.io/unreachable';
/** The API server adds its five minutes to these. */
const ORDINARY = { ...IDLER, tolerations: [{ key: 'virtual-kubelet.io/provider', operator: 'Exists' }] };

const limitsOf = ({ spec }) => spec.tolerations.map(({ tolerationSeconds }) => tolerationSeconds).filter(Boolean);
const patchNode = (rig, body, part = '') => api(rig.cluster, 'PATCH', `/api/v1/nodes/${rig.name}${part}`, body);

describe("an outage of the node's process costs no pod", () => {
  const it = together(10);

  it(
    'lifts the limits of its pods before a clean stop, even after a conflict',
    withNode(async (rig) => {
      expect(limitsOf(await rig.runPod(ORDINARY))).to.deep.equal([300, 300]);
      rig.proxy.on(/^PATCH .*\/pods\/p$/, (call) => call.reply(409), 1);
      await rig.stop();
      const pod = await rig.t.get();
      expect([limitsOf(pod), pod.spec.tolerations.length, pod.status.observedGeneration]).to.deep.equal([[], 3, 2]);
    }),
  );

  it(
    'lifts those of an old pod that it adopts, and not when told to leave them',
    withNode({ keepPodsThroughOutages: false }, async (rig) => {
      await rig.runPod(ORDINARY);
      await rig.stop();
      const conditions = [{ type: 'podferry/HandedOver', lastTransitionTime: '2020-01-01T00:00:00Z' }];
      expect(limitsOf(await rig.t.patch('pods', 'p/status', { status: { conditions } }))).to.have.length(2);
      await rig.start({ keepPodsThroughOutages: undefined });
      await rig.t.wait((pod) => limitsOf(pod).length === 0);
    }),
  );

  it(
    'leaves them for a provider whose pods end with the process',
    withNode({ started: false }, async (rig) => {
      await rig.start({ provider: { ...rig.backend.provider(), podsOutliveNode: false } });
      await rig.runPod(ORDINARY);
      await rig.stop();
      expect(limitsOf(await rig.t.get())).to.have.length(2);
    }),
  );

  it(
    'warns on the pod where it lacks the right',
    withNode({ identity: asNodeIdentity }, async (rig) => {
      await rig.runPod(ORDINARY);
      await rig.stop();
      expect((await rig.t.event('EvictableDuringOutage')).message).to.contain(UNREACHABLE);
    }),
  );

  it('goes before a limit for all taints without changing it, and adds what is missing', () => {
    const forAll = { operator: 'Exists', effect: 'NoExecute', tolerationSeconds: 60 };
    const added = liftedTolerations([]);
    expect(added.map(({ key }) => key)).to.deep.equal([UNREACHABLE, 'node.kubernetes.io/not-ready']);
    expect(liftedTolerations([forAll])).to.deep.equal([...added, forAll]);
    expect([liftedTolerations(added), liftedTolerations([{ operator: 'Exists' }])]).to.deep.equal([
      undefined,
      undefined,
    ]);
  });

  for (const isAdopted of [false, true]) {
    it(
      `marks ${isAdopted ? 'an adopted' : 'a new'} Node as none of a cloud controller's business`,
      withNode({ started: false, identity: asNodeIdentity }, async (rig) => {
        if (isAdopted) await api(rig.cluster, 'POST', '/api/v1/nodes', { metadata: { name: rig.name } });
        await rig.start();
        const { metadata, spec } = await rig.node();
        expect(spec.providerID).to.equal(`podferry://${rig.name}`);
        expect(metadata.labels).to.include({ 'kubernetes.azure.com/managed': 'false' });
      }),
    );
  }

  it(
    'registers without that label where a webhook reserves it',
    withNode({ started: false }, async (rig) => {
      const denial = { message: 'denied: labels under kubernetes.azure.com are reserved' };
      rig.proxy.on(/^POST \/api\/v1\/nodes$/, (call) => call.body.includes('azure') && call.reply(400, denial));
      await rig.start();
      expect((await rig.node()).metadata.labels).to.not.have.property('kubernetes.azure.com/managed');
      expect(rig.complaints().join()).to.contain('refuses the label');
    }),
  );
});

describe('a node among other controllers', () => {
  const it = together();
  const networkCondition = async (rig) => condition(await rig.node(), 'NetworkUnavailable');

  it(
    "leaves NetworkUnavailable to a cloud's route controller, and removes one of its own",
    withNode(async (rig) => {
      const set = (reason) => {
        const conditions = [{ type: 'NetworkUnavailable', status: 'False', reason }];
        return patchNode(rig, { status: { conditions } }, '/status');
      };
      await set('RouteCreated');
      rig.backend.nodeStatus = () => ({ problem: 'down' });
      await rig.restart();
      expect([outage(await rig.node()).status, (await networkCondition(rig)).reason]).to.deep.equal([
        'True',
        'RouteCreated',
      ]);
      await set('BackendAvailable');
      await until('the old condition to go', async () => !(await networkCondition(rig)));
    }),
  );

  it(
    'stops scheduling through that condition only where it may not set a taint',
    withNode({ identity: asNodeIdentity }, async (rig) => {
      rig.backend.nodeStatus = () => ({ problem: 'down' });
      await until('the condition', async () => (await networkCondition(rig))?.status === 'True');
      rig.backend.nodeStatus = () => ({});
      await until('the condition to go', async () => !(await networkCondition(rig)));
    }),
  );

  it(
    'lifts its taint although that was refused once',
    withNode(async (rig) => {
      const isTainted = async () => (await rig.node()).spec.taints.some(({ key }) => key.startsWith('podferry/'));
      rig.backend.nodeStatus = () => ({ problem: 'down' });
      await until('the taint', isTainted);
      rig.proxy.on(/^PATCH \/api\/v1\/nodes\/[^/]+$/, (call) => call.reply(403), 1);
      rig.backend.nodeStatus = () => ({});
      await until('the taint to go', async () => !(await isTainted()));
    }),
  );

  it(
    "shows the API server's minor release as its own, and follows an upgrade",
    withNode({ started: false }, async (rig) => {
      let gitVersion = 'v1.30.9-eks-1';
      const shown = async () => (await rig.node()).status.nodeInfo.kubeletVersion;
      rig.proxy.on(/^GET \/version/, (call) => call.reply(200, { gitVersion }));
      await rig.start();
      expect(await shown()).to.equal('v1.30.0-podferry');
      gitVersion = 'v1.31.2';
      (await until('the watch', () => rig.proxy.watches(/nodes/)[0])).cut();
      await until('the new version', async () => (await shown()) === 'v1.31.0-podferry');
    }),
  );
});
