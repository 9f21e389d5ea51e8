import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect } from 'chai';
import { descendantsOf, inNamespace, isAlive, launchScript, sh, sharedCluster, together, uniqueName, until } from '../support/index.js';

describe('the test cluster', () => {
  const it = together();
  let cluster;
  before(async () => {
    cluster = await sharedCluster();
  });

  async function whoAmI(identity) {
    const answer = await cluster.runKubectl(['--kubeconfig', await cluster.kubeconfigFor(identity), 'auth', 'whoami', '-o', 'json']);
    return JSON.parse(answer).status.userInfo;
  }

  it('leaves no process and no file when its parent is killed', async () => {
    const parent = launchScript("import { startTestCluster } from 'podferry/testing'; console.log(`at ${(await startTestCluster()).kubeconfig}`);");
    try {
      const [, kubeconfig] = await until(() => `a cluster: ${parent.output}`, () => /^at (.*)\n/m.exec(parent.output));
      const children = descendantsOf(parent.pid);
      expect(children).to.have.length.of.at.least(4);
      parent.kill('SIGKILL');
      await until('the cluster to go', () => !children.some(isAlive) && !existsSync(dirname(kubeconfig)));
    } finally {
      parent.kill('SIGKILL');
    }
  });

  it('runs the scheduler', () => inNamespace(cluster, undefined, async (t) => {
    await t.pod({ nodeSelector: { nowhere: 'true' }, containers: [sh('true')] });
    expect((await t.event('FailedScheduling')).reportingComponent).to.equal('default-scheduler');
  }));

  it('gives a kubeconfig for a user', async () => {
    const user = `system:node:${uniqueName('n')}`;
    expect(await whoAmI({ user, groups: ['system:nodes'] })).to.deep.include({ username: user, groups: ['system:nodes', 'system:authenticated'] });
  });

  it('gives a kubeconfig for a ServiceAccount', async () => {
    expect((await whoAmI({ serviceAccount: 'default', namespace: 'default' })).username).to.equal('system:serviceaccount:default:default');
  });
});
