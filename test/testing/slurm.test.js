import { userInfo } from 'node:os';
import { expect } from 'chai';
import { Account } from '#lib/testing/host/account.js';
import { Workspace } from '#lib/testing/host/workspace.js';
import { inNamespace, launch, mount, ORDINARY_ACCOUNT, sh, sharedSandbox, together } from '../support/index.js';

describe("the sandbox's Slurm", function () {
  this.timeout(240_000);
  const it = together();

  it('runs jobs as an ordinary account, also for root', async () => {
    const sandbox = await sharedSandbox();
    await inNamespace(sandbox, undefined, async (t) => {
      await t.pod({ containers: [sh('echo up; exec sleep 600')] });
      await t.logged(/up/);
      const jobs = await sandbox.slurm.run('squeue', ['--noheader', '--format=%u']);
      expect(jobs.split('\n')).to.include(ORDINARY_ACCOUNT ?? userInfo().username);
    });
  });

  it("has the node's StorageClass as the default", async () => {
    await inNamespace(await sharedSandbox(), undefined, async (t) => {
      const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
      await t.create('persistentvolumeclaims', 'data', { spec });
      const volumes = [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }];
      const containers = [sh('echo kept > /data/file; cat /data/file', { volumeMounts: [mount('data', '/data')] })];
      expect(await t.output({ nodeName: undefined, volumes, containers })).to.deep.equal({
        phase: 'Succeeded',
        log: 'kept\n',
      });
    });
  });

  it('gives each task its PMIx rank', async () => {
    const { slurm } = await sharedSandbox();
    const ranks = await slurm.run('srun', ['--mpi=pmix', '--nodes=2', 'printenv', 'PMIX_RANK']);
    expect(ranks.trim().split('\n').sort()).to.deep.equal(['0', '1']);
  });

  it('starts where 127.0.0.1 is the only address', async () => {
    const code = `import { startSlurm } from '#lib/testing/sandbox/slurm.js';
      const slurm = await startSlurm();
      console.log(await slurm.run('sinfo', ['--noheader', '--format=%T']));
      await slurm.stop();`;
    const script = 'PATH=$PATH:/usr/sbin; ip link set lo up && exec "$0" --input-type=module --eval "$1"';
    const namespaces = process.getuid() === 0 ? ['--net'] : ['--net', '--map-root-user'];
    const child = launch('unshare', [...namespaces, 'sh', '-c', script, process.execPath, code]);
    expect(await child.exited, child.output).to.equal(0);
    expect(child.output).to.include('idle');
  });

  it('says why it cannot use an account', async () => {
    const workspace = await Workspace.open('account');
    const failure = await Account.open('no-such-account', { workspace }).catch((error) => error.message);
    await workspace.close();
    expect(failure).to.match(process.getuid() === 0 ? /no account "no-such-account"/ : /only root/);
  });
});
