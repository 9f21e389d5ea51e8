import { expect } from 'chai';
import { main, ready, until } from '../support/index.js';
import { createService, exec, expectPage, inNetwork, SERVE_AND_ECHO, standIns, startServer } from './site.js';

/** Opens a connection from a pod to an echo server. It lives in the pod, and so needs no open `kubectl exec`. */
async function converse(t, pod, host) {
  const [said, heard] = [`/tmp/said-${host}`, `/tmp/heard-${host}`];
  const talk = `tail -f ${said} | (nc ${host} 7000; echo closed) > ${heard}`;
  await exec(t, pod, `touch ${said} ${heard}; (${talk}) > /dev/null 2>&1 &`);
  return async (word, answer = word) => {
    await until('exec', async () => (await exec(t, pod, `echo ${word} >> ${said}`)).code === 0);
    const isHeard = async () => (await exec(t, pod, `cat ${heard}`)).stdout.includes(answer);
    await until(`"${answer}" from ${host} in ${pod}`, isHeard);
  };
}

describe('the cluster network', function () {
  this.timeout(400_000);

  it(
    'outlives restarts of the node, the executor and a stand-in, with connections inside the site unbroken',
    inNetwork(async (t, sandbox) => {
      const ports = [80, 7000].map((port) => ({ name: `p${port}`, port }));
      const [remote, real] = await Promise.all([
        startServer(t, 'remote', {}, { script: SERVE_AND_ECHO }),
        startServer(t, 'real', { nodeName: sandbox.clusterNode }),
        startServer(t, 'peer'),
        createService(t, 'remote', ports),
      ]);
      const expectBothWays = () =>
        Promise.all([expectPage(t, 'real', 'remote', 'remote'), expectPage(t, 'remote', real, 'real')]);
      await Promise.all([expectBothWays(), expectPage(t, 'peer', 'remote', 'remote')]);
      const fromCluster = await converse(t, 'real', remote);
      const atSite = await Promise.all([remote, 'remote'].map((host) => converse(t, 'peer', host)));
      const expectEchoes = (word) => Promise.all(atSite.map((expectEcho) => expectEcho(word)));
      await Promise.all([fromCluster('before'), expectEchoes('before')]);

      for (const role of ['executorPid', 'nodePid']) {
        const pid = sandbox[role];
        process.kill(pid, 'SIGKILL');
        await until(`a new ${role}`, () => sandbox[role] !== pid);
        await expectBothWays();
        await expectEchoes(role);
      }
      await fromCluster('after', 'closed');
      expect(await standIns(t)).to.have.length(2);

      const { name } = (await standIns(t)).find(({ status }) => status.podIP === remote).metadata;
      await exec(t, name, 'kill 1');
      await t.wait((pod) => ready(pod) && pod.status.containerStatuses[0].restartCount === 1, name);
      await expectBothWays();
      expect((await t.get('remote')).status.podIP).to.equal(remote);

      await t.remove('pods', name);
      const moved = await t.wait((pod) => pod.status.podIP && pod.status.podIP !== remote && ready(pod), 'remote');
      expect((await t.event('PodIPChanged')).message).to.include(remote);
      await expectBothWays();
      await expectPage(t, 'peer', moved.status.podIP, 'remote');
      await expectPage(t, 'remote', (await t.get('peer')).status.podIP, 'peer');
      await expectEchoes('moved');
      expect(main(moved).restartCount).to.equal(0);
    }),
  );
});
