import { expect } from 'chai';
import { RemoteProvider, serveProvider, VirtualNode } from 'podferry';
import { MemoryProvider } from 'podferry/testing';
import { api, ended, freePort, inNamespace, ready, sh, sharedCluster, uniqueName } from '../support/index.js';
import { closer, TOKEN } from './link.js';

describe('a node behind the link', () => {
  const later = closer();

  it('catches up on what happened, and on what was asked, while the executor was away', async () => {
    const [cluster, name, port, memory] = [
      await sharedCluster(),
      uniqueName('link'),
      await freePort(),
      new MemoryProvider(),
    ];
    const serve = async () => later(await serveProvider(memory, { port, token: TOKEN }));
    const executor = await serve();
    const provider = later(new RemoteProvider({ url: executor.url, token: TOKEN }));
    const node = new VirtualNode({
      name,
      provider,
      clusterId: 'here',
      kubeconfig: cluster.kubeconfig,
      address: '127.0.0.1',
      server: { port: 0 },
    });
    later({ close: () => node.stop().then(() => api(cluster, 'DELETE', `/api/v1/nodes/${name}`)) });
    await node.start();
    await inNamespace(cluster, name, async (t) => {
      const { metadata } = await t.pod({ containers: [sh('true')] });
      await t.wait(ready);
      await executor.close();
      await memory.stopPod(metadata, 0, { owner: { node: name, cluster: 'here' } });
      await t.pod({ containers: [sh('true')] }, { name: 'late' });
      await t.wait((pod) => /cannot reach the executor/.test(JSON.stringify(pod.status)), 'late');
      expect((await t.get()).status.phase).to.equal('Running');
      await serve();
      expect((await t.wait(ended)).status.phase).to.equal('Succeeded');
      expect(await t.logged(/started/, 'main', 'late')).to.equal('main started\n');
    });
  });
});
