import { expect } from 'chai';
import { IDLE, shared, startSlurm, until } from '../support/index.js';
import { idOf, isDone, isRunning, mainOf, onSite, podOf } from '../slurm/site.js';

const POLITE = `echo up; ${IDLE}`;

/** A Slurm that can preempt, and whose nodes a test may take down. Each test has a node of it to itself. */
const roughSlurm = shared(() =>
  startSlurm({ settings: { KillWait: 2, PreemptType: 'preempt/partition_prio', PreemptMode: 'CANCEL' } }),
);
const outageSlurm = shared(() => startSlurm({ settings: { MessageTimeout: 2 } }));

async function started(site, options) {
  const pod = await site.create(podOf({ script: POLITE, ...options }));
  await site.wait(pod, isRunning);
  await until('its trap', async () => (await site.log(pod)) !== '');
  return { pod, id: idOf(await site.wait(pod, idOf)) };
}

async function expectFailure(site, pod, reason, message) {
  const report = await site.wait(pod, isDone);
  expect(report.failure?.reason, JSON.stringify(report)).to.equal(reason);
  expect(report.failure.message).to.match(message);
  return report;
}

export function endingCases(it) {
  it(
    'stops a pod gracefully ahead of its time limit, and not before half of a short limit is used',
    onSite({}, async (site) => {
      const lifecycle = { preStop: { exec: { command: ['sh', '-c', 'echo preStop > /proc/1/fd/1'] } } };
      const { pod } = await started(site, {
        annotations: { flags: '--time=1' },
        container: { lifecycle },
        spec: { terminationGracePeriodSeconds: 300 },
      });
      const { terminated } = mainOf(await expectFailure(site, pod, 'TimeLimit', /time limit/));
      expect(terminated.exitCode).to.equal(0);
      expect(await site.log(pod)).to.equal('up\npreStop\n');
      expect(Date.parse(terminated.finishedAt) - Date.parse(terminated.startedAt)).to.be.above(15_000);
    }),
  );

  it(
    'fails a pod whose time limit is cut short',
    onSite({}, async (site) => {
      const { pod, id } = await started(site);
      await site.slurm.run('scontrol', ['update', `JobId=${id}`, 'EndTime=now+1']);
      expect((await expectFailure(site, pod, 'TimeLimit', /time limit/)).failure.disruption).to.equal(true);
    }),
  );

  it(
    'fails a pod that is cancelled in the queue',
    onSite({}, async (site) => {
      const pod = await site.create(podOf({ annotations: { flags: '--hold' } }));
      await site.slurm.run('scancel', [idOf(await site.wait(pod, idOf))]);
      await expectFailure(site, pod, 'Cancelled', /Slurm job \d+ was cancelled/);
    }),
  );

  it(
    'warns of a suspension, and does not end the pod for it',
    onSite({}, async (site) => {
      const { pod, id } = await started(site);
      await site.slurm.run('scontrol', ['suspend', id]);
      expect(await site.wait(pod, ({ events }) => events.some(({ reason }) => reason === 'Suspended'))).to.include({
        done: false,
      });
      await site.slurm.run('scontrol', ['resume', id]);
    }),
  );

  it(
    'fails a pod whose job an administrator requeues, and does not run it again',
    onSite({}, async (site) => {
      const { pod, id } = await started(site);
      await site.slurm.run('scontrol', ['update', `JobId=${id}`, 'Requeue=1']);
      await site.slurm.run('scontrol', ['requeue', id]);
      await expectFailure(site, pod, 'Requeued', /runs only once/);
      await until('the job to be cancelled', async () => (await site.jobs()).length === 0);
    }),
  );

  it(
    'fails a pod that is preempted',
    onSite(
      {},
      async (site) => {
        const { pod } = await started(site, { annotations: { flags: '-w c1' } });
        await site.slurm.run('scontrol', ['create', 'PartitionName=urgent', 'Nodes=c1', 'PriorityTier=9']);
        await site.slurm.run('sbatch', ['-p', 'urgent', '-c', '64', '-o', '/dev/null', '--wrap', 'true']);
        expect((await expectFailure(site, pod, 'Preempted', /preempted/)).failure.disruption).to.equal(true);
      },
      roughSlurm,
    ),
  );

  it(
    'fails a pod whose node goes down',
    onSite(
      {},
      async (site) => {
        const { pod } = await started(site, { annotations: { flags: '-w c2' } });
        await site.slurm.run('scontrol', ['update', 'NodeName=c2', 'State=DOWN', 'Reason=test']);
        expect((await expectFailure(site, pod, 'NodeFailure', /lost a node/)).failure.disruption).to.equal(true);
      },
      roughSlurm,
    ),
  );

  // Only a Slurm with cgroups finds a job out of memory, so here a real job is renamed to that state.
  it(
    'shows OOMKilled for a container that was killed in a job that ran out of memory',
    onSite({}, async (site) => {
      site.inject('squeue', '$REAL "$@" | sed s/COMPLETED/OUT_OF_MEMORY/; exit');
      const report = await expectFailure(
        site,
        await site.create(podOf({ script: 'exit 137' })),
        'OOMKilled',
        /out of memory/,
      );
      expect(mainOf(report).terminated).to.include({ exitCode: 137, reason: 'OOMKilled' });
    }),
  );

  it(
    'shows an outage of the controller on the node and on waiting pods, and recovers',
    onSite(
      {},
      async (site) => {
        const { pod: running } = await started(site);
        const problem = async () => (await site.provider.nodeStatus(site.ctx())).problem;
        await site.slurm.stopController();
        const waiting = await site.create(site.counted());
        await site.wait(waiting, (report) => /Unable to contact slurm controller/.test(report.waiting?.message));
        expect(await until('a problem', problem)).to.include('Slurm does not answer');
        await site.slurm.startController();
        await until('the problem to pass', async () => !(await problem()));
        expect((await site.wait(waiting, isDone)).failure).to.equal(undefined);
        expect([site.runs(waiting), (await site.report(running)).done]).to.eql([1, false]);
      },
      outageSlurm,
    ),
  );
}
