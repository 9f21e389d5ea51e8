import { expect } from 'chai';
import { run } from '#lib/testing/host/run.js';
import { inNamespace, sh, sharedCluster, together, uniqueName } from '../support/index.js';

describe('the test cluster', () => {
  const it = together();
  let cluster;
  before(async () => {
    cluster = await sharedCluster();
  });

  const whoAmI = async (identity) => JSON.parse(await run(cluster.kubectl, ['--kubeconfig', await cluster.kubeconfigFor(identity), 'auth', 'whoami', '-o', 'json'])).status.userInfo;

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
