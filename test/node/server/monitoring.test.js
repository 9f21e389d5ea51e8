import { expect } from 'chai';
import { ProviderError } from 'podferry';
import { together } from '../../support/index.js';
import { withBench } from './harness.js';

const STARTED = Date.parse('2024-01-01T00:00:00Z');
const at = (seconds) => new Date(STARTED + seconds * 1000).toISOString();
const samples = async (bench, path) =>
  (await bench.get(path)).body.split('\n').filter((line) => line !== '' && !line.startsWith('#'));
const json = async (bench, path) => JSON.parse((await bench.get(path)).body);

/** Runs `work` with a way to make a pod and to set what the provider measures for each. */
function withUsage(work) {
  const measured = new Map();
  return withBench(
    { provider: { stats: async () => [...measured].map(([uid, container]) => ({ uid, containers: [container] })) } },
    (bench) =>
      work(bench, async () => {
        const name = await bench.pod();
        const { uid } = (await bench.t.get(name)).metadata;
        const use = (seconds, cpuSeconds, memoryBytes) =>
          measured.set(uid, { name: 'main', time: at(seconds), cpuSeconds, memoryBytes });
        return { name, uid, use, end: () => measured.delete(uid) };
      }),
  );
}

describe('monitoring', () => {
  const it = together(6);

  it('lists pods as the API server has them', () =>
    withBench({}, async (bench) => {
      const items = [await bench.t.get(await bench.pod()), await bench.t.get(await bench.pod())];
      expect(await json(bench, '/pods')).to.eql({ kind: 'PodList', apiVersion: 'v1', metadata: {}, items });
    }));

  it("adds the provider's series to its own, and keeps its own when those fail", () => {
    let metrics = async () => 'podferry_mine 7\n';
    return withBench({ provider: { metrics: () => metrics() } }, async (bench) => {
      expect(await samples(bench, '/metrics')).to.include.members(['podferry_ready 1', 'podferry_mine 7']);
      metrics = () => Promise.reject(new Error('the executor does not answer'));
      expect(await samples(bench, '/metrics'))
        .to.include('podferry_ready 1')
        .and.not.include('podferry_mine 7');
    });
  });

  it('gives metrics-server each series that it reads, with the time of the measurement', () =>
    withUsage(async (bench, newPod) => {
      const [pod, broken] = [await newPod(), await newPod()];
      pod.use(10, 2.5, 1000);
      broken.use(10, NaN, 1000);
      const [where, time] = [`namespace="${bench.t.name}",pod="${pod.name}"`, STARTED + 10_000];
      expect(await samples(bench, '/metrics/resource')).to.eql([
        `container_cpu_usage_seconds_total{container="main",${where}} 2.5 ${time}`,
        `container_memory_working_set_bytes{container="main",${where}} 1000 ${time}`,
        `container_start_time_seconds{container="main",${where}} ${STARTED / 1000}`,
        `pod_cpu_usage_seconds_total{${where}} 2.5 ${time}`,
        `pod_memory_working_set_bytes{${where}} 1000 ${time}`,
        `node_cpu_usage_seconds_total 2.5 ${time}`,
        `node_memory_working_set_bytes 1000 ${time}`,
      ]);
    }));

  it('gives a rate only once it has two measurements', () =>
    withUsage(async (bench, newPod) => {
      const pod = await newPod();
      pod.use(10, 2, 1000);
      expect((await json(bench, '/stats/summary')).pods[0].containers[0].cpu).to.eql({
        time: '2024-01-01T00:00:10Z',
        usageCoreNanoSeconds: 2e9,
      });
      pod.use(20, 7, 3000);
      const time = '2024-01-01T00:00:20Z';
      const use = {
        cpu: { time, usageCoreNanoSeconds: 7e9, usageNanoCores: 5e8 },
        memory: { time, workingSetBytes: 3000 },
      };
      expect(await json(bench, '/stats/summary?only_cpu_and_memory=true')).to.eql({
        node: { nodeName: bench.name, ...use },
        pods: [
          {
            podRef: { name: pod.name, namespace: bench.t.name, uid: pod.uid },
            containers: [{ name: 'main', startTime: '2024-01-01T00:00:00Z', ...use }],
            ...use,
          },
        ],
      });
    }));

  it("counts the node's CPU time once, through gaps, ends and restarts", () =>
    withUsage(async (bench, newPod) => {
      const [a, b] = [await newPod(), await newPod()];
      const total = async () => (await json(bench, '/stats/summary')).node.cpu.usageCoreNanoSeconds / 1e9;
      a.use(10, 100, 1);
      b.use(10, 5, 1);
      expect(await total()).to.equal(105);
      a.end();
      b.use(20, 6, 1);
      expect(await total()).to.equal(106);
      a.use(30, 101, 1);
      expect(await total()).to.equal(107);
      await bench.setStatus(b.name, { restartCount: 1, state: { running: { startedAt: at(35) } } });
      b.use(40, 2, 1);
      expect(await total()).to.equal(109);
    }));

  it('gives no numbers for a provider that measures nothing, and an error when measuring fails', async () => {
    for (const provider of [{}, { stats: () => Promise.reject(new ProviderError('NotSupported', 'no')) }]) {
      await withBench({ provider }, async (bench) => {
        await bench.pod();
        expect(await json(bench, '/stats/summary')).to.eql({ node: { nodeName: bench.name }, pods: [] });
        expect(await samples(bench, '/metrics/resource')).to.eql([]);
      });
    }
    await withBench({ provider: { stats: () => Promise.reject(new Error('the executor is down')) } }, async (bench) => {
      expect(await bench.get('/metrics/resource')).to.eql({ status: 500, body: 'the executor is down' });
      expect(await samples(bench, '/metrics')).to.include('podferry_provider_errors_total{method="stats"} 1');
    });
  });

  it('shows operators what the node counts', () =>
    withBench({}, async (bench) => {
      expect((await samples(bench, '/metrics')).join()).not.to.include('lease_age');
      await Promise.all([bench.pod(), bench.pod(), bench.pod({}, null, 'Pending'), bench.get('/pods', { as: {} })]);
      bench.leaseAge = 4;
      bench.metrics.podStarted(3);
      bench.metrics.tokenRetried();
      bench.metrics.apiRetried();
      expect(await samples(bench, '/metrics')).to.include.members([
        'podferry_pods{phase="Running"} 2',
        'podferry_pods{phase="Pending"} 1',
        'podferry_pods{phase="Failed"} 0',
        'podferry_lease_age_seconds 4',
        'podferry_ready 1',
        'podferry_pod_start_duration_seconds_sum 3',
        'podferry_token_retries_total 1',
        'podferry_api_retries_total 1',
        'podferry_server_refusals_total{code="401"} 1',
      ]);
    }));
});
