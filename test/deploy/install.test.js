import { expect } from 'chai';
import { serveProvider } from 'podferry';
import { MemoryProvider } from 'podferry/testing';
import { workbench } from '../cli/podferry.js';
import { inRepo } from '../package/paths.js';
import {
  api,
  freePort,
  openNamespace,
  ready,
  sh,
  sharedCluster,
  together,
  uniqueName,
  until,
} from '../support/index.js';
import { CHART, helm } from './chart.js';

const TOKEN = 'executor-token';
const RESTRICTED = { 'pod-security.kubernetes.io/enforce': 'restricted' };

/** Keeps what each pod was given. */
class RecordingProvider extends MemoryProvider {
  given = new Map();

  createPod(pod, ctx) {
    this.given.set(pod.namespace, pod);
    return super.createPod(pod, ctx);
  }
}

describe('a deployed node', () => {
  const bench = workbench();
  const it = together();
  const provider = new RecordingProvider();
  let cluster, executor;
  before(async () => {
    [cluster, executor] = await Promise.all([sharedCluster(), serveProvider(provider, { token: TOKEN })]);
  });
  after(() => executor?.close());

  /** Takes a pod with a Secret, a ConfigMap and a token from creation to deletion. */
  async function runPod(t) {
    await Promise.all([t.secret('s', { password: 'hunter2' }), t.configMap('c', { colour: 'blue' })]);
    await t.pod({
      containers: [sh('true', { envFrom: [{ secretRef: { name: 's' } }, { configMapRef: { name: 'c' } }] })],
    });
    await t.wait(ready);
    const {
      containers: [main],
      volumes,
    } = provider.given.get(t.name);
    expect(main.env).to.include({ password: 'hunter2', colour: 'blue' });
    const token = Buffer.from(volumes[0].files.find(({ path }) => path === 'token').data).toString();
    expect(await t.review(token)).to.include({ authenticated: true, boundTo: 'p' });
    await t.event('Started');
    expect(await t.logs()).to.equal('main started\n');
    await t.remove('pods', 'p');
    await t.gone();
  }

  const localConfig = (t, settings) =>
    bench.write(`${t.node}.json`, {
      provider: { module: 'remote', options: { url: executor.url, token: TOKEN } },
      node: { name: t.node, address: '127.0.0.1', server: { port: 0 }, ...settings },
    });

  async function withNode(name, config, env, work) {
    expect((await bench.run(['doctor', '--config', config], env)).stdout).to.match(/All \d+ checks passed/);
    const node = bench.start(['node', '--config', config], env);
    await until('the lease', () =>
      api(cluster, 'GET', `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${name}`),
    );
    await work();
    const { code, stderr } = await node.stop();
    await api(cluster, 'DELETE', `/api/v1/nodes/${name}`);
    expect(code).to.equal(0);
    return stderr;
  }

  /** Installs the chart, and runs the node on this machine as the Deployment's pod would. */
  async function withChart(t, settings, work) {
    const namespace = uniqueName('release');
    const read = (path) => api(cluster, 'GET', `/api/v1/namespaces/${namespace}/${path}`);
    const server = { port: await freePort(), healthPort: await freePort() };
    await api(cluster, 'POST', '/api/v1/namespaces', { metadata: { name: namespace, labels: RESTRICTED } });
    await helm(['install', 'hpc', CHART, '--namespace', namespace, '--kubeconfig', cluster.kubeconfig], {
      token: TOKEN,
      allNamespaces: !settings.namespaces,
      config: { provider: { options: { url: executor.url } }, node: { name: t.node, server, ...settings } },
      nodeSelector: { 'kubernetes.io/hostname': t.node },
      tolerations: [{ operator: 'Exists' }],
    });
    const config = bench.write(`${namespace}.yaml`, (await read('configmaps/hpc')).data['podferry.yaml']);
    const env = {
      POD_IP: '127.0.0.1',
      KUBECONFIG: await cluster.kubeconfigFor({ serviceAccount: 'hpc', namespace }),
      PODFERRY_PROVIDER_OPTIONS_TOKEN: atob((await read('secrets/hpc')).data.token),
    };
    const log = await withNode(t.node, config, env, () => work(namespace, read));
    await api(cluster, 'DELETE', `/apis/apps/v1/namespaces/${namespace}/deployments/hpc`);
    expect(
      log
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line))
        .filter(({ level }) => level !== 'info'),
    ).to.deep.equal([]);
  }

  it("runs a pod with the chart's rights and configuration, answers its probes, and never hosts itself", async () => {
    const t = await openNamespace(cluster, uniqueName('chart'));
    await withChart(t, {}, async (namespace, read) => {
      await runPod(t);
      const ownPod = async () =>
        (await read('pods')).items.find(({ metadata, status }) => !metadata.deletionTimestamp && status.conditions);
      const [{ ports, startupProbe, livenessProbe, readinessProbe }] = (await until("the Deployment's pod", ownPod))
        .spec.containers;
      for (const { httpGet } of [startupProbe, livenessProbe, readinessProbe]) {
        const { containerPort } = ports.find(({ name }) => name === httpGet.port);
        expect((await fetch(`http://127.0.0.1:${containerPort}${httpGet.path}`, { method: 'HEAD' })).status).to.equal(
          200,
        );
      }
      // Its first pod met the scheduler before the virtual node existed.
      await api(cluster, 'DELETE', `/api/v1/namespaces/${namespace}/pods`);
      const { status } = await until("the scheduler's answer", ownPod);
      expect(status.conditions[0]).to.include({ type: 'PodScheduled', reason: 'Unschedulable' });
    });
  });

  it('runs a pod with the Roles of its namespaces alone', async () => {
    const t = await openNamespace(cluster, uniqueName('confined'));
    await withChart(t, { namespaces: [t.name] }, () => runPod(t));
  });

  it('runs a pod as system:node:NAME, which may not read the Secrets of others', async () => {
    const t = await openNamespace(cluster, uniqueName('identity'));
    const kubeconfig = await cluster.kubeconfigFor({ user: `system:node:${t.node}`, groups: ['system:nodes'] });
    await t.secret('other', { password: 'private' });
    await withNode(t.node, localConfig(t, { kubeconfig }), {}, () => runPod(t));
    expect((await t.kubectl(['--kubeconfig', kubeconfig, 'get', 'secret', 'other'])).stderr).to.include('Forbidden');
  });

  it('leaves its pods running on SIGTERM', async () => {
    const t = await openNamespace(cluster, uniqueName('stopped'));
    await withNode(t.node, localConfig(t, { kubeconfig: cluster.kubeconfig, clusterId: 'c' }), {}, async () => {
      await t.pod({ containers: [sh('true')] });
      await t.wait(ready);
    });
    const held = await provider.listPods({ owner: { node: t.node, cluster: 'c' } });
    expect(held).to.have.length(1).and.have.nested.property('[0].containers[0].state.running');
  });

  it('has plain manifests that apply in one command', async () => {
    expect(await cluster.runKubectl(['apply', '-f', inRepo('examples/deploy/manifests')])).to.include(
      'deployment.apps/podferry created',
    );
    await api(cluster, 'DELETE', '/apis/apps/v1/namespaces/podferry/deployments/podferry');
  });
});
