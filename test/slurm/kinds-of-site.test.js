import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { settingsOf } from '#examples/slurm/settings.js';
import { Slurm } from '#examples/slurm/slurm.js';
import { IDLE, startSlurm, together, until } from '../support/index.js';
import { idOf, isDone, isRunning, onSite, podOf, showJob } from './site.js';
import { FEDERATED, NEEDS_CLUSTER, SHARED_GPUS, WHOLE_NODES } from './wrappers.js';

const HELD = { annotations: { flags: '--hold' } };
const slurmOf = (site) => new Slurm(settingsOf(site.options));
const soon = () => AbortSignal.timeout(60_000);

describe('kinds of Slurm site', () => {
  const it = together(4);

  it(
    'keeps the size of a job whose helper has a small limit',
    onSite({}, async (site) => {
      const initContainers = [{ name: 'helper', resources: { limits: { cpu: '100m', memory: '64Mi' } } }];
      const pod = podOf({ annotations: { flags: '--hold --cpus-per-task=8 --mem=16G' }, spec: { initContainers } });
      const job = await showJob(site.slurm, idOf(await site.wait(await site.create(pod), idOf)));
      expect(job).to.include({ 'CPUs/Task': '8', MinMemoryNode: '16G' });
    }),
  );

  it(
    'runs a pod with memory and a GPU where a filter refuses the options for both',
    onSite({ memoryOption: 'none', gpuOption: 'none' }, async (site) => {
      site.inject('sbatch', WHOLE_NODES);
      const container = { resources: { limits: { memory: '1Gi', 'nvidia.com/gpu': '1' } } };
      expect(await site.run(podOf({ container }))).to.include({ exitCode: 0, failure: undefined });
      const { failure } = await site.run(podOf({ annotations: { flags: '--mem-per-cpu=1G' } }));
      expect(failure).to.deep.include({ reason: 'SubmissionRejected' });
      expect(failure.message).to.include('--mem is not supported');
    }),
  );

  it(
    'gives Slurm memory for each CPU, and GPUs for each node',
    onSite({ memoryOption: 'mem-per-cpu', gpuOption: 'gpus-per-node' }, async (site) => {
      const container = { resources: { limits: { cpu: '4', memory: '1Gi', 'nvidia.com/gpu': '2' } } };
      const job = await showJob(
        site.slurm,
        idOf(await site.wait(await site.create(podOf({ ...HELD, container })), idOf)),
      );
      expect(job.MinMemoryCPU).to.equal('288M');
      expect(job.TresPerNode).to.match(/gpu:2$/);
    }),
  );

  it(
    'asks Slurm for an extended resource as the GRES that the site names, and warns of nodes that stay idle',
    onSite({ resources: { 'example.com/slice': 'gpu' } }, async (site) => {
      const container = { resources: { limits: { 'example.com/slice': '2' } } };
      const pod = await site.create(podOf({ annotations: { flags: '--hold --nodes=2' }, container }));
      expect((await showJob(site.slurm, idOf(await site.wait(pod, idOf)))).TresPerNode).to.match(/gpu:2$/);
      expect(site.events.map(({ reason }) => reason)).to.eql(['NodesIdle']);
    }),
  );

  it(
    'names its cluster to every command',
    onSite({ cluster: 'wice' }, async (site) => {
      for (const command of ['sbatch', 'squeue', 'scancel', 'sinfo']) site.inject(command, NEEDS_CLUSTER);
      const pod = await site.create(podOf(HELD));
      await site.wait(pod, ({ waiting }) => waiting?.reason === 'Queued');
      expect(await slurmOf(site).capacity(soon())).to.include({ cpu: '128' });
      await site.delete(pod);
      await until('the job to go', async () => (await site.jobs()).length === 0);
    }),
  );

  it(
    'follows a job that a sibling cluster runs, and goes by that copy when it ends',
    onSite({}, async (site) => {
      site.inject('squeue', FEDERATED);
      const pod = await site.create(podOf({ script: IDLE }));
      const id = idOf(await site.wait(pod, isRunning));
      const listed = (await slurmOf(site).rows(soon())).filter((row) => row.id === id);
      expect(listed.map(({ state }) => state)).to.eql(['RUNNING']);
      await site.slurm.run('scancel', [id]);
      expect((await site.wait(pod, isDone)).failure).to.include({ reason: 'Cancelled', disruption: true });
    }),
  );

  it(
    'replaces a job that is cancelled at its launch, but not one that is cancelled in the queue',
    onSite({}, async (site) => {
      const cancelled = async (pod) => {
        site.inject('sbatch', 'rm $HERE/sbatch.sh; exec $REAL --hold "$@"');
        await site.slurm.run('scancel', [idOf(await site.wait(await site.create(pod), idOf))]);
        const { failure } = await site.wait(pod, isDone);
        return [failure?.reason, site.runs(pod)];
      };
      expect(await cancelled(site.counted())).to.eql(['Cancelled', 0]);
      site.inject('squeue', 'case "$*" in *RestartCnt*) exit 0;; esac');
      expect(await cancelled(site.counted()), 'with an empty answer').to.eql([undefined, 1]);
      const withHost = `awk -F '\x1f' -v OFS='\x1f' '$2 == "CANCELLED" { $7 = "c1" } 1'`;
      site.inject('squeue', `table=$($REAL "$@") || exit; echo "$table" | ${withHost}; exit`);
      expect(await cancelled(site.counted())).to.eql([undefined, 1]);
    }),
  );

  it('replaces a job that Slurm cancels because its host was too busy to launch it', async () => {
    const slurm = await startSlurm({ settings: { MessageTimeout: 2 } });
    const signalHosts = (signal) => {
      for (const node of ['c1', 'c2']) {
        process.kill(Number(readFileSync(join(dirname(slurm.conf), `${node}.pid`), 'utf8')), signal);
      }
    };
    const work = async (site) => {
      const pod = await site.create(site.counted(HELD));
      const id = idOf(await site.wait(pod, idOf));
      // As between two polls, no listing shows the job on its host.
      site.inject('squeue', 'exit 1');
      signalHosts('SIGSTOP');
      try {
        await slurm.run('scontrol', ['release', id]);
        await until('the launch to time out', async () => (await showJob(slurm, id)).Restarts === '1');
      } finally {
        signalHosts('SIGCONT');
      }
      await until('the cancellation', async () => (await showJob(slurm, id)).JobState === 'CANCELLED');
      site.inject('squeue');
      const next = await site.wait(pod, (report) => isDone(report) || (idOf(report) ?? id) !== id);
      expect(next.failure).to.equal(undefined);
      await slurm.run('scontrol', ['release', idOf(next)]);
      expect([(await site.wait(pod, isDone)).failure, site.runs(pod)]).to.eql([undefined, 1]);
    };
    await onSite({}, work, () => slurm)().finally(() => slurm.stop());
  });

  it(
    'lets a share of a GPU stand for the GPU that a pod names',
    onSite({ resources: { 'example.com/shard': 'shard' } }, async (site) => {
      site.inject('sbatch', SHARED_GPUS);
      const script = 'echo $CUDA_VISIBLE_DEVICES';
      const sharing = (flags, resource) =>
        site.run(podOf({ script, annotations: { flags }, container: { resources: { limits: { [resource]: '1' } } } }));
      const reports = await Promise.all([
        sharing('--gres=shard:1', 'nvidia.com/gpu'),
        sharing('--gres=mps:50', 'nvidia.com/gpu'),
        sharing('--gres=gpu:1', 'example.com/shard'),
      ]);
      for (const { log, failure } of reports) expect(log, failure?.message).to.match(/^[01]\n$/);
    }),
  );

  it(
    'gives each rank a GPU of its own, and leaves out for srun what only sbatch takes',
    onSite({ defaults: { flags: ['--no-requeue'] } }, async (site) => {
      const annotations = { flags: '--nodes=1 --ntasks=2 --gpus-per-task=1', 'mpi-flags': '--no-requeue --mpi=none' };
      const container = { resources: { limits: { 'nvidia.com/gpu': '1' } } };
      const { log, failure } = await site.run(podOf({ script: 'echo $CUDA_VISIBLE_DEVICES', annotations, container }));
      expect(log?.trim().split('\n').sort(), failure?.message).to.eql(['0', '1']);
    }),
  );

  it(
    'counts ephemeral storage as memory on a partition whose scratch folder is memory',
    onSite({ partitions: { gpu: { scratchOption: 'mem' } } }, async (site) => {
      const container = { resources: { limits: { memory: '1Gi', 'ephemeral-storage': '2Gi' } } };
      const memoryIn = async (partition) => {
        const pod = await site.create(podOf({ annotations: { flags: `--hold --partition=${partition}` }, container }));
        return (await showJob(site.slurm, idOf(await site.wait(pod, idOf)))).MinMemoryNode;
      };
      expect([await memoryIn('main'), await memoryIn('gpu')]).to.eql(['1152M', '3200M']);
    }),
  );

  it(
    "waits, with a filter's words, while the account has too many jobs, and heeds the operator's patterns",
    onSite({ refusals: { passing: ['ledger is locked'], final: ['budget.*spent'] } }, async (site) => {
      const refuseWith = (words) => site.inject('sbatch', `echo '${words}'; exit 1`);
      const waitsFor = (words) => (report) => report.waiting?.message.includes(words);
      refuseWith('[ERROR]: Too many simultaneous jobs in queue');
      const pod = await site.create(podOf(HELD));
      await site.wait(pod, waitsFor('Too many simultaneous jobs'));
      refuseWith('error: the ledger is locked');
      await site.wait(pod, waitsFor('ledger is locked'));
      refuseWith('Your budget is spent');
      expect((await site.wait(pod, isDone)).failure).to.include({ reason: 'SubmissionRejected' });
    }),
  );

  it(
    'needs no sinfo for a capacity that is stated',
    onSite({ capacity: { cpu: 8, memory: '64Gi' } }, async (site) => {
      site.inject('sinfo', 'echo "slurm_load_partitions: Access/permission denied" >&2; exit 1');
      expect(await slurmOf(site).capacity(soon())).to.eql({ cpu: '8', memory: '64Gi' });
    }),
  );

  it(
    "gives Slurm's commands the variables that they need, and keeps those from the job",
    onSite(
      ({ shared }) => ({ commandEnv: ['SITE_TICKET'], prologue: `echo "[$SITE_TICKET]" > ${shared}/seen` }),
      async (site) => {
        site.inject('sbatch', '[ "$SITE_TICKET" = sesame ] || { echo "error: no ticket" >&2; exit 1; }');
        process.env.SITE_TICKET = 'sesame';
        const report = await site
          .run(site.counted({ script: 'cat /shared/seen' }))
          .finally(() => delete process.env.SITE_TICKET);
        expect(report.log).to.equal('[]\n');
      },
    ),
  );

  it(
    'takes a job for gone only when Slurm says so of its id',
    onSite({}, async (site) => {
      const slurm = slurmOf(site);
      const id = idOf(await site.wait(await site.create(podOf(HELD)), idOf));
      expect(await slurm.find({ id }, soon())).to.include({ id, state: 'queued' });
      expect(await slurm.find({ id: '999999' }, soon())).to.equal(undefined);
      for (const damage of ['head -n 1', 'head -c -9', 'head -c 0']) {
        site.inject('squeue', `$REAL "$@" | ${damage}; exit`);
        const answer = await slurm.find({ id }, soon()).catch((error) => error);
        expect(answer, damage).to.be.an('error');
      }
    }),
  );

  it(
    'steers a job away from hosts, unless it could then run nowhere',
    onSite({}, async (site) => {
      const excludedFor = async (avoidHosts) => {
        const outputFile = join(site.shared, 'out');
        const submission = {
          pod: podOf(HELD),
          directory: site.shared,
          outputFile,
          command: () => ['true'],
          avoidHosts,
        };
        return (await showJob(site.slurm, await slurmOf(site).submit(submission, soon()))).ExcNodeList;
      };
      expect(await excludedFor(['c1'])).to.equal('c1');
      expect(await excludedFor(['c1', 'c2'])).to.equal('(null)');
    }),
  );
});
