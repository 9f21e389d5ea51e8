import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { KubeClient } from '#lib/node/kube/client.js';
import { run } from '#lib/testing/host/run.js';
import {
  api,
  descendantsOf,
  IDLE,
  isAlive,
  launchCli,
  mount,
  openNamespace,
  ready,
  sh,
  tempDir,
  until,
} from '../support/index.js';

/** Runs the `sandbox` command for the enclosing `describe`. */
function sandboxCommand(provider, dir) {
  const file = join(dir, 'sandbox.json');
  const read = () => existsSync(file) && JSON.parse(readFileSync(file, 'utf8'));
  const running = { file, read };
  before(async () => {
    running.child = launchCli(['sandbox', '--provider', provider, '--dir', dir]);
    await until(
      () => `the sandbox: ${running.child.output}`,
      () => running.child.hasExited || running.child.output.includes('is Ready'),
      300_000,
    );
    expect(running.child.output).to.include('export KUBECONFIG=');
    running.facts = read();
    running.cluster = { ...running.facts, client: new KubeClient({ kubeconfig: running.facts.kubeconfig }) };
    running.t = await openNamespace(running.cluster);
  });
  after(async () => {
    running.cluster?.client.close();
    running.child.kill('SIGTERM');
    await running.child.exited;
  });
  return running;
}

async function killAndAwaitSuccessor({ read }, key) {
  const pid = read()[key];
  process.kill(pid, 'SIGKILL');
  const successor = await until(`a new ${key}`, () => read()[key] !== pid && read()[key]);
  expect(isAlive(successor)).to.equal(true);
}

describe('the Slurm sandbox, in a long path with spaces', function () {
  this.timeout(360_000);
  const sandbox = sandboxCommand('slurm', join(tempDir(), `a folder's ${'long '.repeat(25)}name`));
  const slurm = (command, ...args) =>
    run(join(sandbox.facts.slurmBin, command), args, { env: { ...process.env, SLURM_CONF: sandbox.facts.slurmConf } });

  it('writes what it promises to sandbox.json', async () => {
    const { facts } = sandbox;
    expect(facts).to.have.all.keys(
      'kubeconfig',
      'kubectl',
      'node',
      'nodePid',
      'executorPid',
      'executorUrl',
      'executorTokenFile',
      'slurmConf',
      'slurmBin',
      'apptainer',
      'busyboxImage',
      'hostDir',
    );
    const ping = async (token) =>
      (await fetch(`${facts.executorUrl}/pinglink`, { method: 'POST', headers: { authorization: `Bearer ${token}` } }))
        .status;
    expect([await ping(readFileSync(facts.executorTokenFile, 'utf8')), await ping('stranger')]).to.deep.equal([
      200, 401,
    ]);
    const env = { PATH: `${dirname(facts.apptainer)}:${process.env.PATH}` };
    expect(await run(facts.apptainer, ['exec', '--userns', facts.busyboxImage, 'echo', 'hi'], { env })).to.equal(
      'hi\n',
    );
  });

  it('has two large nodes with GPUs in two partitions, behind one tainted Node', async () => {
    expect((await slurm('sinfo', '--noheader', '--format=%P %D %c %m %G')).trim().split('\n')).to.deep.equal([
      'main* 2 64 204800 gpu:2',
      'gpu 2 64 204800 gpu:2',
    ]);
    const { spec, status } = await api(sandbox.cluster, 'GET', `/api/v1/nodes/${sandbox.facts.node}`);
    expect(spec.taints.map(({ key }) => key)).to.deep.equal(['virtual-node.interlink/no-schedule']);
    expect(status.allocatable).to.include({ cpu: '128', 'nvidia.com/gpu': '4' });
  });

  it('schedules a large GPU pod with a hostPath, which outlives the node and the executor', async () => {
    const { t, facts } = sandbox;
    await t.pod(
      {
        nodeName: undefined,
        tolerations: [{ key: 'virtual-node.interlink/no-schedule', operator: 'Exists' }],
        volumes: [{ name: 'host', hostPath: { path: facts.hostDir } }],
        containers: [
          sh(`echo ran >> /host/starts; echo up; ${IDLE}`, {
            image: facts.busyboxImage,
            volumeMounts: [mount('host', '/host')],
            resources: { requests: { cpu: '4', memory: '20Gi' }, limits: { cpu: '48', memory: '150Gi' } },
          }),
        ],
      },
      { annotations: { 'slurm-job.vk.io/flags': '-p gpu --gres=gpu:1 --ntasks-per-node=1 --nodes=1 --time=00:55:00' } },
    );
    await t.logged(/up/);
    await killAndAwaitSuccessor(sandbox, 'executorPid');
    await killAndAwaitSuccessor(sandbox, 'nodePid');
    expect(await t.logs()).to.equal('up\n');
    expect(readFileSync(join(facts.hostDir, 'starts'), 'utf8')).to.equal('ran\n');
  });

  it('ends its jobs and everything else when its process group is interrupted', async () => {
    const { child, facts } = sandbox;
    const pidFile = join(facts.hostDir, 'job-pid');
    await slurm('sbatch', `--chdir=${facts.hostDir}`, '--wrap=trap "" TERM; echo $$ > job-pid; exec sleep 600');
    const job = await until('the job', () => existsSync(pidFile) && Number(readFileSync(pidFile, 'utf8')));
    const processes = [job, ...descendantsOf(child.pid)];
    process.kill(-child.pid, 'SIGINT');
    child.kill('SIGINT');
    expect(await child.exited).to.equal(0);
    await until(
      () => `${processes.filter(isAlive)} to end`,
      () => !processes.some(isAlive),
      10_000,
    );
    expect([sandbox.file, facts.slurmConf, facts.kubeconfig, facts.executorTokenFile].filter(existsSync)).to.deep.equal(
      [],
    );
  });
});

