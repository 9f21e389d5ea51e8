import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { expect } from 'chai';
import { silentLogger } from '#lib/common/logger.js';
import { run } from '#lib/testing/host/run.js';
import { doctor } from 'podferry/slurm';
import { freePort, ROOT, together, until } from '../support/index.js';
import { onSite } from './site.js';
import { NEEDS_CLUSTER, WHOLE_NODES } from './wrappers.js';

/** The fix for each check that fails, by its name. */
async function fixesAt(site, options, more) {
  const findings = await doctor({ ...site.options, ...options }, silentLogger, more);
  return Object.fromEntries(
    findings.filter(({ ok }) => !ok).map(({ check, detail, fix }) => [check, `${fix} (${detail})`]),
  );
}

function writeProgram(site, name, script) {
  mkdirSync(join(site.dir, 'bin'), { recursive: true });
  writeFileSync(join(site.dir, 'bin', name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return join(site.dir, 'bin', name);
}

const JOB = 'a short job on a compute node';

describe("the Slurm provider's doctor", () => {
  const it = together(4);

  it(
    'converts an image, runs it through sbatch as root and as another user, and leaves nothing',
    onSite({}, async (site) => {
      const server = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1');
      await once(server, 'listening');
      const apiServer = `https://127.0.0.1:${server.address().port}`;
      const findings = await doctor(site.options, silentLogger, { apiServer }).finally(() => server.close());
      expect(findings.filter(({ ok }) => !ok)).to.eql([]);
      const details = Object.fromEntries(findings.map(({ check, detail }) => [check, detail]));
      expect(details).to.include.keys([
        'Slurm',
        'Apptainer',
        'shared directory',
        'image conversion',
        'Node on a compute node',
        'user namespaces on a compute node',
        'subordinate ids on a compute node',
        'route to the API server on a compute node',
      ]);
      expect(details).to.include({
        'a container as root on a compute node': 'ran as user 0',
        'a container as another user on a compute node': 'ran as user 77',
      });
      expect(details['limits on a compute node']).to.match(/^locked memory (\d+|unlimited)/);
      expect([site.calls('srun'), readdirSync(site.options.directory)]).to.eql([[], []]);
    }),
  );

  it(
    'names each missing program, and the partition that lacks it',
    onSite({ apptainer: '/no/apptainer', partitions: { gpu: { node: '/no/node' } } }, async (site) => {
      const fixes = await fixesAt(site, {}, { apiServer: `https://127.0.0.1:${await freePort()}` });
      expect(fixes).to.include.keys('Apptainer', 'Apptainer on a compute node');
      expect(fixes['route to the API server on a compute node']).to.include('podApiServer');
      expect(fixes['image conversion']).to.include('images.convertInJob');
      expect(fixes[`${JOB} of gpu`]).to.match(/`node`.*\/no\/node/);
      site.inject('squeue', 'exit 1');
      expect(await fixesAt(site)).to.have.keys('Slurm', 'Apptainer');
      expect(readdirSync(site.options.directory)).to.eql([]);
    }),
  );

  it(
    'names the settings for a site that refuses sizes and closes sinfo, and passes with them',
    onSite({}, async (site) => {
      site.inject('sbatch', `[ "$1" = --version ] || { ${WHOLE_NODES}\n}`);
      site.inject('sinfo', 'echo "slurm_load_partitions: Access/permission denied" >&2; exit 1');
      const first = await fixesAt(site);
      expect(first).to.have.keys('capacity', JOB);
      expect(first.capacity).to.include('`capacity`');
      expect(first[JOB]).to.include('`memoryOption`');

      const mended = { memoryOption: 'none', capacity: { cpu: 8, memory: '8Gi', 'nvidia.com/gpu': 2 } };
      const second = await fixesAt(site, mended);
      expect(second).to.have.keys('the option for GPUs');
      expect(second['the option for GPUs']).to.include('`gpuOption`');
      expect(await fixesAt(site, { ...mended, gpuOption: 'none' })).to.eql({});
    }),
  );

  const refusals = {
    '`cluster`': NEEDS_CLUSTER,
    '`commandEnv`': 'echo "sbatch: error: Protocol authentication error" >&2; exit 1',
    '`defaults.account`': 'echo "Invalid account or account/partition combination specified" >&2; exit 1',
    '`pools`': 'echo "Too many simultaneous jobs in queue"; exit 1',
  };
  for (const [setting, script] of Object.entries(refusals)) {
    it(
      `names ${setting} where sbatch fails for want of it`,
      onSite({}, async (site) => {
        site.inject('sbatch', `[ "$1" = --version ] || { ${script}\n}`);
        expect((await fixesAt(site))[JOB]).to.include(setting);
      }),
    );
  }

  it(
    'names each flavor, rule and pool that Slurm would refuse, and finds that jobs cannot start steps',
    onSite({}, async (site) => {
      site.inject('srun', 'echo "srun: error: Protocol authentication error" >&2; exit 1');
      const fixes = await fixesAt(site, {
        flavors: { small: { cpu: 2 }, huge: { cpu: 65 } },
        namespaces: { good: { partition: 'gpu' }, typo: { partition: 'gpus' } },
        pools: { warm: { cpu: 64 }, wide: { flags: ['--gres=gpu:3'] } },
      });
      expect(fixes).to.have.keys('flavors.huge', 'namespaces.typo', 'pools.wide', 'job steps on a compute node');
      expect(fixes['namespaces.typo']).to.match(/^Correct `namespaces.typo`.*Invalid partition/);
    }),
  );

  it(
    'prepares its job as that of a pod, with no login shell, and names `defaults.time` where the site wants a time',
    onSite({}, async (site) => {
      const shell = writeProgram(site, 'shell', '[ "$1" != -l ] && exec /bin/bash "$@"');
      site.inject('sbatch', 'case "$*" in *--version*|*--time=*) ;; *) echo "error: give a time limit"; exit 1;; esac');
      const fixes = await fixesAt(site, { shell });
      expect(fixes).to.have.keys('a pod that asks for nothing');
      expect(fixes['a pod that asks for nothing']).to.include('`defaults.time`');
    }),
  );

  it(
    'refuses a Slurm that is too old',
    onSite({}, async (site) => {
      site.inject('sbatch', 'echo slurm 21.08.8; exit');
      expect((await fixesAt(site)).Slurm).to.match(/`slurmBin`.*21.08.8 is older than 22.05/);
    }),
  );

  it(
    'names a container runtime that is too old, here and on compute nodes',
    onSite({}, async (site) => {
      const script = `
        [ "$1" != --version ] || exec echo singularity version 3.5.3
        exec ${site.options.apptainer} "$@"`;
      const fixes = await fixesAt(site, { apptainer: writeProgram(site, 'singularity', script) });
      expect(fixes.Apptainer).to.match(/`apptainer`.*3\.5\.3", which cannot run pods/);
      expect(fixes['Apptainer on a compute node']).to.match(/`apptainer`.*3\.5\.3 cannot run pods/);
    }),
  );

  it(
    'names the settings for a node with no FUSE, and a fast network but little locked memory',
    onSite({}, async (site) => {
      const resultFile = join(site.dir, 'findings.json');
      const request = {
        resultFile,
        runner: join(ROOT, 'dist/lib/runner/runner.cjs'),
        apptainer: site.options.apptainer,
        mountsSif: true,
      };
      const script = 'mount -t tmpfs none /dev && mkdir /dev/infiniband && : > /dev/null && ulimit -l 64 && exec "$@"';
      const program = [process.execPath, join(ROOT, 'dist/examples/slurm/doctor/node-check.js')];
      await run('unshare', ['-rm', 'sh', '-c', script, 'sh', ...program, JSON.stringify(request)]);
      const findings = JSON.parse(readFileSync(resultFile, 'utf8'));
      const fixFor = (name) => findings.find(({ check }) => check === `${name} on a compute node`).fix;
      expect(fixFor('/dev/fuse')).to.include('`images.format`');
      expect(fixFor('limits')).to.include('--propagate=NONE');
    }),
  );

  it(
    'waits as long as it is told to, and then takes its job out of the queue',
    onSite({ defaults: { flags: ['--hold'] } }, async (site) => {
      expect((await fixesAt(site, {}, { waitSeconds: 3 }))[JOB]).to.match(/--wait SECONDS.*after 3 s/);
      await until('the job to go', async () => (await site.jobs()).length === 0);
    }),
  );

  it(
    'tells of refused user namespaces, and of a scratch folder in memory',
    onSite({ scratch: '/dev/shm' }, async (site) => {
      writeProgram(site, 'unshare', 'echo "unshare: write failed /proc/self/uid_map: Not permitted" >&2; exit 1');
      const findings = await doctor({ ...site.options, prologue: `PATH=${site.dir}/bin:$PATH` }, silentLogger);
      const finding = (name) => findings.find(({ check }) => check === `${name} on a compute node`);
      expect(finding('user namespaces').ok).to.equal(false);
      expect(finding('user namespaces').fix).to.include('kernel.apparmor_restrict_unprivileged_userns');
      expect(finding('scratch folder').detail).to.match(/is memory.*`scratchOption`/);
    }),
  );

  it(
    'fails where Apptainer is there, but its configuration lets no container start',
    onSite({}, async (site) => {
      const refuse = 'echo "FATAL: user bind control is disabled by system administrator" >&2; exit 255';
      const script = `case " $* " in *" exec "*) ${refuse};; esac; exec ${site.options.apptainer} "$@"`;
      const fixes = await fixesAt(site, {
        partitions: { main: { apptainer: writeProgram(site, 'apptainer', script) } },
      });
      expect(fixes['a container as root on a compute node of main']).to.include('user bind control = yes');
    }),
  );

  it(
    'names `architecture` where images would be pulled for another',
    onSite({ images: { architecture: process.arch === 'arm64' ? 'amd64' : 'arm64' } }, async (site) => {
      expect((await fixesAt(site))['architecture on a compute node']).to.include('`architecture`');
    }),
  );
});
