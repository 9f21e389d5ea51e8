import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { PooledSlurm } from '#examples/slurm/pools/pooled-slurm.js';
import { settingsOf } from '#examples/slurm/settings.js';
import { descendantsOf, IDLE, isAlive, isStopped, runnerOf, together, until } from '../support/index.js';
import { isDone, isRunning, mainOf, onSite, podOf, showJob } from './site.js';

const withPool = (pool, more) => ({
  pools: { warm: { cpu: 2, memory: '1Gi', time: '20', ...pool } },
  defaultPool: 'warm',
  ...more,
});
const limits = (values) => ({ resources: { limits: values } });
const hasStep = (report) => isRunning(report) && report.details?.step;
const waitsWith = (pattern) => (report) => pattern.test(report.waiting?.message ?? '');
const noJobs = (site) => until('the allocations to go', async () => (await site.jobs()).length === 0);
const UNTIL_GO = 'until [ -e /shared/go ]; do sleep 0.1; done';
const go = (site) => writeFileSync(join(site.shared, 'go'), '');

function nodeThatStallsFirstRunner({ dir }) {
  const path = join(dir, 'node');
  const lines = [
    '#!/bin/sh',
    `case $1 in */runner.cjs) mkdir ${dir}/stalled 2>/dev/null && exec sleep 600;; esac`,
    `exec ${process.execPath} "$@"`,
  ];
  writeFileSync(path, `${lines.join('\n')}\n`, { mode: 0o755 });
  return path;
}