describe('the process sandbox', function () {
  this.timeout(360_000);
  const sandbox = sandboxCommand('process', tempDir());

  it('leaves no daemon and no pod running even when it is killed', async () => {
    const { t, child, facts } = sandbox;
    await t.pod({ containers: [sh('trap "" TERM; sleep 600 & echo "pid $!."; wait')] });
    const pod = Number(/pid (\d+)/.exec(await t.logged(/pid \d+\./))[1]);
    const processes = [pod, ...descendantsOf(child.pid)];
    process.kill(-child.pid, 'SIGKILL');
    await until(
      () => `${processes.filter(isAlive)} to end`,
      () => !processes.some(isAlive) && !existsSync(facts.kubeconfig),
    );
  });
});

describe('the memory sandbox, in a folder that was used before', function () {
  this.timeout(360_000);
  const dir = tempDir();
  before(() => {
    mkdirSync(join(dir, 'sandbox-state/logs'), { recursive: true });
    for (const file of ['sandbox.json', 'sandbox-state/node.json', 'mine'])
      writeFileSync(join(dir, file), '{"node": "stale"}');
  });
  const sandbox = sandboxCommand('memory', dir);

  it('runs pods at once, has room for 20,000, and keeps the files of others', async () => {
    const { t, facts, cluster } = sandbox;
    await t.pod({ nodeName: undefined, initContainers: [sh('true', { name: 'first' })], containers: [sh('true')] });
    await t.wait(ready);
    expect(await t.logs()).to.equal('main started\n');
    expect((await api(cluster, 'GET', `/api/v1/nodes/${facts.node}`)).status.allocatable.pods).to.be.oneOf([
      '20000',
      '20k',
    ]);
    expect(existsSync(join(dir, 'mine'))).to.equal(true);
  });

  it('keeps its pods running, with their status unwritten, when the node is killed', async () => {
    const { t } = sandbox;
    await t.pod({ initContainers: [sh('true', { name: 'first' })], containers: [sh('true')] }, { name: 'kept' });
    const before = await t.wait(ready, 'kept');
    await killAndAwaitSuccessor(sandbox, 'nodePid');
    await t.logged(/main started/, 'main', 'kept');
    await t.pod({ containers: [sh('true')] }, { name: 'later' });
    await t.wait(ready, 'later');
    expect(await t.get('kept')).to.deep.equal(before);
  });

  it('runs the node without the rights of an administrator', async () => {
    const { kubeconfig } = JSON.parse(readFileSync(join(dir, 'sandbox-state/node.json'), 'utf8')).node;
    expect((await sandbox.t.kubectl(['--kubeconfig', kubeconfig, 'auth', 'can-i', 'create', 'pods'])).stdout).to.equal(
      'no\n',
    );
  });

  it('refuses a second sandbox in the same folder, and is not disturbed by it', async () => {
    const facts = sandbox.read();
    const second = launchCli(['sandbox', '--provider', 'memory', '--dir', dir]);
    expect(await second.exited).to.equal(1);
    expect(second.output).to.include('another sandbox is running');
    expect(sandbox.read()).to.deep.equal(facts);
  });
});
