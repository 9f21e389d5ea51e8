import { readFileSync } from 'node:fs';
import { expect } from 'chai';
import { main, ready, until } from '../support/index.js';
import { objectsIn, helm, CHART } from '../deploy/chart.js';
import { exec, expectPage, inNetwork, serve, standIns, startServer } from './site.js';

/**
 * Opens a connection to an echo server from inside a pod. What is appended to /tmp/say goes out; answers go to
 * /tmp/heard.
 */
const converse = (address) =>
  `touch /tmp/say /tmp/heard; (tail -f /tmp/say | (nc ${address} 7000; echo closed) > /tmp/heard) > /dev/null 2>&1 &`;

async function expectEcho(t, pod, word, heard = word) {
  await until('exec', async () => (await exec(t, pod, `echo ${word} >> /tmp/say`)).code === 0);
  await until(`"${heard}" in ${pod}`, async () => (await exec(t, pod, 'cat /tmp/heard')).stdout.includes(heard));
}

describe('the cluster network', function () {
  this.timeout(300_000);

  it(
    'outlives restarts of the node, the executor and a stand-in, with connections inside the site unbroken',
    inNetwork(async (t, sandbox) => {
      const echoing = { script: `${serve('0.0.0.0:80')}; nc -ll -p 7000 -e cat & :` };
      const [remote, real] = await Promise.all([
        startServer(t, 'remote', {}, echoing),
        startServer(t, 'real', { nodeName: sandbox.clusterNode }),
        t.create('services', 'remote', { spec: { selector: { app: 'remote' }, ports: [{ port: 80 }] } }),
      ]);
      const talking = { script: `${serve('0.0.0.0:80')}; ${converse(remote)} :` };
      await Promise.all([startServer(t, 'peer', {}, talking), exec(t, 'real', converse(remote))]);
      await Promise.all(['peer', 'real'].map((pod) => expectEcho(t, pod, 'before')));

      for (const role of ['executorPid', 'nodePid']) {
        const pid = sandbox[role];
        process.kill(pid, 'SIGKILL');
        await until(`a new ${role}`, () => sandbox[role] !== pid);
        await expectPage(t, 'real', remote, 'remote');
        await expectPage(t, 'remote', real, 'real');
        await expectEcho(t, 'peer', role);
      }
      await expectEcho(t, 'real', 'after', 'closed');
      expect(await standIns(t)).to.have.length(2);

      const standIn = (await standIns(t)).find(({ status }) => status.podIP === remote);
      await t.remove('pods', standIn.metadata.name);
      const moved = await t.wait((pod) => pod.status.podIP && pod.status.podIP !== remote && ready(pod), 'remote');
      expect((await t.event('PodIPChanged')).message).to.include(remote);
      await expectPage(t, 'real', 'remote', 'remote');
      await expectPage(t, 'remote', real, 'real');
      await expectPage(t, 'peer', moved.status.podIP, 'remote');
      await expectEcho(t, 'peer', 'moved');
      expect(main(moved).restartCount).to.equal(0);
    }),
  );

  it(
    "is served by the chart's own pod, on a real kubelet",
    inNetwork(async (t, sandbox) => {
      const url = sandbox.executorUrl.replace('127.0.0.1', '198.18.0.1');
      const values = {
        token: readFileSync(sandbox.executorTokenFile, 'utf8'),
        network: { enabled: true },
        config: {
          provider: { options: { url } },
          node: { name: 'from-chart', namespaces: [t.name], network: { mode: 'cluster', ranges: ['198.18.0.0/15'] } },
        },
      };
      const items = objectsIn(await helm(['template', 'second', CHART, '--namespace', t.name], values));
      const applied = await t.kubectl(['apply', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
      expect(applied.code, applied.stderr).to.equal(0);
      await until('its Node', () => t.api('GET', '/api/v1/nodes/from-chart'));
      const [remote, real] = await Promise.all([
        startServer(t, 'remote', { nodeName: 'from-chart' }),
        startServer(t, 'real', { nodeName: sandbox.clusterNode }),
      ]);
      await expectPage(t, 'real', remote, 'remote');
      await expectPage(t, 'remote', real, 'real');
    }),
  );
});
