import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect } from 'chai';
import { api, inNamespace, sh, sharedCluster, startControlPlane, together, uniqueName } from '../support/index.js';

describe('the test cluster', () => {
  const it = together();
  let cluster;
  before(async () => {
    cluster = await sharedCluster();
  });

  async function whoAmI(identity) {
    const answer = await cluster.runKubectl([
      '--kubeconfig',
      await cluster.kubeconfigFor(identity),
      'auth',
      'whoami',
      '-o',
      'json',
    ]);
    return JSON.parse(answer).status.userInfo;
  }

  it('has an API server that can be stopped and started again, and leaves nothing behind', async () => {
    const own = await startControlPlane();
    const read = () =>
      api(own, 'GET', '/api/v1/namespaces/default').then(
        ({ metadata }) => metadata.uid,
        ({ message }) => message,
      );
    try {
      const uid = await read();
      await own.stopApiServer();
      expect(await read()).to.include('cannot reach the API server');
      await own.startApiServer();
      expect(await read()).to.equal(uid);
    } finally {
      await own.stop();
    }
    expect(await read()).not.to.match(/^[\w-]{36}$/);
    expect(existsSync(dirname(own.kubeconfig))).to.equal(false);
  });

  it('runs the scheduler', () =>
    inNamespace(cluster, undefined, async (t) => {
      await t.pod({ nodeSelector: { nowhere: 'true' }, containers: [sh('true')] });
      expect((await t.event('FailedScheduling')).reportingComponent).to.equal('default-scheduler');
    }));

  it('gives a kubeconfig for a user', async () => {
    const user = `system:node:${uniqueName('n')}`;
    expect(await whoAmI({ user, groups: ['system:nodes'] })).to.deep.include({
      username: user,
      groups: ['system:nodes', 'system:authenticated'],
    });
  });

  it('gives a kubeconfig for a ServiceAccount', async () => {
    expect((await whoAmI({ serviceAccount: 'default', namespace: 'default' })).username).to.equal(
      'system:serviceaccount:default:default',
    );
  });
});