describe('a pool', () => {
  const it = together(8);

  it(
    'runs more pods than fit at once in one allocation, each once, with its own exit code and log',
    onSite(withPool(), async (site) => {
      const pods = [0, 1, 2, 3].map((code) => site.counted({ script: `echo $SLURM_JOB_ID; exit ${code}` }));
      const reports = await Promise.all(pods.map((pod) => site.run(pod)));
      const [{ id }] = await site.jobs();
      expect(reports.map(({ exitCode, log, failure }) => [exitCode, log, failure])).to.eql(
        [0, 1, 2, 3].map((code) => [code, `${id}\n`, undefined]),
      );
      expect(reports.map(({ details }) => details.step).sort()).to.eql([0, 1, 2, 3].map((step) => `${id}.${step}`));
      expect(pods.map((pod) => site.runs(pod))).to.eql([1, 1, 1, 1]);
      expect(site.calls('sbatch')).to.have.length(1);
    }),
  );

  it(
    'has Slurm hand out its GPUs, ends only the step of a deleted pod, and passes its room on',
    onSite(withPool({ cpu: 4, flags: ['--gres=gpu:2'] }), async (site) => {
      const script = `echo "[$CUDA_VISIBLE_DEVICES]"; ${IDLE}`;
      const withGpu = () => podOf({ script, container: limits({ 'nvidia.com/gpu': '1' }) });
      const gpuOf = async (pod) => (await site.wait(pod, hasStep)) && until('its log', () => site.log(pod));
      const pods = [await site.create(withGpu()), await site.create(withGpu()), await site.create(podOf({ script }))];
      const [first, second, none] = await Promise.all(pods.map(gpuOf));
      expect([[first, second].sort(), none]).to.eql([['[0]\n', '[1]\n'], '[]\n']);

      const third = await site.create(withGpu());
      await site.wait(third, waitsWith(/room in the pool warm/));
      expect(await site.provider.metrics())
        .to.include('podferry_pool_allocations{pool="warm",state="running"} 1')
        .and.to.include('podferry_pool_pods{pool="warm",state="waiting"} 1');
      await site.delete(pods[0]);
      expect(await gpuOf(third)).to.equal(first);
      expect(mainOf(await site.report(pods[1]))).to.have.property('running');
    }),
  );

  it(
    'goes on without the executor, gives an idle allocation back, and is taken over',
    onSite(withPool({ cpu: 1, idleSeconds: 1 }), async (site) => {
      const first = await site.create(site.counted({ script: `${UNTIL_GO}; exit 5` }));
      await site.wait(first, hasStep);
      const second = await site.create(site.counted());
      await site.provider.close();
      go(site);
      await noJobs(site);

      site.start();
      const reports = await Promise.all([first, second].map((pod) => site.wait(pod, isDone)));
      expect(reports.map((report) => [mainOf(report).terminated.exitCode, report.failure])).to.eql([
        [5, undefined],
        [0, undefined],
      ]);
      expect((await site.run(podOf())).exitCode).to.equal(0);
      expect([site.runs(first), site.runs(second), site.calls('sbatch').length]).to.eql([1, 1, 2]);
    }),
  );

  it(
    'gives an idle allocation back whose folder hangs',
    onSite(withPool({ idleSeconds: 0 }), async (site) => {
      const pod = await site.create(site.counted({ script: UNTIL_GO }));
      await site.wait(pod, hasStep);
      await site.provider.close();
      const [{ path }] = await site.jobs();
      // An idle agent reads this file, and a named pipe never answers.
      execFileSync('mkfifo', [`${path}.yield`]);
      go(site);
      await noJobs(site);
      expect(existsSync(`${path}.closed`)).to.equal(false);
    }),
  );

  it(
    'passes over a damaged ticket, in the executor and in the agent',
    onSite(withPool(), async (site) => {
      const { details } = await site.run(podOf());
      const folder = join(site.options.directory, 'pools/v1/warm/tickets');
      const whole = readdirSync(folder).find((name) => name.endsWith('.ticket'));
      const { key } = JSON.parse(readFileSync(join(folder, whole), 'utf8'));
      writeFileSync(join(folder, '0-damaged.ticket'), JSON.stringify({ key }));
      const later = await site.run(podOf());
      expect([later.exitCode, later.details['job-id']]).to.eql([0, details['job-id']]);
    }),
  );

  it(
    'fails the running pods of a cancelled allocation as disrupted, and moves the waiting ones on',
    onSite(withPool({ cpu: 1 }), async (site) => {
      const script = `trap "sleep 0.3; exit 9" TERM; echo up; ${UNTIL_GO}`;
      const running = await site.create(site.counted({ script }));
      const { details } = await site.wait(running, hasStep);
      await until('the trap', () => site.log(running));
      const waiting = await site.create(site.counted());
      await site.slurm.run('scancel', [details['job-id']]);

      const report = await site.wait(running, isDone);
      expect(report.failure).to.include({ reason: 'Cancelled', disruption: true });
      expect(mainOf(report).terminated.exitCode).to.equal(9);
      expect((await site.wait(waiting, isDone)).failure).to.equal(undefined);
      expect([site.runs(running), site.runs(waiting)]).to.eql([1, 1]);
    }),
  );

  it(
    'leaves no process of a pod out when its allocation is suspended, or killed',
    onSite(withPool(), async (site) => {
      const pod = await site.create(podOf({ script: 'sleep 600 & echo up; wait' }));
      const { details } = await site.wait(pod, hasStep);
      await until('its log', () => site.log(pod));
      const tree = descendantsOf(runnerOf(pod.uid));
      const living = () => tree.filter(isAlive);
      expect(living()).to.have.length.above(4);

      await site.slurm.run('scontrol', ['suspend', details['job-id']]);
      await until('all to stop', () => living().every(isStopped));
      await site.slurm.run('scontrol', ['resume', details['job-id']]);
      await until('all to go on', () => !living().some(isStopped));
      await site.slurm.run('scancel', ['--signal=KILL', '--full', details['job-id']]);
      await until('all to end', () => living().length === 0);
    }),
  );

  it(
    'moves a pod on whose allocation is cancelled between the start of its step and that of its runner',
    onSite(
      (site) => withPool({}, { node: nodeThatStallsFirstRunner(site) }),
      async (site) => {
        const pod = await site.create(site.counted());
        const { details } = await site.wait(pod, (report) => report.details?.step);
        await until('the runner to stall', () => existsSync(join(site.dir, 'stalled')));
        await site.slurm.run('scancel', [details['job-id']]);

        const report = await site.wait(pod, isDone);
        expect([report.failure, site.runs(pod)]).to.eql([undefined, 1]);
        expect(report.details['job-id']).not.to.equal(details['job-id']);
      },
    ),
  );

  it(
    'stops a pod gracefully before the time limit, and starts none that would not have its time',
    onSite(withPool({ maxJobs: 2 }), async (site) => {
      // The agent asks for the end of its job in just this way.
      const soon = `[ -e $HERE/cut ] || { touch $HERE/cut; echo $(($(date +%s) + 12)); exit; }`;
      site.inject('squeue', `case "$*" in *--format=%e) ${soon};; esac`);
      const stopped = await site.create(podOf({ script: `trap "exit 7" TERM; ${UNTIL_GO}` }));
      const { details } = await site.wait(stopped, hasStep);
      const long = await site.run(podOf({ annotations: { flags: '--time=10' } }));
      expect(long.details['job-id']).not.to.equal(details['job-id']);

      const report = await site.wait(stopped, isDone);
      expect(report.failure).to.include({ reason: 'TimeLimit', disruption: true });
      expect(mainOf(report).terminated.exitCode).to.equal(7);
    }),
  );

  it(
    'keeps namespaces with different rules apart, and lets them take turns within maxJobs',
    onSite(withPool({}, { namespaces: { a: { account: 'one' }, b: { account: 'two' } } }), async (site) => {
      const accountOf = async (namespace) =>
        (await site.run(podOf({ namespace, script: 'echo $SLURM_JOB_ACCOUNT' }))).log;
      expect([await accountOf('a'), await accountOf('b')]).to.eql(['one\n', 'two\n']);
      expect(await site.jobs()).to.have.length(1);
    }),
  );

  it(
    'runs a pod that does not fit as a job of its own, and tells it',
    onSite(withPool(), async (site) => {
      const report = await site.run(podOf({ container: limits({ cpu: '3' }) }));
      expect(report.id).to.match(/^Slurm job \d+$/);
      expect(site.events.map(({ reason, message }) => `${reason}: ${message}`)).to.eql([
        'PoolNotUsed: The pod runs as a job of its own and not in the pool warm, ' +
          'since it needs cpu 3, and the pool has 2',
      ]);
    }),
  );

  it(
    "shows Slurm's reason while its allocation queues, and withdraws one that no pod wants any more",
    onSite(withPool({ flags: ['--hold'] }), async (site) => {
      const pod = await site.create(podOf());
      await site.wait(pod, waitsWith(/pool warm: Slurm job \d+ is queued .*JobHeldUser/));
      await site.delete(pod);
      await noJobs(site);
    }),
  );

  const failures = {
    'is refused': [withPool({ partition: 'nowhere' }), 'SubmissionRejected', /Invalid partition/],
    'fails in its prologue': [withPool({}, { prologue: 'echo no module >&2; false' }), 'JobFailed', /no module/],
  };
  for (const [what, [options, reason, message]] of Object.entries(failures)) {
    it(
      `fails the pods whose allocation ${what}, with the cause`,
      onSite(options, async (site) => {
        const { failure } = await site.run(podOf());
        expect(failure.reason).to.equal(reason);
        expect(failure.message).to.match(message);
        expect(site.calls('sbatch')).to.have.length(1);
      }),
    );
  }

  it(
    'loses no pod to a squeue that shows no jobs, nor to an answer of sbatch that is lost',
    onSite(withPool(), async (site) => {
      site.inject('sbatch', '$REAL "$@" > /dev/null; echo "error: Socket timed out" >&2; exit 1');
      const pod = await site.create(site.counted({ script: UNTIL_GO }));
      await site.wait(pod, hasStep);
      site.inject('squeue', '$REAL "$@" | head -n 1; exit');
      const asked = site.calls('squeue').length;
      await until('several wrong answers', () => site.calls('squeue').length > asked + 6);
      go(site);
      expect((await site.wait(pod, isDone)).failure).to.equal(undefined);
      expect([site.runs(pod), site.calls('sbatch').length]).to.eql([1, 1]);
    }),
  );

  it(
    'offers a ticket again whose allocation died before its step began',
    onSite(withPool(), async (site) => {
      const die = `touch $HERE/died; $HERE/scancel $SLURM_JOB_ID; exec sleep 60`;
      site.inject('srun', `[ -e $HERE/died ] || { ${die}; }`);
      const pod = site.counted();
      expect(await site.run(pod)).to.include({ exitCode: 0, failure: undefined });
      expect([site.runs(pod), site.calls('sbatch').length]).to.eql([1, 2]);
    }),
  );

  it(
    'starts a step again that the controller did not answer for, and tells the pod meanwhile',
    onSite(withPool(), async (site) => {
      const words = 'srun: error: Unable to confirm allocation for job 1: Unable to contact slurm controller';
      site.inject('srun', `echo '${words}\nsrun: Check SLURM_JOB_ID. Expired or invalid job 1' >&2; exit 1`);
      const pod = await site.create(site.counted());
      const isDelay = ({ reason }) => reason === 'StepDelayed';
      const { events } = await site.wait(pod, (report) => report.events.some(isDelay));
      expect(events.find(isDelay).message).to.include(words);
      site.inject('srun');
      expect((await site.wait(pod, isDone)).failure).to.equal(undefined);
      expect([site.runs(pod), site.calls('sbatch').length]).to.eql([1, 1]);
    }),
  );

  it(
    'runs a pod whose step cannot be recorded at first, as on a full disk, and records it later',
    onSite(withPool(), async (site) => {
      site.inject('srun', 'for word; do case $word in *.step) ln -s /no/such/folder/file $word;; esac; done');
      const pod = await site.create(site.counted({ script: UNTIL_GO }));
      const { details } = await site.wait(pod, hasStep);
      const folder = join(site.options.directory, 'pools/v1/warm/tickets');
      const [record] = readdirSync(folder).filter((name) => name.endsWith('.step'));
      const path = join(folder, record);
      rmSync(path);
      await until('the record', () => existsSync(path) && readFileSync(path, 'utf8').includes(`"${details.step}"`));
      go(site);
      expect((await site.wait(pod, isDone)).failure).to.equal(undefined);
      expect(site.runs(pod)).to.equal(1);
    }),
  );

  it(
    'keeps an allocation whose agent cannot write at first',
    onSite(withPool({}, { prologue: 'ln -s /no/such/file $PWD.start' }), async (site) => {
      const pod = await site.create(podOf());
      const { path } = await until('the allocation', async () => (await site.jobs())[0]);
      const output = join(path, 'job.out');
      await until('its complaint', () => existsSync(output) && readFileSync(output, 'utf8').includes('waiting for'));
      rmSync(`${path}.start`);
      const report = await site.wait(pod, isDone);
      expect([mainOf(report).terminated.exitCode, report.failure]).to.eql([0, undefined]);
      expect(site.calls('sbatch')).to.have.length(1);
    }),
  );

  it(
    'fails a pod whose step Slurm refuses for good, with its words',
    onSite(withPool(), async (site) => {
      site.inject('srun', 'exec $REAL --nodelist=nowhere "$@"');
      const { failure } = await site.run(podOf());
      expect(failure.reason).to.equal('JobFailed');
      expect(failure.message).to.include('srun: error');
    }),
  );

  it(
    'replaces an allocation that may start no more steps',
    onSite(withPool(), async (site) => {
      const refuse = 'echo "srun: error: Unable to create step for job 1: Step limit reached for this job" >&2; exit 1';
      site.inject(
        'srun',
        `[ -e $HERE/first ] || echo $SLURM_JOB_ID > $HERE/first
        [ $SLURM_JOB_ID != $(cat $HERE/first) ] || { ${refuse}; }`,
      );
      const pod = site.counted();
      expect(await site.run(pod)).to.include({ exitCode: 0, failure: undefined });
      expect([site.runs(pod), site.calls('sbatch').length]).to.eql([1, 2]);
    }),
  );

  it(
    'tries again when an allocation fails without a word, as on a node that lacks the shared folder, but not for ever',
    onSite(withPool({ idleSeconds: 0 }, { pollSeconds: 0.3 }), async (site) => {
      const fail = 'exec $REAL "$@" --output=/no/such/folder/out';
      site.inject('sbatch', `[ -e $HERE/failed ] || { touch $HERE/failed; ${fail}; }`);
      expect(await site.run(podOf())).to.include({ exitCode: 0, failure: undefined });
      await noJobs(site);
      site.inject('sbatch', fail);
      expect((await site.run(podOf())).failure.message).to.include('may not see');
      expect(site.calls('sbatch')).to.have.length(2 + 4);
    }),
  );

  it(
    'withdraws an allocation even if scancel fails at first, and one whose submission came very late',
    onSite(withPool({ flags: ['--hold'] }), async (site) => {
      site.inject('scancel', '[ -e $HERE/failed ] || { touch $HERE/failed; echo "Socket timed out" >&2; exit 1; }');
      const pod = await site.create(podOf());
      const [{ path }] = await until('the allocation', async () => (await site.jobs()).length > 0 && site.jobs());
      await site.delete(pod);
      await noJobs(site);
      await until('its end to be recorded', () => existsSync(`${path}.end`));
      await site.slurm.run('sbatch', ['--hold', `--chdir=${path}`], '#!/bin/sh\n');
      await noJobs(site);
    }),
  );

  it(
    'withdraws a further allocation from the queue once the work is done',
    onSite(withPool({ cpu: 1, maxJobs: 2, idleSeconds: 0 }), async (site) => {
      site.inject('sbatch', '[ ! -e $HERE/first ] || exec $REAL --hold "$@"; touch $HERE/first');
      const pods = [await site.create(site.counted({ script: UNTIL_GO })), await site.create(podOf())];
      await until('two allocations', async () => (await site.jobs()).length === 2);
      go(site);
      await Promise.all(pods.map((pod) => site.wait(pod, isDone)));
      await noJobs(site);
    }),
  );

  it(
    'takes an allocation that an administrator requeues for lost, and does not run its pod again',
    onSite(withPool(), async (site) => {
      const pod = await site.create(site.counted({ script: IDLE }));
      const id = (await site.wait(pod, hasStep)).details['job-id'];
      await until('the pod to begin', () => site.runs(pod));
      await site.slurm.run('scontrol', ['update', `jobid=${id}`, 'requeue=1']);
      await site.slurm.run('scontrol', ['requeuehold', id]);
      expect((await site.wait(pod, isDone)).failure).to.include({ reason: 'AllocationLost', disruption: true });
      await noJobs(site);
      expect(site.runs(pod)).to.equal(1);
    }),
  );

  it(
    'stops a pod gracefully when the time limit is brought forward',
    onSite(withPool(), async (site) => {
      const pod = await site.create(site.counted({ script: `trap "exit 7" TERM; echo up; ${UNTIL_GO}` }));
      const id = (await site.wait(pod, hasStep)).details['job-id'];
      await until('the trap', () => site.log(pod));
      site.inject('squeue', 'case "$*" in *--format=%e) date +%s; exit;; esac');
      // As Slurm does at its next tick, which can be 30 s away.
      expect(site.calls('sbatch')[0]).to.include('--signal=B:URG@70');
      await site.slurm.run('scancel', ['--batch', '--signal=URG', id]);
      const report = await site.wait(pod, isDone);
      expect([report.failure.reason, mainOf(report).terminated.exitCode]).to.eql(['TimeLimit', 7]);
    }),
  );

  it(
    'starts no waiting pod in an allocation that is preempted with a grace time',
    onSite(withPool({ cpu: 1 }), async (site) => {
      const running = await site.create(podOf({ script: `echo up; ${IDLE}` }));
      const id = (await site.wait(running, hasStep)).details['job-id'];
      await until('the trap', () => site.log(running));
      const waiting = await site.create(podOf({ annotations: { flags: '--time=10' } }));
      await site.wait(waiting, waitsWith(/room in the pool/));
      // What Slurm does then: it brings the end forward, and signals the steps.
      await site.slurm.run('scontrol', ['update', `jobid=${id}`, 'timelimit=9']);
      await site.slurm.run('scancel', ['--signal=TERM', id]);
      expect((await site.wait(running, isDone)).failure).to.include({ disruption: true });
      expect((await site.wait(waiting, isDone)).details['job-id']).not.to.equal(id);
    }),
  );

  it(
    'counts nothing before its first pod, and lets a pod be deleted after its folder was purged',
    onSite(withPool({ flags: ['--hold'] }), async (site) => {
      expect(await site.provider.metrics()).to.include('podferry_pool_pods{pool="warm",state="waiting"} 0');
      const pod = await site.create(podOf());
      await site.wait(pod, waitsWith(/JobHeldUser/));
      rmSync(join(site.options.directory, 'pools'), { recursive: true });
      await site.delete(pod);
      expect(await site.report(pod)).to.equal(undefined);
    }),
  );

  it(
    "keeps a pod's secrets out of its folder",
    onSite(withPool({ flags: ['--hold'] }), async (site) => {
      const pod = podOf();
      pod.containers[0].env.KEY = 'sesame';
      await site.wait(await site.create(pod), ({ id }) => id);
      const folder = join(site.options.directory, 'pools/v1/warm/tickets');
      const [ticket] = readdirSync(folder).filter((name) => name.endsWith('.ticket'));
      expect(readFileSync(join(folder, ticket), 'utf8'))
        .to.include(pod.uid)
        .and.not.to.include('sesame');
    }),
  );
});

