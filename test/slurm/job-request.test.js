import { execFileSync } from 'node:child_process';
import { expect } from 'chai';
import fc from 'fast-check';
import { toArguments } from '#examples/slurm/flags.js';
import { jobRequestOf } from '#examples/slurm/job-request.js';
import { scriptBody } from '#examples/slurm/job-script.js';
import { settingsOf } from '#examples/slurm/settings.js';
import { quote } from '#examples/slurm/words.js';
import { podOf } from './site.js';

const SEEDED = { seed: 6, numRuns: 200 };
const request = (pod, options) => jobRequestOf(podOf(pod), settingsOf({ directory: '/shared', ...options }));

function flagsOf(pod, options) {
  const { signal, 'job-name': name, ...flags } = Object.fromEntries(request(pod, options).flags);
  if (!/-N|--nodes/.test(pod.annotations?.flags) && flags.nodes === '1') delete flags.nodes;
  expect(signal).to.match(/^B:URG@\d+$/);
  return name.startsWith(`${pod.namespace ?? 'default'}/`) ? flags : { ...flags, 'job-name': name };
}

const limits = (values, more) => ({ resources: { limits: values }, ...more });
const sidecar = (values) => limits(values, { restartPolicy: 'Always' });

describe('the job of a pod', () => {
  describe('resources', () => {
    const cases = {
      'nothing, when the pod names none': [{ containers: [{}] }, {}],
      'a whole CPU for a part of one': [{ containers: [limits({ cpu: '500m' })] }, { 'cpus-per-task': '1' }],
      'requests where there are no limits': [
        { containers: [{ resources: { requests: { cpu: '4', memory: '1Gi' }, limits: { cpu: '6' } } }] },
        { 'cpus-per-task': '6', mem: '1152M' },
      ],
      'the sum of containers, rounded once': [
        { containers: ['100m', '200m', '700m'].map((cpu) => limits({ cpu, memory: '1M' })) },
        { 'cpus-per-task': '1', mem: '131M' },
      ],
      'the largest init container, if that is more': [
        { initContainers: [limits({ cpu: '3' }), limits({ cpu: '5' })], containers: [limits({ cpu: '2' })] },
        { 'cpus-per-task': '5' },
      ],
      'sidecars beside the containers': [
        { initContainers: [sidecar({ cpu: '1' })], containers: [limits({ cpu: '2' })] },
        { 'cpus-per-task': '3' },
      ],
      'only the earlier sidecars beside an init container': [
        { initContainers: [sidecar({ cpu: '1' }), limits({ cpu: '8' }), sidecar({ cpu: '2' })], containers: [{}] },
        { 'cpus-per-task': '9' },
      ],
      "the pod's own resources and overhead": [
        { ...limits({ cpu: '4' }), overhead: { cpu: '250m' }, containers: [{}] },
        { 'cpus-per-task': '5' },
      ],
      'GPUs as GRES': [
        { containers: [limits({ 'nvidia.com/gpu': '1' }), limits({ 'nvidia.com/gpu': '2' })] },
        { gres: 'gpu:3' },
      ],
    };
    for (const [title, [spec, flags]] of Object.entries(cases))
      it(`asks for ${title}`, () => expect(flagsOf({ spec })).to.eql(flags));

    it("lets them replace the annotation's in any spelling, keeps the GPU model, and says so", () => {
      const pod = {
        annotations: { flags: '--mem-per-cpu=9G --cpus-per-gpu 9 --gres=lscratch:5,gpu:a100:4 -G 8' },
        container: limits({ cpu: '2', memory: '1Gi', 'nvidia.com/gpu': '1' }),
      };
      expect(flagsOf(pod)).to.eql({ 'cpus-per-task': '2', mem: '1152M', gres: 'lscratch:5,gpu:a100:1' });
      expect(request(pod).run.warnings.map(({ message }) => message.split(' ')[0])).to.eql([
        '--mem-per-cpu',
        '--cpus-per-gpu',
        '--gres',
        '--gpus',
      ]);
    });

    it("adds a runner's memory for each rank on a node", () => {
      expect(
        flagsOf({ annotations: { flags: '-N2 -n6', 'mpi-flags': 'true' }, container: limits({ memory: '1Gi' }) }).mem,
      ).to.equal('1536M');
    });
  });

  describe('where a container names no amount', () => {
    const helped = (flags, helper = { cpu: '100m', memory: '64Mi' }) => ({
      annotations: { flags },
      spec: { initContainers: [limits(helper)], containers: [{ name: 'main' }] },
    });
    const cases = [
      ['-c8 --mem=16G', { 'cpus-per-task': '8', mem: '16G' }],
      ['-c8 --mem-per-cpu=100', { 'cpus-per-task': '8', 'mem-per-cpu': '100' }],
      ['--mem=0', { 'cpus-per-task': '1', mem: '0' }],
      ['--exclusive', { 'cpus-per-task': '1', exclusive: true }],
      ['-G2 --cpus-per-gpu=4 --mem-per-gpu=1G', { gpus: '2', 'cpus-per-gpu': '4', 'mem-per-gpu': '1G' }],
    ];
    for (const [flags, expected] of cases) {
      it(`keeps the size of ${flags}`, () => {
        expect(flagsOf(helped(flags))).to.eql(expected);
        expect(request(helped(flags)).run.warnings).to.eql([]);
      });
    }

    it("keeps the site's size, and raises one that is below the pod's sum", () => {
      expect(flagsOf(helped(''), { defaults: { cpu: 4, memory: '1Gi' } })).to.eql({
        'cpus-per-task': '4',
        mem: '1152M',
      });
      expect(flagsOf(helped('-c2 --mem=1G', { cpu: '3', memory: '2Gi' }))).to.eql({
        'cpus-per-task': '3',
        mem: '2176M',
      });
    });

    it('leaves room for that container where nothing else gives a size, and says so', () => {
      expect(flagsOf(helped('')).mem).to.equal('2240M');
      expect(request(helped('')).run.warnings.map(({ reason }) => reason)).to.eql(['MemoryGuessed']);
    });
  });

  describe('other resources', () => {
    const MIG = 'nvidia.com/mig-1g.10gb';
    const resources = { [MIG]: 'gpu:1g.10gb', 'example.org/fpga': 'fpga', 'rdma/hca': 'none' };

    it('maps them to GRES', () => {
      const pod = { container: limits({ [MIG]: '2', 'example.org/fpga': '1', 'rdma/hca': '1' }) };
      expect(flagsOf(pod, { resources })).to.eql({ gres: 'gpu:1g.10gb:2,fpga:1' });
      expect(request(pod, { resources }).run.apptainer.options).to.eql(['--nv']);
      const beside = { annotations: { flags: '-G2' }, container: limits({ 'example.org/fpga': '1' }) };
      expect(flagsOf(beside, { resources })).to.eql({ gpus: '2', gres: 'fpga:1' });
    });

    it('rejects a pod, by the name of one that the site has not mapped', () => {
      for (const name of [MIG, 'hugepages-2Mi']) {
        expect(() => request({ container: limits({ [name]: '2' }) }))
          .to.throw(name)
          .with.include({ code: 'Rejected', reason: 'UnsupportedResource' });
      }
    });

    it('lets a share of a GPU, or GPUs for each task, stand for the amount', () => {
      const withGpus = (count, flags) =>
        flagsOf({ annotations: { flags }, container: limits({ 'nvidia.com/gpu': count }) });
      expect(withGpus('1', '--gres=shard:1')).to.eql({ gres: 'shard:1' });
      expect(withGpus('1', '-n4 --gpus-per-task=1')).to.eql({ ntasks: '4', 'gpus-per-task': '1' });
      expect(withGpus('4', '-n2 --gpus-per-task=a100:1')).to.eql({ ntasks: '2', 'gpus-per-task': 'a100:2' });
    });

    it('asks for ephemeral storage as the site says', () => {
      const pod = { container: limits({ memory: '1Gi', 'ephemeral-storage': '2Gi' }) };
      expect(flagsOf(pod)).to.eql({ mem: '1152M' });
      expect(flagsOf(pod, { scratchOption: 'tmp' })).to.eql({ mem: '1152M', tmp: '2048M' });
      expect(flagsOf(pod, { scratchOption: 'mem' })).to.eql({ mem: '3200M' });
    });
  });

  describe("in a site's spelling", () => {
    const container = limits({ cpu: '4', memory: '1Gi', 'nvidia.com/gpu': '2' });
    const cases = [
      [
        { memoryOption: 'mem-per-cpu', gpuOption: 'gpus' },
        { 'mem-per-cpu': '288M', gpus: '6' },
      ],
      [{ gpuOption: 'gpus-per-node' }, { mem: '1152M', 'gpus-per-node': '2' }],
      [{ memoryOption: 'none', gpuOption: 'none' }, {}],
    ];
    for (const [site, expected] of cases) {
      it(`follows ${JSON.stringify(site)}`, () => {
        const pod = { annotations: { flags: '-N3' }, container };
        expect(flagsOf(pod, site)).to.eql({ nodes: '3', 'cpus-per-task': '4', ...expected });
        expect(request(pod, site).run.apptainer.options).to.eql(['--nv']);
      });
    }

    it('asks for one node unless a source sets nodes or tasks', () => {
      const nodesFor = (flags) => request({ annotations: { flags } }).flags.get('nodes');
      expect(['', '-N2', '-n8', '-w c[1-2]'].map(nodesFor)).to.eql(['1', '2', undefined, undefined]);
    });

    it("pulls images for the partition's architecture", () => {
      const site = { partitions: { arm: { architecture: 'arm64' } } };
      const architectureFor = (flags) => request({ annotations: { flags } }, site).run.architecture;
      expect(['-p arm', '-p main'].map(architectureFor)).to.eql(['arm64', undefined]);
    });
  });

  describe('GPUs', () => {
    const optionsOf = (pod, options) => request(pod, options).run.apptainer.options;

    for (const flags of [
      '--gres=gpu',
      '--gres gpu:v100:2',
      '--gres=tmp:1,gpu:1',
      '--gpus=2',
      '--gres=shard:2',
      '-G1',
      '--gpus-per-node=a100:1',
      '--gpus-per-task 1',
      '--gpus-per-socket=1',
    ]) {
      it(`turns on --nv for ${flags}`, () => expect(optionsOf({ annotations: { flags } })).to.eql(['--nv']));
    }

    it('leaves it off without one', () => {
      for (const flags of ['-p gpu', '--gres=gpu:0', '--gres=gpumem:1', '--comment=gpu:1'])
        expect(optionsOf({ annotations: { flags } }), flags).to.eql([]);
    });

    it('tells AMD by resource, model or partition', () => {
      expect(optionsOf({ container: limits({ 'amd.com/gpu': '1' }) })).to.eql(['--rocm']);
      expect(optionsOf({ annotations: { flags: '--gres=gpu:mi250:1' } })).to.eql(['--rocm']);
      expect(
        optionsOf({ annotations: { flags: '-p red -G 1' } }, { partitions: { red: { gpuVendor: 'amd' } } }),
      ).to.eql(['--rocm']);
    });
  });

  describe('defaults, flavors and rules', () => {
    const site = {
      defaults: { partition: 'main', account: 'all', time: '30' },
      flavors: {
        small: { cpu: 2, memory: '1Gi' },
        one: { partition: 'gpu', flags: ['--gres=gpu:t4:1'] },
        four: { partition: 'big', qos: 'long', flags: ['--gpus a100:4'] },
      },
      defaultFlavor: 'small',
      namespaces: { students: { account: 'course', time: '10', flags: ['--nice=100'] } },
    };
    const base = { partition: 'main', account: 'all', time: '30' };

    it('lays the annotation over the flavor, and that over the defaults', () => {
      expect(flagsOf({ annotations: { flags: '-t5 --mem-per-cpu=1G' } }, site)).to.eql({
        ...base,
        time: '5',
        'cpus-per-task': '2',
        'mem-per-cpu': '1G',
      });
      expect(request({ annotations: { flavor: 'one' } }, site).run.apptainer.options).to.eql(['--nv']);
    });

    it('chooses a flavor by the number of GPUs', () => {
      const withGpus = (count) => flagsOf({ container: limits({ 'nvidia.com/gpu': count }) }, site);
      expect(withGpus('4')).to.eql({ ...base, partition: 'big', qos: 'long', gres: 'gpu:a100:4' });
      expect(withGpus('2')).to.eql({ ...base, partition: 'gpu', gres: 'gpu:t4:2' });
    });

    it("lets nothing override a namespace's rule", () => {
      for (const flags of ['-A rich -t 999 --nice=0', '--account=rich --time 999 --nice', '-Arich --account rich']) {
        expect(flagsOf({ namespace: 'students', annotations: { flags } }, site)).to.include({
          account: 'course',
          time: '10',
          nice: '100',
        });
      }
      expect(flagsOf({ namespace: 'constructor' }, { namespaces: { '*': { qos: 'low' } } })).to.eql({ qos: 'low' });
    });

    it('refuses a list of partitions whose nodes differ', () => {
      expect(() =>
        request({ annotations: { flags: '-p a,b' } }, { partitions: { b: { node: '/arm/node' } } }),
      ).to.throw(/a,b need different programs/);
    });
  });

  describe('annotations', () => {
    it('reads each spelling of an option', () => {
      const flags = '-p gpu -N1 -t=5 --job-name "my job" --comment two words \\\n --begin=now+60 --exclusive';
      expect(flagsOf({ annotations: { flags } })).to.eql({
        partition: 'gpu',
        nodes: '1',
        time: '5',
        'job-name': 'my job',
        comment: 'two words',
        begin: 'now+60',
        exclusive: true,
      });
    });

    it('reads other names and abbreviations, and keeps from srun what only sbatch knows', () => {
      const annotations = { flags: '--part=gpu --tasks-per-node=2 -S1', 'mpi-flags': '--no-requeue --cpu_bind=none' };
      expect(flagsOf({ annotations })).to.eql({ partition: 'gpu', 'ntasks-per-node': '2', 'core-spec': '1' });
      expect(request({ annotations }).run.ranks.launch.slice(1, -2)).to.eql(['--cpu-bind=none']);
    });

    it('warns of an older prefix, and of nodes that stay idle', () => {
      const pod = podOf({ annotations: { flags: '-N3' } });
      pod.pod.metadata.annotations['slurm-job.knoc.io/flags'] = '-p gpu';
      const [older, idle] = jobRequestOf(pod, settingsOf({ directory: '/shared' })).run.warnings;
      expect(older.message).to.match(/knoc.io\/flags has no effect.*slurm-job.vk.io/);
      expect(idle.reason).to.equal('NodesIdle');
      expect(request({ annotations: { flags: '-N3', 'mpi-flags': 'true' } }).run.warnings).to.eql([]);
    });

    const refused = [
      ['flags', '--output=/etc/passwd', '--output'],
      ['flags', '-o x', '-o'],
      ['flags', '-D/', '-D'],
      ['flags', '--wrap id', '--wrap'],
      ['flags', '--uid=0', '--uid'],
      ['flags', '--out=x', '--out is not allowed: the provider keeps it'],
      ['flags', '--cpus-per=1', '--cpus-per '],
      ['flags', '--array=1-9', '--array'],
      ['flags', '--requeue', '--requeue'],
      ['flags', '--', '-- '],
      ['flags', '-', '- '],
      ['flags', 'gpu', '"gpu"'],
      ['flags', '--comment', '--comment needs a value'],
      ['flags', '--comment "a\n#SBATCH --uid=0"', 'line break'],
      ['flags', '--comment "open', 'EOF'],
      ['mpi-flags', '--task-prolog=/x', '--task-prolog'],
      ['mpi-flags', '--kill-on-bad-exit=0', '--kill-on-bad-exit'],
      ['mpi-flags', 'sh', '"sh"'],
      ['singularity-mounts', '--bind /a --fakeroot', '--fakeroot'],
      ['singularity-mounts', '--bind a:/b', 'absolute'],
      ['singularity-mounts', '-B /a:/b:image-src=/', ':ro or :rw'],
      ['singularity-mounts', '--mount type=bind,src=/a,dst=/b,id=1', 'id=1'],
      ['singularity-options', '--nv', 'allowHostCommands'],
      ['pre-exec', 'id', 'allowHostCommands'],
      ['singularity-commands', 'id', 'allowHostCommands'],
      ['flavor', 'toString', 'no flavor "toString"'],
    ];
    for (const [name, value, named] of refused) {
      it(`rejects ${name}: ${JSON.stringify(value)}`, () => {
        const error = expect(() => request({ annotations: { [name]: value } }))
          .to.throw(`slurm-job.vk.io/${name}: `)
          .with.include({ code: 'Rejected' });
        error.and.has.property('message').that.includes(named);
      });
    }

    it('takes further options that the operator allows, and gives one that lacks its value nothing to swallow', () => {
      const { flags } = request(
        { annotations: { flags: '--mail-user --mail-type END' } },
        { allowedFlags: ['--mail-user', '--mail-type'] },
      );
      expect(toArguments(flags, '--spare')).to.include('--mail-type=END');
      expect(toArguments(flags, '--spare').slice(-2)).to.eql(['--mail-user', '--spare']);
    });

    it('reads binds in each spelling', () => {
      const mounts = '--bind /a:/x,/b:/y:ro -B/c --bind=/d:/z:rw --mount "type=bind,source=/e f,dst=/w,ro"';
      expect(request({ annotations: { 'singularity-mounts': mounts } }).run.apptainer.binds.map(Object.values)).to.eql([
        ['/a', '/x', false],
        ['/b', '/y', true],
        ['/c', '/c', false],
        ['/d', '/z', false],
        ['/e f', '/w', true],
      ]);
    });

    it("gives srun the job's CPUs and the pod's options", () => {
      const { ranks } = request({ annotations: { flags: '-c 3', 'mpi-flags': '--mpi pmix -np 4' } }).run;
      expect(ranks).to.eql({
        container: 'main',
        launch: ['srun', '--cpus-per-task=3', '--mpi=pmix', '--ntasks=4', '--export=ALL', '--kill-on-bad-exit=1'],
      });
    });

    it("lets image-root replace the site's prefix, even when empty", () => {
      const prefixOf = (annotations) => request({ annotations }, { images: { prefix: '/site/' } }).run.imagePrefix;
      expect([{}, { 'image-root': '/own/' }, { 'image-root': '' }].map(prefixOf)).to.eql(['/site/', '/own/', '']);
    });

    it('warns of one that has no effect', () => {
      expect(request({ annotations: { 'enroot-mounts': 'x' } }).run.warnings[0].message).to.include(
        'slurm-job.vk.io/enroot-mounts',
      );
    });

    it('turns any text into a rejection, or into options from the allow-list alone', () => {
      const pieces = [
        '--comment',
        '--output',
        '--time',
        '-J',
        '-o',
        '-p',
        ' ',
        ' ',
        '=',
        '"',
        "'",
        '\\',
        '\n',
        ':',
        '$(id)',
        'x',
        '--',
      ];
      fc.assert(
        fc.property(fc.string({ unit: fc.constantFrom(...pieces) }), (flags) => {
          let args;
          try {
            args = toArguments(request({ annotations: { flags } }).flags, '--time=1');
          } catch (error) {
            return error.code === 'Rejected';
          }
          return args.every((arg) => /^--(comment|time|job-name|partition|signal|nodes)=.+$/.test(arg));
        }),
        { ...SEEDED, numRuns: 1000 },
      );
    });

    it('passes any printable value through as it is', () => {
      fc.assert(
        fc.property(fc.string({ minLength: 1 }), (value) => {
          expect(flagsOf({ annotations: { flags: `--comment=${quote(value)}` } })).to.eql({ comment: value });
        }),
        SEEDED,
      );
    });
  });

  it("asks for a warning a grace period ahead of the time limit, but never for one at the job's start", () => {
    const warningFor = (time, terminationGracePeriodSeconds) =>
      Number(
        request({ annotations: { flags: time ? `-t ${time}` : '' }, spec: { terminationGracePeriodSeconds } })
          .flags.get('signal')
          .split('@')[1],
      );
    expect(['', '55', 'UNLIMITED', '0', '1', '0:20'].map((time) => warningFor(time, 30))).to.eql([
      40, 40, 40, 40, 20, 20,
    ]);
    expect(['2:01', '1:00:00', '0-2', '0-0:5', '9-0'].map((time) => warningFor(time, 1e6))).to.eql([
      140, 3560, 7160, 260, 65535,
    ]);
  });

  it('keeps the words of its command whole in the script', () => {
    const words = fc.sample(fc.string({ unit: fc.constantFrom(...' \n\'"$`\\#;*a') }), SEEDED);
    const command = ['printf', '%s\\0', ...words];
    const script = scriptBody({ node: {}, commands: [], command }, { commandEnv: [] });
    expect(execFileSync('bash', ['-c', script], { encoding: 'utf8' }).split('\0').slice(0, -1)).to.eql(words);
  });
});
