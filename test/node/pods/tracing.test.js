import { expect } from 'chai';
import { api, inNamespace, launchScript, ready, sharedCluster, uniqueName, until } from '../../support/index.js';
import { IDLER } from '../reliability/harness.js';

/** A node with the least of an OpenTelemetry SDK. It has a process of its own, since that is installed globally. */
const tracedNode = (name) => `
  import { AsyncLocalStorage } from 'node:async_hooks';
  import { context, ROOT_CONTEXT, trace } from '@opentelemetry/api';
  import { VirtualNode } from 'podferry';
  import { Backend } from './test/node/reliability/backend.js';
  const storage = new AsyncLocalStorage();
  context.setGlobalContextManager({
    active: () => storage.getStore() ?? ROOT_CONTEXT,
    with: (active, work) => storage.run(active, work),
  });
  const startSpan = (name, { attributes }) => ({ name, attributes, end: () => console.log('ended', name) });
  trace.setGlobalTracerProvider({ getTracer: () => ({ startSpan }) });
  const backend = new Backend();
  backend.before.createPod = () => console.log('created in', trace.getActiveSpan().attributes['k8s.pod.uid']);
  await new VirtualNode({ name: '${name}', provider: backend.provider(), server: { port: 0 } }).start();`;

describe("a pod's trace", () => {
  it('begins at the watch, is active in createPod, and ends with the hand-over', async () => {
    const cluster = await sharedCluster();
    const name = uniqueName('traced');
    const node = launchScript(tracedNode(name), { KUBECONFIG: cluster.kubeconfig });
    try {
      await inNamespace(cluster, name, async (t) => {
        const { metadata } = await t.pod(IDLER);
        await t.wait(ready);
        await until('the end of the span', () => node.output.includes('ended'));
        expect(node.output).to.equal(`created in ${metadata.uid}\nended start pod\n`);
      });
    } finally {
      node.kill();
      await node.exited;
      await api(cluster, 'DELETE', `/api/v1/nodes/${name}`);
    }
  }).timeout(120_000);
});
