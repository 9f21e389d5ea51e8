import { randomBytes } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'chai';
import { api, ended, main, mount, openNamespace, ready, sh, startSandbox, until } from '../../support/index.js';
import { condition } from './harness.js';

const HELD = { finalizers: ['example.com/hold'] };
const QUEUED = { annotations: { 'slurm-job.vk.io/flags': '--begin=now+3600' } };
const AWAIT_RELEASE = 'until [ -f /host/release ]; do sleep 0.2; done';

/** A figure of a process's memory, such as `VmRSS`, in MB. */
async function megabytes(pid, field) {
  const status = await readFile(`/proc/${pid}/status`, 'utf8');
  return Number(new RegExp(`^${field}:\\s*(\\d+)`, 'm').exec(status)[1]) / 1000;
}

describe('on Slurm, through the link', function () {
  this.timeout(240_000);
  let sandbox, t;

  /** Each start is written to a ledger on the host, outside the product. */
  function submit(name, script, metadata) {
    const container = sh(`echo ${name} >> /host/ledger; ${script}`, { volumeMounts: [mount('host', '/host')] });
    const volumes = [{ name: 'host', hostPath: { path: sandbox.hostDir } }];
    return t.pod({ terminationGracePeriodSeconds: 200, volumes, containers: [container] }, { name, ...metadata });
  }

  const ledger = async () =>
    (await readFile(join(sandbox.hostDir, 'ledger'), 'utf8').catch(() => '')).split('\n').filter(Boolean).sort();
  const jobs = async (states = 'all') =>
    (await sandbox.slurm.run('squeue', ['--noheader', `--states=${states}`, '--format=%i']))
      .split('\n')
      .filter(Boolean);
  const nodeCondition = async (type) =>
    condition(await api(sandbox.cluster, 'GET', `/api/v1/nodes/${sandbox.node}`), type).status;

  before(async () => {
    sandbox = await startSandbox({
      provider: 'slurm',
      slurmSettings: { KillWait: 2, MinJobAge: 2, MessageTimeout: 2 },
    });
    t = await openNamespace(sandbox);
  });

  after(() => sandbox?.stop());

  it('a Secret of 1 MB in 60 pods costs the node under 100 MB more, at its peak', async () => {
    const own = await openNamespace(sandbox);
    const isQueued = (pod) => condition(pod, 'podferry/HandedOver')?.message?.includes('Slurm job');
    await own.pod({ containers: [sh('true')] }, QUEUED);
    await own.wait(isQueued);
    await own.create('secrets', 'large', { data: { key: randomBytes(1e6).toString('base64') } });
    const before = await megabytes(sandbox.nodePid, 'VmRSS');

    const volumes = [{ name: 'large', secret: { secretName: 'large' } }];
    const spec = { volumes, containers: [sh('true', { volumeMounts: [mount('large', '/large')] })] };
    const names = Array.from({ length: 60 }, (_, index) => `p${index}`);
    await Promise.all(names.map((name) => own.pod(spec, { name, ...QUEUED })));
    for (const name of names) await own.wait(isQueued, name);
    expect((await megabytes(sandbox.nodePid, 'VmHWM')) - before).to.be.below(100);

    await own.close();
    await until('Slurm to forget their jobs', async () => (await jobs()).length === 0);
  });

  it('queued, running and terminating pods run once to their exit codes, despite kills and an outage', async () => {
    await submit('running', `${AWAIT_RELEASE}; exit 3`);
    await submit(
      'terminating',
      `trap '${AWAIT_RELEASE}; exit 4' TERM; touch /host/trapped; while :; do sleep 0.2; done`,
      HELD,
    );
    await submit('forced', 'while :; do sleep 0.2; done');
    await Promise.all(['running', 'terminating', 'forced'].map((name) => t.wait(ready, name)));
    await until('the trap', () => readFile(join(sandbox.hostDir, 'trapped')).catch(() => false));
    await submit('queued', 'exit 5', QUEUED);
    await until('four jobs', async () => (await jobs()).length === 4);
    await t.remove('pods', 'terminating');

    await sandbox.slurm.stopController();
    await until('scheduling to stop', async () => (await nodeCondition('podferry/BackendUnavailable')) === 'True');
    expect([await nodeCondition('Ready'), ready(await t.get('running'))]).to.deep.equal(['True', true]);
    await submit('late', 'exit 6', QUEUED);
    const killed = [sandbox.nodePid, sandbox.executorPid];
    for (const pid of killed) process.kill(pid, 'SIGKILL');
    await t.remove('pods', 'forced', { gracePeriodSeconds: 0 });
    await until('both to be back', () => !killed.includes(sandbox.nodePid) && !killed.includes(sandbox.executorPid));

    await sandbox.slurm.startController();
    await until("the forced pod's job to go, and the late one to come", async () => {
      const names = await sandbox.slurm.run('squeue', ['--noheader', '--format=%j']);
      return names.includes('late') && !names.includes('forced');
    });
    // Frozen, the executor hears of these ends only after Slurm has forgotten the jobs.
    process.kill(sandbox.executorPid, 'SIGSTOP');
    await writeFile(join(sandbox.hostDir, 'release'), '');
    for (const id of await jobs('pending'))
      await sandbox.slurm.run('scontrol', ['update', `JobId=${id}`, 'StartTime=now']);
    await until('Slurm to forget them', async () => (await jobs()).length === 0).finally(() =>
      process.kill(sandbox.executorPid, 'SIGKILL'),
    );

    const names = ['late', 'queued', 'running', 'terminating'];
    const exitCodes = await Promise.all(
      names.map(async (name) => main(await t.wait(ended, name)).state.terminated.exitCode),
    );
    expect(exitCodes).to.deep.equal([6, 5, 3, 4]);
    expect(await ledger()).to.deep.equal(['forced', ...names]);
    await until('scheduling to resume', async () => (await nodeCondition('podferry/BackendUnavailable')) === 'False');
  });
});
