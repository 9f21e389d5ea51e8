import { Agent } from 'node:https';
import axios from 'axios';
import { expect } from 'chai';
import { VirtualNode } from 'podferry';
import { MemoryProvider } from 'podferry/testing';
import { run } from '#lib/testing/host/run.js';
import { workbench } from '../cli/podferry.js';
import {
  api,
  findTool,
  freePort,
  inNamespace,
  openNamespace,
  sh,
  sharedCluster,
  sharedSandbox,
  uniqueName,
  until,
} from '../support/index.js';
import { render } from './chart.js';

const LABELS = 'namespace="podferry",job="podferry"';

async function scrapeNode(cluster, port) {
  const admin = await cluster.authority.issue({ user: 'admin', groups: ['system:masters'] });
  const httpsAgent = new Agent({ ...admin, rejectUnauthorized: false });
  return (await axios.get(`https://127.0.0.1:${port}/metrics`, { httpsAgent, proxy: false })).data;
}

/** The series of a node behind which a pod has run on Slurm. */
async function scrapeSlurmNode() {
  const sandbox = await sharedSandbox();
  await inNamespace(sandbox, sandbox.node, async (t) => {
    await t.pod({ containers: [sh('true')] });
    await t.wait(({ status }) => status.phase === 'Succeeded');
  });
  const { status } = await api(sandbox.cluster, 'GET', `/api/v1/nodes/${sandbox.node}`);
  return scrapeNode(sandbox.cluster, status.daemonEndpoints.kubeletEndpoint.Port);
}

class FailingProvider extends MemoryProvider {
  isDown = false;

  async nodeStatus() {
    if (this.isDown) throw new Error('the executor does not answer');
    return {};
  }
}

describe("the chart's monitoring", () => {
  const bench = workbench();
  let objects, rules, dashboard;
  before(async () => {
    objects = await render({ monitoring: { serviceMonitor: true, alerts: true, dashboard: true } });
    rules = objects.find(({ kind }) => kind === 'PrometheusRule').spec;
    dashboard = JSON.parse(objects.find(({ metadata }) => metadata.labels.grafana_dashboard).data['podferry.json']);
  });
  const promtool = async (...args) => run(await findTool('promtool'), args);
  const panelQueries = () => dashboard.panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));

  it("selects the node's own Service and port", () => {
    const service = objects.find(({ kind }) => kind === 'Service');
    const { selector, endpoints } = objects.find(({ kind }) => kind === 'ServiceMonitor').spec;
    expect(service.metadata.labels).to.include(selector.matchLabels);
    expect(service.spec.ports).to.eql([{ name: endpoints[0].port, port: 10250 }]);
  });

  it('has rules and queries that Prometheus accepts', async () => {
    expect(await promtool('check', 'rules', bench.write('alerts.json', rules))).to.include('5 rules found');
    const asRules = panelQueries().map((query, index) => ({
      record: `panel${index}`,
      expr: query.replaceAll('$__rate_interval', '5m'),
    }));
    const file = bench.write('panels.json', { groups: [{ name: 'panels', rules: asRules }] });
    expect(await promtool('check', 'rules', file)).to.include(`${asRules.length} rules found`);
  });

  it('raises an alert for the backend of the active process, and none for a standby', async () => {
    const series = (name, pod, value) => ({ series: `${name}{${LABELS},pod="${pod}"}`, values: `${value}+0x10` });
    const { annotations } = rules.groups[0].rules.find(({ alert }) => alert === 'PodferryBackendDown');
    const labels = { namespace: 'podferry', job: 'podferry', pod: 'a', severity: 'critical' };
    const test = {
      interval: '1m',
      input_series: [
        series('podferry_active', 'a', 1),
        series('podferry_backend_up', 'a', 0),
        series('podferry_active', 'b', 0),
        series('podferry_backend_up', 'b', 0),
      ],
      alert_rule_test: [
        { eval_time: '10m', alertname: 'PodferryNodeDown', exp_alerts: [] },
        {
          eval_time: '10m',
          alertname: 'PodferryBackendDown',
          exp_alerts: [{ exp_labels: labels, exp_annotations: annotations }],
        },
      ],
    };
    const file = bench.write('test.json', { rule_files: [bench.write('alerts.json', rules)], tests: [test] });
    expect(await promtool('test', 'rules', file)).to.include('SUCCESS');
  });

  it('uses only series that a node gives, one of which follows the backend', async () => {
    const cluster = await sharedCluster();
    const t = await openNamespace(cluster, uniqueName('scraped'));
    const provider = new FailingProvider();
    const server = { port: await freePort() };
    const node = new VirtualNode({
      name: t.node,
      kubeconfig: cluster.kubeconfig,
      address: '127.0.0.1',
      server,
      provider,
    });
    const scrape = () => scrapeNode(cluster, server.port);
    const scrapeWith = (line) => until(line, async () => (await scrape()).split('\n').includes(line));
    await node.start();
    try {
      await t.pod({ containers: [sh('true')] });
      await scrapeWith('podferry_pods{phase="Running"} 1');
      await scrapeWith('podferry_backend_up 1');
      provider.isDown = true;
      await scrapeWith('podferry_backend_up 0');
      await scrapeWith('podferry_active 1');

      const given = `${await scrape()}${await scrapeSlurmNode()}`.match(/^\w+/gm);
      const queries = [...rules.groups[0].rules.map(({ expr }) => expr), ...panelQueries()];
      expect(given).to.include.members(queries.join(' ').match(/\w+(?=\{)/g));
    } finally {
      await node.stop();
      await api(cluster, 'DELETE', `/api/v1/nodes/${t.node}`);
    }
  });
});