describe('a group', () => {
  const it = together(5);
  const member = (size, more) => ({ annotations: { group: 'ddp', 'group-size': `${size}` }, ...more });

  it(
    'holds nothing while it is incomplete, and then runs in one allocation over several nodes',
    onSite({}, async (site) => {
      const script = `echo $SLURM_JOB_ID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES; ${UNTIL_GO}`;
      const rank = () => site.counted(member(2, { script, container: limits({ 'nvidia.com/gpu': '2' }) }));
      const first = await site.create(rank());
      const { waiting } = await site.wait(first, waitsWith(/1 of its 2 pods/));
      expect([waiting.reason, site.calls('sbatch')]).to.eql(['GroupIncomplete', []]);

      const pods = [first, await site.create(rank())];
      const [{ details }] = await Promise.all(pods.map((pod) => site.wait(pod, hasStep)));
      go(site);
      await Promise.all(pods.map((pod) => site.wait(pod, isDone)));
      const logs = await Promise.all(pods.map((pod) => site.log(pod)));
      expect(logs.sort()).to.eql(['c1', 'c2'].map((host) => `${details['job-id']} ${host} 0,1\n`));
      await noJobs(site);
    }),
  );

  it(
    'asks for room for its largest member, and leaves the queue when one is deleted',
    onSite({ defaults: { flags: ['--hold'] } }, async (site) => {
      const sized = (cpu, memory) => site.create(podOf(member(2, { container: limits({ cpu, memory }) })));
      const pods = [await sized('1', '1Gi'), await sized('4', '128Mi')];
      const [{ id }] = await until('the allocation', async () => (await site.jobs()).length > 0 && site.jobs());
      expect(await showJob(site.slurm, id)).to.include({ NumTasks: '2', 'CPUs/Task': '4', MinMemoryCPU: '288M' });
      await site.delete(pods[0]);
      await noJobs(site);
      await site.wait(pods[1], waitsWith(/1 of its 2 pods/));
    }),
  );

  it(
    'counts a pod once that is submitted twice',
    onSite({}, async (site) => {
      const slurm = new PooledSlurm(settingsOf(site.options));
      const submission = { pod: podOf(member(2)), directory: site.shared, outputFile: '', command: () => ['true'] };
      const submit = () => slurm.submit(submission, site.ctx().signal);
      const ids = [await submit(), await submit()];
      await slurm.close();
      expect(ids[1]).to.equal(ids[0]);
    }),
  );

  it(
    'starts a second set of pods only together, though the first leaves a place free',
    onSite({}, async (site) => {
      site.inject('sbatch', '[ ! -e $HERE/first ] || exec $REAL --hold "$@"; touch $HERE/first');
      const untilFile = (name) =>
        site.counted(member(2, { script: `until [ -e /shared/${name} ]; do sleep 0.1; done` }));
      const [early, late] = [await site.create(untilFile('early')), await site.create(untilFile('go'))];
      await Promise.all([early, late].map((pod) => site.wait(pod, hasStep)));
      const second = [await site.create(site.counted(member(2))), await site.create(site.counted(member(2)))];
      await site.wait(second[0], waitsWith(/JobHeldUser/));
      writeFileSync(join(site.shared, 'early'), '');
      await site.wait(early, isDone);
      go(site);
      await until('the first allocation to end', async () => (await site.jobs()).length === 1);
      expect(second.map((pod) => site.runs(pod))).to.eql([0, 0]);

      const [{ id }] = await site.jobs();
      await site.slurm.run('scontrol', ['release', id]);
      const reports = await Promise.all(second.map((pod) => site.wait(pod, isDone)));
      expect(reports.map(({ details }) => details['job-id'])).to.eql([id, id]);
    }),
  );

  it(
    'gives the place of a member that has ended to its replacement',
    onSite({}, async (site) => {
      const lasting = await site.create(site.counted(member(2, { script: UNTIL_GO })));
      const failed = await site.run(podOf(member(2, { script: 'exit 1' })));
      const replacement = await site.run(podOf(member(2)));
      expect(replacement.details['job-id']).to.equal(failed.details['job-id']);
      expect(mainOf(await site.report(lasting))).to.have.property('running');
    }),
  );
});
