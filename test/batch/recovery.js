import { existsSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { IDLE, launch, launchScript, until } from '../support/index.js';
import { idOf, isDone, isRunning, mainOf, onSite, OWNER, podOf } from '../slurm/site.js';

const HELD = { annotations: { flags: '--hold' } };
const UNTIL_GO = 'until [ -e /shared/go ]; do sleep 0.1; done';
const TIMED_OUT =
  'echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2; exit 1';

const go = (site) => writeFileSync(join(site.shared, 'go'), '');
const pathOf = (site, pod) =>
  join(site.options.directory, 'pods', readdirSync(join(site.options.directory, 'pods'))[0], pod.uid);
const forgotten = (site, id) =>
  until(
    'Slurm to forget the job',
    async () => !(await site.slurm.run('squeue', ['-h', '-t', 'all', '-o', '<%A>'])).includes(`<${id}>`),
  );

/** Has an executor of its own create the pod. The script injected into sbatch kills it with `kill -9 $PPID`. */
async function createAndDie(site, pod) {
  const executor = launchScript(
    `
    import { SlurmProvider } from 'podferry/slurm';
    const [options, pod, owner] = JSON.parse(process.env.INPUT);
    await new SlurmProvider(options).createPod(pod, { owner, signal: new AbortController().signal, event() {} });
  `,
    { INPUT: JSON.stringify([site.options, pod, OWNER]) },
  );
  expect(await executor.exited, executor.output).to.equal('SIGKILL');
  site.inject('sbatch');
}

async function expectOneRun(site, pod, exitCode = 0) {
  const report = await site.wait(pod, isDone);
  expect([mainOf(report).terminated?.exitCode, report.failure]).to.eql([exitCode, undefined]);
  await until('its jobs to end', async () => (await site.jobs(pod)).length === 0);
  expect(site.runs(pod)).to.equal(1);
}

export function recoveryCases(it) {
  it(
    'when the executor is killed just before sbatch submits',
    onSite({}, async (site) => {
      const pod = site.counted();
      site.inject('sbatch', 'kill -9 $PPID; exit 1');
      await createAndDie(site, pod);
      await site.wait(pod, ({ waiting }) => waiting?.reason === 'SubmissionInDoubt');
      await expectOneRun(site, pod);
    }),
  );

  it(
    'when it is killed there, and each later one lives for only a few queries',
    onSite({}, async (site) => {
      const pod = site.counted();
      site.inject('sbatch', 'kill -9 $PPID; exit 1');
      await createAndDie(site, pod);
      const isSubmitted = () => site.calls('sbatch').length > 1;
      await until('a second sbatch', async () => {
        await site.provider.close();
        site.start();
        const asked = site.calls('squeue').length;
        await site.wait(pod, () => isSubmitted() || site.calls('squeue').length > asked + 4);
        return isSubmitted();
      });
      await expectOneRun(site, pod);
    }),
  );

  it(
    'when it is killed between sbatch and recording the id, and Slurm then forgets the job',
    onSite({}, async (site) => {
      const pod = site.counted({ script: 'exit 42' });
      site.inject('sbatch', '$REAL "$@" > $HERE/id; kill -9 $PPID; exit');
      await createAndDie(site, pod);
      await forgotten(site, readFileSync(join(site.dir, 'id'), 'utf8').trim());
      await site.create(pod);
      await expectOneRun(site, pod, 42);
      expect(site.calls('sbatch')).to.have.length(1);
    }),
  );

  it(
    'when it is killed there with the job still queued, which the next executor adopts',
    onSite({}, async (site) => {
      const pod = site.counted(HELD);
      site.inject('sbatch', '$REAL "$@"; kill -9 $PPID; exit');
      await createAndDie(site, pod);
      await site.slurm.run('scontrol', ['release', idOf(await site.wait(pod, idOf))]);
      await expectOneRun(site, pod);
      expect(site.calls('sbatch')).to.have.length(1);
    }),
  );

  it(
    'when sbatch times out after the job was accepted, and squeue fails too',
    onSite({}, async (site) => {
      site.inject('sbatch', `$REAL "$@"; touch $HERE/accepted; ${TIMED_OUT}`);
      site.inject('squeue', '[ ! -e $HERE/accepted ] || exit 1');
      const pod = await site.create(site.counted(HELD));
      const asked = site.calls('squeue').length;
      await until('squeue to fail for a while', () => site.calls('squeue').length > asked + 3);
      site.inject('squeue');
      await site.slurm.run('scontrol', ['release', idOf(await site.wait(pod, idOf))]);
      await expectOneRun(site, pod);
      expect(site.calls('sbatch')).to.have.length(1);
    }),
  );

  it(
    'when the queue is full for a while, which the pod shows',
    onSite({}, async (site) => {
      site.inject('sbatch', 'echo "sbatch: error: Slurm job queue full, sleeping and retrying" >&2; exec sleep 600');
      const pod = await site.create(site.counted());
      await site.wait(pod, ({ waiting }) => waiting?.message.includes('queue full'));
      site.inject('sbatch');
      await expectOneRun(site, pod);
    }),
  );

  const TWICE = 'cat > $HERE/script; $REAL "$@" < $HERE/script > /dev/null; exec $REAL "$@" < $HERE/script';

  it(
    'when its job is submitted twice and both start',
    onSite({}, async (site) => {
      site.inject('sbatch', TWICE);
      await expectOneRun(site, await site.create(site.counted({ script: 'sleep 3' })));
    }),
  );

  it(
    'when its job is queued twice: either may start, and the other is then cancelled',
    onSite({}, async (site) => {
      site.inject('sbatch', TWICE);
      const pod = await site.create(site.counted(HELD));
      await site.wait(pod, idOf);
      const asked = site.calls('squeue').length;
      await site.wait(pod, () => site.calls('squeue').length > asked + 2);
      const jobs = await site.jobs(pod);
      expect(jobs).to.have.length(2);
      await site.slurm.run('scontrol', ['release', String(Math.max(...jobs.map(({ id }) => Number(id))))]);
      await expectOneRun(site, pod);
    }),
  );

  it(
    'with two executors on one directory',
    onSite({}, async (site) => {
      const providers = [site.provider, site.start()];
      const pods = Array.from({ length: 4 }, () => site.counted());
      await Promise.all(pods.flatMap((pod) => providers.map((provider) => provider.createPod(pod, site.ctx()))));
      for (const pod of pods) await expectOneRun(site, pod);
      expect(site.calls('sbatch')).to.have.length(pods.length);
      for (const pod of pods) await site.delete(pod);
      expect(await providers[0].listPods(site.ctx())).to.eql([]);
    }),
  );

  it(
    "and not at all after deletePod, even for another executor's late createPod",
    onSite({}, async (site) => {
      const pod = site.counted();
      await site.delete(pod);
      site.start();
      expect(await site.create(pod).catch((error) => error)).to.include({ code: 'Rejected' });
      expect([await site.report(pod), site.calls('sbatch')]).to.eql([undefined, []]);
    }),
  );

  it(
    'and not at all when it is deleted while sbatch runs',
    onSite({}, async (site) => {
      site.inject('sbatch', 'until [ -e $HERE/shared/go ]; do sleep 0.1; done');
      const pod = site.counted(HELD);
      const creating = site.create(pod);
      await until('sbatch', () => site.calls('sbatch').length > 0);
      const deleting = site.delete(pod);
      await site.wait(pod, isDone);
      go(site);
      await Promise.all([creating, deleting]);
      expect([await site.jobs(), await site.report(pod)]).to.eql([[], undefined]);
    }),
  );

  it(
    'and is kept until its job is really cancelled',
    onSite({}, async (site) => {
      const pod = await site.create(site.counted(HELD));
      await site.wait(pod, idOf);
      site.inject('scancel', 'echo "scancel: error: Unable to contact slurm controller" >&2; exit 1');
      expect((await site.delete(pod).catch((error) => error)).message).to.match(
        /cannot cancel Slurm job \d+: .*Unable to contact/,
      );
      expect(await site.report(pod)).to.include({ uid: pod.uid });
      site.inject('scancel');
      await site.delete(pod);
      expect(await site.jobs()).to.eql([]);
    }),
  );

  it(
    "and has its stray job cancelled, but not another owner's",
    onSite({}, async (site) => {
      const others = [
        { ...OWNER, node: 'other' },
        { ...OWNER, cluster: 'other' },
      ];
      const [pod, neighbour] = [await site.create(podOf(HELD)), await site.create(podOf(HELD))];
      await site.wait(pod, idOf);
      const [{ path }] = await site.jobs(pod);
      for (const owner of others) await site.create(pod, owner);
      await until('four jobs', async () => (await site.jobs()).length === 4);
      await site.provider.close();
      rmSync(path, { recursive: true });
      site.start();
      expect((await site.provider.listPods(site.ctx())).map(({ uid }) => uid)).to.eql([neighbour.uid]);
      await site.delete(pod);
      await until('the stray job to go', async () => (await site.jobs()).every((job) => job.path !== path));
      expect(await site.jobs()).to.have.length(3);
    }),
  );

  it(
    'and keeps its state while squeue fails or prints nothing',
    onSite({}, async (site) => {
      const [running, queued] = [await site.create(site.counted({ script: UNTIL_GO })), await site.create(podOf(HELD))];
      await site.wait(running, isRunning);
      for (const fault of ['exit 1', 'exit 0']) {
        site.inject('squeue', fault);
        const asked = site.calls('squeue').length;
        await until('squeue to be asked', () => site.calls('squeue').length > asked + 2);
        expect(await site.report(queued))
          .to.include({ done: false })
          .and.nested.include({ 'waiting.reason': 'BatchSystemUnavailable' });
      }
      go(site);
      await expectOneRun(site, running);
    }),
  );

  it(
    'and waits for a final status that the file system shows late',
    onSite({}, async (site) => {
      const pod = await site.create(site.counted({ script: `${UNTIL_GO}; exit 5` }));
      await site.wait(pod, isRunning);
      await site.provider.close();
      const status = join(pathOf(site, pod), 'status.json');
      const stale = readFileSync(status);
      go(site);
      await until('the job to end', async () => (await site.jobs()).length === 0);
      renameSync(status, `${status}.late`);
      writeFileSync(status, stale);
      site.start();
      const asked = site.calls('squeue').length;
      await site.wait(pod, () => site.calls('squeue').length > asked + 1);
      renameSync(`${status}.late`, status);
      await expectOneRun(site, pod, 5);
    }),
  );

  it(
    'and fails, without a second run, when its runner is killed and Slurm forgets the job',
    onSite({}, async (site) => {
      const pod = await site.create(site.counted({ script: IDLE }));
      const id = idOf(await site.wait(pod, () => site.runs(pod) === 1));
      await site.provider.close();
      process.kill(JSON.parse(readFileSync(join(pathOf(site, pod), 'claim.json'))).pid, 'SIGKILL');
      await forgotten(site, id);
      site.start();
      await site.create(pod);
      expect((await site.wait(pod, isDone)).failure).to.include({ reason: 'JobLost' });
      expect([site.runs(pod), site.calls('sbatch').length, existsSync(join(pathOf(site, pod), 'secret'))]).to.eql([
        1,
        1,
        false,
      ]);
    }),
  );

  it(
    'and gets the reason of a forgotten job from its output, or from sacct, which a restart does not change',
    onSite({}, async (site) => {
      const [running, queued] = [await site.create(podOf({ script: IDLE })), await site.create(podOf(HELD))];
      const ids = [idOf(await site.wait(running, isRunning)), idOf(await site.wait(queued, idOf))];
      await site.provider.close();
      await site.slurm.run('scancel', ids);
      for (const id of ids) await forgotten(site, id);
      site.inject('sacct', `echo "${ids[1]}|DEADLINE|None assigned|${pathOf(site, queued)}"; exit`);
      for (const restart of [1, 2]) {
        site.start();
        expect((await site.wait(running, isDone)).failure.reason, `start ${restart}`).to.equal('Cancelled');
        expect((await site.wait(queued, isDone)).failure.reason, `start ${restart}`).to.equal('DeadlineExceeded');
        site.inject('sacct');
      }
    }),
  );

  it(
    'and can be stopped and deleted when nothing can be written, as on a full disk, where a new pod is refused whole',
    onSite({}, async (site) => {
      const pods = [await site.create(podOf({ script: IDLE })), await site.create(podOf(HELD)), podOf()];
      await Promise.all([site.wait(pods[0], isRunning), site.wait(pods[1], idOf)]);
      await site.provider.close();
      const script = `
      import { SlurmProvider } from 'podferry/slurm';
      const [options, [running, queued, fresh], owner] = JSON.parse(process.env.INPUT);
      const [provider, ctx] = [new SlurmProvider(options), { owner, signal: AbortSignal.timeout(60000), event() {} }];
      await provider.createPod(fresh, ctx).catch((error) => console.log(error.code));
      await Promise.all([running, queued].map((pod) => provider.stopPod(pod, 30, ctx)));
      await Promise.all([running, queued].map((pod) => provider.deletePod(pod, ctx)));
      await provider.close();`;
      const env = {
        ...process.env,
        INPUT: JSON.stringify([{ ...site.options, slurmBin: site.slurm.bin }, pods, OWNER]),
      };
      const executor = launch(
        'sh',
        ['-c', 'ulimit -f 0; exec "$@"', 'sh', process.execPath, '--input-type=module', '--eval', script],
        { env },
      );
      expect([await executor.exited, executor.output]).to.eql([0, 'EFBIG\n']);
      expect(await site.start().listPods(site.ctx())).to.eql([]);
      await until('the jobs to end', async () => (await site.jobs()).length === 0);
    }),
  );

  it(
    'and is unknown, not lost, when its directory is of a newer format',
    onSite({}, async (site) => {
      const pod = await site.create(podOf(HELD));
      await site.provider.close();
      const record = join(pathOf(site, pod), 'pod.json');
      writeFileSync(record, JSON.stringify({ ...JSON.parse(readFileSync(record)), version: 99 }));
      expect((await site.start().listPods({ ...site.ctx(), handedOver: [pod] }))[0]).to.include({
        uid: pod.uid,
        unknown: true,
      });
      expect((await site.delete(pod).catch((error) => error)).message).to.include('upgrade podferry');
    }),
  );
}
