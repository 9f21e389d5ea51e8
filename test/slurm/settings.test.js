import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { settingsOf } from '#examples/slurm/settings.js';
import { optionsSchema, SlurmProvider } from 'podferry/slurm';
import { launchScript, tempDir } from '../support/index.js';

const INTERLINK = `
SidecarPort: "4000"
SbatchPath: "/opt/slurm/bin/sbatch"
SqueuePath: ""
CommandPrefix: "module load apptainer"
ImagePrefix: "docker://"
SingularityPath: singularity
SingularityDefaultOptions: ["--nv", "--no-eval", "--containall", "--no-umask"]
DataRootFolder: "/scratch/jobs/"
Tsocks: false
DefaultFlavor: small
Flavors:
  small: { Name: small, CPUDefault: 4, MemoryDefault: 16GB, UID: 1001, SlurmFlags: ["--partition=short", "-t 10"] }
`;

function fileWith(text) {
  const file = join(tempDir(), 'SlurmConfig.yaml');
  writeFileSync(file, text);
  return file;
}

describe("the Slurm provider's settings", () => {
  const wrong = [
    [{ directory: undefined }, /directory: expected a folder/],
    [{ directory: '/scratch/%u' }, /directory: expected a path without %/],
    [{ allowedFolder: [] }, /did you mean "allowedFolders"/],
    [{ allowedFlags: ['--output'] }, /allowedFlags\[0\]: this option is the provider's own/],
    [{ defaults: { flags: ['--requeue'] } }, /defaults.flags\[0\]: --requeue is not allowed/],
    [{ flavors: { a: { memory: '4GB' } } }, /flavors.a.memory: .*did you mean 4Gi/],
    [{ defaults: { memory: 4096 } }, /defaults.memory: .*did you mean 4096Mi/],
    [{ capacity: { memory: 64 } }, /capacity.memory: .*64Gi/],
    [{ runnerMemory: '512m' }, /runnerMemory: .*did you mean 512Mi/],
    [{ defaults: { cpu: '4Gi' } }, /defaults.cpu: 4Gi is a size/],
    [{ directory: '/etc/podferry/$SCRATCH/podferry' }, /directory: \$SCRATCH is not expanded/],
    [{ apptainer: '~/bin/apptainer' }, /apptainer: ~ is not expanded/],
    [{ executorAddress: 'login1:8443' }, /executorAddress: .*without a port/],
    [{ namespaces: null }, /namespaces: expected/],
    [{ partitions: { arm: { architecture: 'aarch64' } } }, /did you mean arm64/],
    [{ resources: { 'x.org/fpga': 'fpga:2' } }, /with no count/],
    [{ refusals: { final: ['('] } }, /refusals.final\[0\]: Invalid regular expression/],
    [{ defaults: { flags: ['-M other'] } }, /the site's setting `cluster`/],
    [{ defaultPool: 'warm' }, /defaultPool: expected one of the pools/],
    [{ pools: { warm: { maxjobs: 2 } } }, /did you mean "maxJobs"/],
    [{ defaultFlavor: 'big' }, /defaultFlavor: expected one of the flavors/],
  ];
  for (const [options, message] of wrong) {
    it(`refuses ${JSON.stringify(options)}`, () =>
      expect(() => new SlurmProvider({ directory: '/shared', ...options })).to.throw(message));
  }

  it('reads its own output again, as the command line needs', () => {
    const once = optionsSchema.parse({
      directory: '/shared',
      flavors: { a: { cpu: 2 } },
      images: { convertInJob: { memory: '8Gi' } },
    });
    expect(optionsSchema.parse(once)).to.eql(once);
  });

  describe('from an interLink file', () => {
    it('takes what has a meaning here, names every other key, and runs ownerless pods once', () => {
      const ignored = [];
      const settings = settingsOf(
        { interlinkConfigFile: fileWith(INTERLINK) },
        { warn: (message, { key }) => ignored.push(key) },
      );
      expect(settings).to.deep.include({
        directory: '/scratch/jobs',
        commands: { sbatch: '/opt/slurm/bin/sbatch' },
        apptainer: 'singularity',
        apptainerOptions: ['--no-umask'],
        prologue: 'module load apptainer',
        defaultFlavor: 'small',
        flavors: { small: { cpu: '4', memory: '16Gi', flags: ['--partition=short', '-t 10'] } },
        runOwnerlessPodsOnce: true,
      });
      expect(settings.images.prefix).to.equal('docker://');
      expect(ignored).to.eql(['SidecarPort', 'Tsocks', 'Flavors.small.Name', 'Flavors.small.UID']);
    });

    it("lets the provider's own settings win", () => {
      const own = { directory: '/own', runOwnerlessPodsOnce: false, apptainerOptions: [] };
      expect(settingsOf({ interlinkConfigFile: fileWith(INTERLINK), ...own })).to.deep.include(own);
    });

    it('reads CRLF and a byte-order mark', () => {
      expect(
        settingsOf({ interlinkConfigFile: fileWith(`\uFEFF${INTERLINK.trim().replaceAll('\n', '\r\n')}`) }).directory,
      ).to.equal('/scratch/jobs');
    });

    it('refuses what it would get wrong', () => {
      const read = (text) => () => settingsOf({ interlinkConfigFile: fileWith(text) });
      expect(read('SbatchPath: ssh login sbatch')).to.throw(/SlurmConfig.yaml: SbatchPath: expected a path alone/);
      expect(read('ContainerRuntime: enroot')).to.throw(/ContainerRuntime: expected singularity/);
      expect(read('BashPath: /bin/bash')).to.throw(/DataRootFolder/);
      expect(read('a: [')).to.throw(/cannot read the interLink configuration/);
    });
  });
});

describe('podferry/runner', () => {
  it('loads without the Kubernetes client', async () => {
    const hook =
      'export const resolve = (name, context, next) => {' +
      ' if (name.startsWith("@kubernetes/")) throw new Error(name); return next(name, context); }';
    const child = launchScript(
      `(await import('node:module')).register('data:text/javascript,${hook}'); await import('podferry/runner');`,
    );
    expect(await child.exited, child.output).to.equal(0);
  });
});
