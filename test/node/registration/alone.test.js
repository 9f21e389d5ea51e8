import { expect } from 'chai';
import { KubeClient, LeaseController, NodeController, VirtualNode } from 'podferry';
import { outage } from '../reliability/harness.js';
import { api, launchScript, sharedCluster, together, uniqueName, until } from '../../support/index.js';

const LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';

const withClient = (work) => async () => {
  const cluster = await sharedCluster();
  const client = new KubeClient({ kubeconfig: cluster.kubeconfig });
  const name = uniqueName('alone');
  const running = [];
  const start = (controller) => running.push(controller) && controller.start();
  try {
    await work({ cluster, client, name, start, get: (path) => api(cluster, 'GET', `${path}/${name}`) });
  } finally {
    await Promise.all(running.map((controller) => controller.stop()));
    client.close();
    await api(cluster, 'DELETE', `/api/v1/nodes/${name}`).catch(() => undefined);
  }
};

describe('the controllers, used alone', () => {
  const it = together();

  it(
    "NodeController follows the backend's capacity under its own settings",
    withClient(async ({ client, name, start, get }) => {
      let capacity = { cpu: '4', memory: '1024Mi', 'nvidia.com/gpu': '2' };
      await start(
        new NodeController({
          client,
          name,
          address: 'localhost',
          port: 1,
          taints: [],
          capacity: { cpu: '2' },
          backendStatus: async () => ({ capacity }),
        }),
      );
      const { status } = await get('/api/v1/nodes');
      expect(status.allocatable).to.include({ cpu: '2', memory: '1Gi', 'nvidia.com/gpu': '2' });
      expect([status.addresses.map(({ type }) => type), status.daemonEndpoints.kubeletEndpoint.Port]).to.deep.equal([
        ['InternalIP', 'InternalDNS'],
        1,
      ]);
      capacity = { memory: '2Gi' };
      await until('the GPUs to go', async () => !(await get('/api/v1/nodes')).status.allocatable['nvidia.com/gpu']);
      capacity = { memory: 'lots' };
      await until('the problem', async () => outage(await get('/api/v1/nodes')).message.includes('capacity of memory'));
      expect((await get('/api/v1/nodes')).status.allocatable.memory).to.equal('2Gi');
    }),
  );

  it(
    'LeaseController waits for its Node, renews, and outlasts a deleted Lease',
    withClient(async ({ cluster, client, name, start, get }) => {
      await start(new LeaseController({ client, name, durationSeconds: 1 }));
      expect(await get(LEASES)).to.equal(undefined);
      const node = await api(cluster, 'POST', '/api/v1/nodes', { metadata: { name } });
      const first = await until('the Lease', () => get(LEASES));
      await until('a renewal', async () => (await get(LEASES)).spec.renewTime > first.spec.renewTime);
      await api(cluster, 'DELETE', `${LEASES}/${name}`);
      expect((await until('a new Lease', () => get(LEASES))).metadata.ownerReferences[0].uid).to.equal(
        node.metadata.uid,
      );
    }),
  );

  it('VirtualNode checks its settings at the door', async () => {
    const provider = { createPod() {}, deletePod() {}, listPods() {} };
    expect(() => new VirtualNode({ name: 'n', provider: { createPod() {} } })).to.throw(
      'the methods deletePod, listPods',
    );
    expect(() => new VirtualNode({ name: 'Bad_Name', provider, taint: [] })).to.throw(
      /name: expected lower-case[^]*taint: unknown key; did you mean "taints"/,
    );
  });

  it(
    'VirtualNode leaves no handle open, stopped while it runs or while it starts',
    withClient(async ({ cluster, name }) => {
      const script = launchScript(
        `
      import { VirtualNode } from 'podferry';
      import { MemoryProvider } from 'podferry/testing';
      const make = () => new VirtualNode({ name: '${name}', provider: new MemoryProvider(), server: { port: 0 } });
      const [early, late] = [make(), make()];
      const starting = early.start().catch(() => console.log('gave up'));
      await early.stop();
      await starting;
      await late.start();
      await late.stop();`,
        { KUBECONFIG: cluster.kubeconfig },
      );
      expect([await script.exited, script.output]).to.deep.equal([0, 'gave up\n']);
    }),
  );
});
