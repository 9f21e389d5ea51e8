import { cpSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { parse } from 'yaml';
import {
  api,
  ended,
  IDLE,
  IMAGE,
  inNamespace,
  main,
  ROOT,
  sh,
  sharedSandbox,
  tempDir,
  together,
  until,
} from '../support/index.js';
import { showJob, slurmAnnotations } from './site.js';

const MODEL_POD = (image, data) => `
apiVersion: v1
kind: Pod
metadata:
  name: p
  annotations:
    slurm-job.vk.io/flags: "-p gpu --gres=gpu:1 --ntasks-per-node=1 --nodes=1 --time=00:55:00"
    slurm-job.vk.io/singularity-mounts: "--bind ${data}:/exp_data"
spec:
  tolerations: [{ key: virtual-node.interlink/no-schedule, operator: Exists }]
  containers:
    - name: main
      image: ${image}
      imagePullPolicy: Always
      command: [sh, -c, 'echo "$KEY $(cat /exp_data/input) gpu=$CUDA_VISIBLE_DEVICES"; ${IDLE}']
      env: [{ name: KEY, valueFrom: { secretKeyRef: { name: login, key: key } } }]
      resources: { requests: { cpu: 4, memory: 20Gi }, limits: { cpu: 48, memory: 150Gi } }
`;

const manifest = (name) => join(ROOT, 'examples/slurm/manifests', `${name}.yaml`);
const annotated = (annotations) => ({ annotations: slurmAnnotations(annotations) });
const jobIdOf = async (t) => /Slurm job (\d+)/.exec((await t.event('Submitted')).message)[1];
const filesIn = (folder) =>
  readdirSync(folder, { recursive: true })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile());

