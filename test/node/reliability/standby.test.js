import { expect } from 'chai';
import { api, launchScript, ready, together, until } from '../../support/index.js';
import { ApiProxy } from './api-proxy.js';
import { Backend } from './backend.js';
import { asNodeIdentity, doubt, IDLER, latch, recordingLogger, withNode } from './harness.js';

const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';
/** Too long to wait out in a test. */
const FOR_EVER = 3600;

const holderOf = async (rig) => (await rig.lease()).spec.holderIdentity;
const portOf = async (rig) => (await rig.node()).status.daemonEndpoints.kubeletEndpoint.Port;
const logged = (logger, text) => until(`"${text}" in the log`, () => logger.lines.some((line) => line.includes(text)));

/** Runs `work` with a second process of the same name, which has a proxy and a log of its own. */
async function withSecond(rig, { identity, ...settings }, work) {
  const proxy = await ApiProxy.start(rig.cluster, await identity?.(rig));
  const logger = recordingLogger();
  const node = await rig.start({ kubeconfig: proxy.kubeconfig, logger, ...settings });
  try {
    await work({ proxy, logger });
  } finally {
    await node.stop();
    await proxy.stop();
  }
}

describe('one process acts for a node', () => {
  const it = together();

  for (const [who, identity] of [
    ['an account', undefined],
    ['a node', asNodeIdentity],
  ]) {
    it(
      `keeps a second one as a standby that writes nothing, until the first stops, as ${who}`,
      withNode({ identity, leaseSeconds: FOR_EVER }, async (rig) => {
        const [first] = rig.nodes;
        const port = await portOf(rig);
        await withSecond(rig, { identity, server: { port } }, async ({ proxy, logger }) => {
          await logged(logger, 'is a standby');
          await rig.runPod();
          expect(proxy.seen(/^(POST|PUT|PATCH|DELETE) (?!.*selfsubject)/)).to.be.empty;
          expect(rig.backend.asked('createPod')).to.have.length(1);
          await first.stop();
          await rig.settle();
          expect([ready(await rig.t.get()), rig.starts().length, await portOf(rig)]).to.deep.equal([true, 1, port]);
        });
      }),
    );
  }

  it(
    'replaces a holder that is cut off from its Lease, which starts nothing more and then stands by',
    withNode({ leaseSeconds: 8 }, async (rig) => {
      const first = await holderOf(rig);
      const other = new Backend();
      await withSecond(rig, { provider: other.provider() }, async () => {
        const reconnected = latch();
        rig.proxy.on(/leases/, () => reconnected);
        await until('the takeover', async () => (await holderOf(rig)) !== first);
        await rig.runPod();
        reconnected.open();
        await logged(rig.logger, 'is a standby');
        expect([rig.backend.started.length, other.started.length]).to.deep.equal([0, 1]);
      });
      await rig.runPod(IDLER, { name: 'again' });
      expect(rig.starts('again')).to.have.length(1);
    }),
  );

  it(
    'waits for nothing after a crash on the same host',
    withNode({ started: false }, async (rig) => {
      const crashing = launchScript(
        `import { VirtualNode } from 'podferry';
        const provider = { createPod() {}, deletePod() {}, listPods: () => [] };
        const options = { name: '${rig.name}', provider, leaseSeconds: ${FOR_EVER}, server: { port: 0 } };
        await new VirtualNode(options).start();
        process.kill(process.pid, 'SIGKILL');`,
        { KUBECONFIG: rig.cluster.kubeconfig },
      );
      expect(await crashing.exited).to.equal('SIGKILL');
      const dead = await holderOf(rig);
      await rig.start();
      expect(await holderOf(rig)).to.not.equal(dead);
      expect(rig.complaints()).to.be.empty;
    }),
  );

  it(
    'waits out a holder on another host, but not one that has long been silent',
    withNode({ started: false }, async (rig) => {
      const heldAt = (time) => ({
        metadata: { name: rig.name },
        spec: { holderIdentity: 'far', leaseDurationSeconds: 60, renewTime: time.toISOString().replace('Z', '000Z') },
      });
      await api(rig.cluster, 'POST', LEASES, heldAt(new Date()));
      await rig.start();
      expect([await holderOf(rig), await rig.node()]).to.deep.equal(['far', undefined]);
      await rig.stop();
      await api(rig.cluster, 'PATCH', `${LEASES}/${rig.name}`, heldAt(new Date(Date.now() - 600_000)));
      await rig.start();
      expect(await holderOf(rig)).to.not.equal('far');
    }),
  );

  it(
    "names a twin's other backend, and gives the node back to the process whose backend holds its pods",
    withNode({ leaseSeconds: FOR_EVER }, async (rig) => {
      const [first] = rig.nodes;
      const other = Object.assign(new Backend(), { id: 'store-b' });
      await rig.runPod();
      await withSecond(rig, { provider: other.provider() }, async ({ logger }) => {
        await logged(logger, 'different backends clash');
        await first.stop();
        await rig.t.wait(doubt);
        await rig.t.pod(IDLER, { name: 'new' });
        await rig.start();
        await rig.t.wait(ready, 'new');
        expect([rig.starts('new').length, other.started.length, ready(await rig.t.get())]).to.deep.equal([1, 0, true]);
      });
    }),
  );
});
