import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { freePort, IDLE, together, until } from '../support/index.js';
import { idOf, isDone, isRunning, onSite, podOf, showJob } from './site.js';

const HELD = { annotations: { flags: '--hold' } };

describe('a Slurm site', () => {
  const it = together(5);

  it(
    'applies defaults, flavors and the rules of a namespace',
    onSite(
      {
        defaults: { time: '20', flags: ['--comment=site'] },
        flavors: { big: { partition: 'gpu', cpu: 3, memory: '1Gi' } },
        namespaces: { students: { partition: 'main', time: '7' } },
      },
      async (site) => {
        const annotations = { flavor: 'big', flags: '--hold -t 99' };
        const jobOf = async (pod) => showJob(site.slurm, idOf(await site.wait(await site.create(pod), idOf)));
        expect(await jobOf(podOf({ annotations }))).to.include({
          Partition: 'gpu',
          TimeLimit: '01:39:00',
          'CPUs/Task': '3',
          MinMemoryNode: '1152M',
          Comment: 'site',
        });
        expect(await jobOf(podOf({ annotations, namespace: 'students' }))).to.include({
          Partition: 'main',
          TimeLimit: '00:07:00',
        });
        expect(site.events.map(({ reason }) => reason)).to.eql(['FlagOverridden']);
      },
    ),
  );

  it(
    "runs the prologue, the partition's own Node and Apptainer, and gives pods the site's env",
    onSite(
      (site) => ({
        env: { HTTPS_PROXY: 'http://proxy:3128', WHERE: 'site' },
        prologue: `echo prologue >> ${site.dir}/trace`,
        partitions: { gpu: { node: `${site.dir}/node`, apptainer: `${site.dir}/apptainer`, env: { WHERE: 'gpu' } } },
      }),
      async (site) => {
        for (const [name, real] of [
          ['node', process.execPath],
          ['apptainer', site.options.apptainer],
        ]) {
          writeFileSync(
            join(site.dir, name),
            `#!/bin/sh\necho ${name} >> ${site.dir}/trace\nPATH=$(dirname ${real}):$PATH exec ${real} "$@"\n`,
            { mode: 0o755 },
          );
        }
        expect(
          (await site.run(podOf({ script: 'echo $HTTPS_PROXY $WHERE', annotations: { flags: '-p gpu' } }))).log,
        ).to.equal('http://proxy:3128 gpu\n');
        expect(readFileSync(join(site.dir, 'trace'), 'utf8')).to.equal('prologue\nnode\napptainer\n');
      },
    ),
  );

  it(
    "runs pre-exec and raw options where they are enabled, with nothing of the executor's environment",
    onSite({ allowHostCommands: true }, async (site) => {
      const annotations = {
        'pre-exec': `env > ${site.shared}/env\n#SBATCH --job-name=smuggled`,
        'singularity-options': `--bind ${site.shared}:/raw`,
      };
      process.env.PODFERRY_TEST_SECRET = 'sesame';
      const report = await site
        .run(podOf({ script: 'cat /raw/env', annotations }))
        .finally(() => delete process.env.PODFERRY_TEST_SECRET);
      expect(report.log).to.include(`SLURM_JOB_NAME=default/${report.name}`).and.not.to.include('sesame');
    }),
  );

  for (const [what, options, output] of [
    ['Node is missing', { node: '/no/such/node' }, /\/no\/such\/node: No such file/],
    [
      'the prologue fails',
      { prologue: 'echo no such module >&2; false' },
      /no such module\nthe prologue or pre-exec failed/,
    ],
  ]) {
    it(
      `shows the job's own output when ${what}`,
      onSite(options, async (site) => {
        const { failure } = await site.run(podOf());
        expect(failure.reason).to.equal('JobFailed');
        expect(failure.message).to.match(output);
      }),
    );
  }

  it(
    'turns on the GPUs of a job that got them without asking',
    onSite({ allowHostCommands: true }, async (site) => {
      site.inject('sbatch', 'exec $REAL --gres=gpu:2 "$@"');
      const annotations = {
        'pre-exec': `echo nv=$APPTAINER_NV > ${site.shared}/nv`,
        'singularity-mounts': `-B ${site.shared}:/host`,
      };
      expect((await site.run(podOf({ script: 'cat /host/nv; echo $CUDA_VISIBLE_DEVICES', annotations }))).log).to.equal(
        'nv=1\n0,1\n',
      );
    }),
  );

  it(
    'runs an ownerless pod once, from an interLink configuration file',
    onSite(
      (site) => {
        writeFileSync(
          join(site.dir, 'SlurmConfig.yaml'),
          'SidecarPort: "4000"\nDefaultFlavor: a\nFlavors: { a: { SlurmFlags: ["-J from-file"] } }',
        );
        return { interlinkConfigFile: join(site.dir, 'SlurmConfig.yaml') };
      },
      async (site) => {
        const pod = site.counted({ restartPolicy: 'Always' });
        expect(await site.run(pod)).to.include({ exitCode: 0, failure: undefined });
        expect([site.runs(pod), site.events]).to.eql([1, []]);
        expect(site.calls('sbatch')[0]).to.include('--job-name=from-file');
      },
    ),
  );

  it(
    'maps claims to folders, and refuses one that is not mapped',
    onSite(
      ({ shared }) => ({ claims: { 'team/*': `${shared}/team` } }),
      async (site) => {
        const withClaim = (namespace) =>
          podOf({
            namespace,
            script: 'echo kept > /data/file',
            volumes: [{ kind: 'claim', name: 'v', claimName: 'results' }],
            mounts: [{ volume: 'v', path: '/data' }],
          });
        await site.run(withClaim('team'));
        expect(readFileSync(join(site.shared, 'team/results/file'), 'utf8')).to.equal('kept\n');
        expect((await site.run(withClaim('other'))).failure.message).to.include('other/results');
      },
    ),
  );

  it(
    'waits for a hostPath of the wrong type, and starts once it is right',
    onSite({}, async (site) => {
      const path = join(site.shared, 'late');
      const pod = await site.create(
        podOf({ ...HELD, volumes: [{ kind: 'hostPath', name: 'v', path, type: 'Directory' }] }),
      );
      expect((await site.report(pod)).waiting).to.include({ reason: 'FailedMount' });
      mkdirSync(path);
      await site.wait(pod, idOf);
    }),
  );

  it(
    'never shows its own directory to a pod, even inside an allowed folder',
    onSite(
      ({ dir }) => ({ allowedFolders: [dir] }),
      async (site) => {
        for (const path of [site.dir, join(site.options.directory, 'images')]) {
          expect(
            (await site.run(podOf({ annotations: { 'singularity-mounts': `-B ${path}:/x` } }))).failure.message,
          ).to.include('overlaps');
        }
      },
    ),
  );

  it(
    "keeps a pod's writable root under the job's TMPDIR, and leaves nothing there",
    onSite(
      ({ shared }) => ({ prologue: `export TMPDIR=${shared}` }),
      async (site) => {
        const pod = await site.create(podOf({ script: `touch /written; ${IDLE}` }));
        await until('the file', () => spawnSync('find', [site.shared, '-name', 'written']).stdout.length > 0);
        await site.delete(pod);
        await until('the scratch folder to go', () => readdirSync(site.shared).length === 0);
      },
    ),
  );

  it(
    'asks squeue once per interval for 60 pods, never before there is one, and cancels in batches',
    onSite({ pollSeconds: 0.5 }, async (site) => {
      site.inject(
        'sbatch',
        'touch $HERE/busy.$$; ls $HERE | grep -c ^busy >> $HERE/at-once; $REAL "$@"; rm $HERE/busy.$$; exit',
      );
      await site.provider.listPods(site.ctx());
      await site.provider.nodeStatus(site.ctx());
      expect(site.calls('squeue')).to.eql([]);

      const begunAt = Date.now();
      const pods = await Promise.all(Array.from({ length: 60 }, () => site.create(podOf(HELD))));
      await until('all to be queued', async () =>
        (await site.provider.listPods(site.ctx())).every(({ waiting }) => waiting?.reason === 'Queued'),
      );
      expect(site.calls('squeue').length).to.be.at.most(1 + (Date.now() - begunAt) / 500);
      expect(Math.max(...readFileSync(join(site.dir, 'at-once'), 'utf8').trim().split('\n'))).to.be.at.most(4);

      await Promise.all(pods.map((pod) => site.delete(pod)));
      expect(await site.jobs()).to.eql([]);
      expect(site.calls('scancel').length).to.be.below(20);
    }),
  );

  it(
    'reports a pod from start to end without waiting for squeue',
    onSite({ pollSeconds: 3600 }, async (site) => {
      expect(await site.run(podOf({ script: 'exit 3' }))).to.include({ exitCode: 3, failure: undefined });
      expect(site.calls('squeue').length).to.be.at.most(1);
    }),
  );

  it(
    'follows a pod by its directory when the runner cannot reach the executor',
    onSite({}, async (site) => {
      // The first pod makes the store.
      await site.create(podOf(HELD));
      const [owner] = readdirSync(join(site.options.directory, 'pods'));
      const watchers = join(site.options.directory, 'pods', owner, '.watchers');
      for (const name of await until('a watcher', () => readdirSync(watchers).length > 0 && readdirSync(watchers)))
        writeFileSync(join(watchers, name), JSON.stringify({ host: '127.0.0.1', port: await freePort(), key: '00' }));
      const pod = await site.create(site.counted({ script: 'until [ -e /shared/go ]; do sleep 0.1; done' }));
      await site.wait(pod, isRunning);
      writeFileSync(join(site.shared, 'go'), '');
      expect((await site.wait(pod, isDone)).failure).to.equal(undefined);
    }),
  );

  it(
    'prefers a configured capacity, and asks sinfo seldom',
    onSite({ capacity: { cpu: 7 }, pollSeconds: 60 }, async (site) => {
      const capacity = () => until('a capacity', async () => (await site.provider.nodeStatus(site.ctx())).capacity);
      for (let call = 0; call < 3; call++) expect(await capacity()).to.include({ cpu: '7', 'nvidia.com/gpu': '4' });
      expect(site.calls('sinfo')).to.have.length(1);
    }),
  );
});