describe('pods on the Slurm sandbox', () => {
  const it = together(5);
  let sandbox;
  before(async () => {
    sandbox = await sharedSandbox();
  });
  const inSandbox = (work) => () => inNamespace(sandbox, undefined, work);

  it(
    'runs the model training pod unchanged',
    inSandbox(async (t) => {
      const [image, data] = ['train.sif', 'data'].map((name) => join(sandbox.hostDir, t.name, name));
      mkdirSync(data, { recursive: true });
      writeFileSync(join(data, 'input'), 'samples');
      cpSync(sandbox.busyboxImage, image, { recursive: true, verbatimSymlinks: true });
      await t.secret('login', { key: 'sesame' });
      await t.api('POST', `${t.base}/pods`, parse(MODEL_POD(image, data)));

      expect(await t.logged(/gpu=.*\n/)).to.match(/^sesame samples gpu=[01]\n$/);
      const id = await jobIdOf(t);
      const job = await showJob(sandbox.slurm, id);
      expect(job).to.include({
        Partition: 'gpu',
        'CPUs/Task': '48',
        MinMemoryNode: `${150 * 1024 + 128}M`,
        TimeLimit: '00:55:00',
        Requeue: '0',
      });
      expect(job.TresPerNode).to.match(/gpu:1$/);
      expect(JSON.parse(readFileSync(join(job.WorkDir, 'plan.json'))).launcher.options).to.eql(['--nv']);
      expect((await t.event('Placed')).message).to.equal(`Slurm job ${id} runs on ${job.NodeList}`);
      expect(await t.event('RestartPolicyAlways')).to.include({ type: 'Warning' });
      expect(
        JSON.stringify(job) + (await sandbox.slurm.run('scontrol', ['write', 'batch_script', id, '-'])),
      ).not.to.include('sesame');

      await t.remove('pods', 'p');
      await t.gone();
      expect(statSync(job.WorkDir, { throwIfNoEntry: false })).to.equal(undefined);
    }),
  );

  it(
    'runs the GPU example',
    inSandbox(async (t) => {
      expect((await t.kubectl(['create', '--validate=false', '-f', manifest('gpu')])).stderr).to.equal('');
      expect((await t.outcome('gpu')).logs.main).to.match(/^GPUs: [01]; the key has 10 characters\n$/);
    }),
  );

  it(
    'runs the MPI example, with the logs of all ranks',
    inSandbox(async (t) => {
      await t.api('POST', `${t.base}/pods`, parse(readFileSync(manifest('mpi'), 'utf8')));
      const { phase, logs } = await t.outcome('mpi');
      expect(logs.main.trim().split('\n').sort()).to.eql([
        'rank 0 of 4 on c1',
        'rank 1 of 4 on c1',
        'rank 2 of 4 on c2',
        'rank 3 of 4 on c2',
      ]);
      expect(phase).to.equal('Succeeded');
    }),
  );

  it(
    'runs the Job example',
    inSandbox(async (t) => {
      const jobs = `/apis/batch/v1/namespaces/${t.name}/jobs`;
      await t.api('POST', jobs, parse(readFileSync(manifest('job'), 'utf8')));
      await until('the Job to complete', async () => (await t.api('GET', `${jobs}/sweep`)).status.succeeded === 3);
      const { items } = await t.api('GET', `${t.base}/pods`);
      expect(await Promise.all(items.map(({ metadata }) => t.logs('main', [], metadata.name)))).to.eql([
        'piece 0\n',
        'piece 1\n',
        'piece 2\n',
      ]);
    }),
  );

  it(
    'fails when any rank fails',
    inSandbox(async (t) => {
      const containers = [sh('[ $SLURM_PROCID != 1 ] || exit 7; sleep 600')];
      const {
        phase,
        containers: {
          main: { exitCode },
        },
      } = await t.run({ containers }, annotated({ flags: '--ntasks=2', 'mpi-flags': '--cpu-bind=none' }));
      expect(phase).to.equal('Failed');
      expect(exitCode).not.to.equal(0);
    }),
  );

  it(
    "is Pending with Slurm's reason and expected start, and takes its job along when deleted",
    inSandbox(async (t) => {
      const comment = '$(touch x) `id`; #SBATCH';
      await t.pod(
        { containers: [sh('true')] },
        annotated({ flags: `--begin=now+1hour -J 'a b%j' --comment='${comment}'` }),
      );
      const queued = await t.wait((pod) => /BeginTime.*expected to start at \d{4}-/.test(pod.status.message));
      expect([queued.status.phase, main(queued).state.waiting.reason]).to.eql(['Pending', 'Queued']);
      const id = await jobIdOf(t);
      expect(await sandbox.slurm.run('squeue', ['--noheader', `--jobs=${id}`, '--format=%j|%k'])).to.equal(
        `a b%j|${comment}\n`,
      );
      await t.remove('pods', 'p');
      await t.gone();
      expect(await sandbox.slurm.run('squeue', ['--noheader', '--format=%A'])).not.to.match(new RegExp(`^${id}$`, 'm'));
    }),
  );

  it(
    'fails when its job is cancelled, though its container exits 0, and loses its secret files',
    inSandbox(async (t) => {
      await t.secret('login', { key: 'sesame' });
      const container = sh(`trap "exit 0" TERM; echo up; ${IDLE}`, {
        volumeMounts: [{ name: 'login', mountPath: '/login' }],
      });
      await t.pod({ containers: [container], volumes: [{ name: 'login', secret: { secretName: 'login' } }] });
      await t.logged(/up/);
      const id = await jobIdOf(t);
      const { WorkDir } = await showJob(sandbox.slurm, id);
      const secretFiles = () => filesIn(WorkDir).filter((path) => /sesame|c2VzYW1l/.test(readFileSync(path, 'utf8')));
      expect(secretFiles()).not.to.eql([]);
      await sandbox.slurm.run('scancel', [id]);
      const pod = await t.wait(ended);
      expect(pod.status).to.include({ phase: 'Failed', reason: 'Cancelled' });
      expect(pod.status.conditions.find(({ type }) => type === 'DisruptionTarget')).to.include({ status: 'True' });
      expect(main(pod).state.terminated.exitCode).to.equal(0);
      expect(secretFiles()).to.eql([]);
      expect(await t.logs()).to.match(/^up\n/);
    }),
  );

  it(
    'tells every container of its job, and names the job on the pod',
    inSandbox(async (t) => {
      const script = 'echo $SLURM_JOB_ID $SLURM_CPUS_PER_TASK $SLURM_JOB_PARTITION "[$SLURM_NTASKS]"';
      const containers = [sh(`${script}; ${IDLE}`, { resources: { limits: { cpu: '3' } } })];
      await t.pod({ containers }, annotated({ flags: '--nodes=1 --tasks-per-node=2 --time=10' }));
      const id = await jobIdOf(t);
      expect(await t.logged(/\n/)).to.equal(`${id} 3 main []\n`);
      const { annotations } = (await t.wait(({ metadata }) => metadata.annotations['podferry/end-time'])).metadata;
      expect(annotations).to.include({ 'podferry/job-id': id, 'podferry/partition': 'main' });
      expect(Date.parse(annotations['podferry/end-time'])).to.be.within(Date.now(), Date.now() + 600_000);
    }),
  );

  it(
    "shows Slurm's refusal in the STATUS column and in one event, though Slurm keeps a record of the job",
    inSandbox(async (t) => {
      await t.pod({ containers: [sh('true')] }, annotated({ flags: '--cpus-per-task=100' }));
      await t.wait(ended);
      await t.event('SubmissionRejected');
      expect((await t.kubectl(['get', 'pod', 'p'])).stdout).to.include('SubmissionRejected');
      const events = (await t.events()).map(({ reason, count }) => `${reason} ${count}`);
      expect(events.sort()).to.eql(['Pulled 1', 'SubmissionRejected 1']);
    }),
  );

  it(
    'warns of an annotation under an older prefix, and names a resource that the site has not mapped',
    inSandbox(async (t) => {
      await t.pod({ containers: [sh('true')] }, { annotations: { 'job.vk.io/singularity-mounts': '-B /a:/b' } });
      expect((await t.event('AnnotationIgnored')).message).to.match(/job\.vk\.io\/singularity-mounts.*begin with/);
      const resources = { limits: { 'nvidia.com/mig-1g.10gb': '1' } };
      await t.pod({ containers: [sh('true', { resources })] }, { name: 'mig' });
      const { status } = await t.wait(ended, 'mig');
      expect(`${status.reason}: ${status.message}`).to.match(/^UnsupportedResource: .*mig-1g\.10gb/);
    }),
  );

  const refusals = {
    'an option outside the allow-list': [{ flags: '--output=/tmp/x' }, 'InvalidAnnotation', /--output is not allowed/],
    'pre-exec': [{ 'pre-exec': 'id' }, 'InvalidAnnotation', /pre-exec.*allowHostCommands/],
    'a bind outside the allowed folders': [
      { 'singularity-mounts': '--bind /etc:/host' },
      'PathNotAllowed',
      /bind \/etc is not in an allowed folder/,
    ],
    'a partition that does not exist': [
      { flags: '-p nowhere' },
      'SubmissionRejected',
      /Invalid partition name specified/,
    ],
    'more than any node has': [
      { flags: '--gres=gpu:9' },
      'SubmissionRejected',
      /Requested node configuration is not available/,
    ],
  };
  for (const [what, [annotations, reason, message]] of Object.entries(refusals)) {
    it(
      `fails for ${what}, and says why`,
      inSandbox(async (t) => {
        await t.pod({ containers: [{ name: 'main', image: IMAGE }] }, annotated(annotations));
        const { status } = await t.wait(ended);
        expect(status).to.include({ phase: 'Failed', reason });
        expect(status.message).to.match(message);
      }),
    );
  }

  it(
    'fails for a hostPath that is a link out of the allowed folders',
    inSandbox(async (t) => {
      symlinkSync(tempDir(), join(sandbox.hostDir, t.name));
      const volumes = [
        { name: 'host', hostPath: { path: join(sandbox.hostDir, t.name, 'new'), type: 'DirectoryOrCreate' } },
      ];
      await t.pod({ containers: [sh('true', { volumeMounts: [{ name: 'host', mountPath: '/host' }] })], volumes });
      expect((await t.wait(ended)).status.reason).to.equal('PathNotAllowed');
    }),
  );

  it('gives the node the capacity that sinfo shows', async () => {
    const { status } = await api(sandbox.cluster, 'GET', `/api/v1/nodes/${sandbox.node}`);
    expect(status.capacity).to.include({ cpu: '128', memory: '400Gi', 'nvidia.com/gpu': '4' });
  });
});
