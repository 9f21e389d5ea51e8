import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { silentLogger } from '#lib/common/logger.js';
import createProvider, { doctor } from 'podferry/slurm';
import { startRegistry } from '../batch/images/registry.js';
import { tempDir, testImages, together } from '../support/index.js';
import { findRuntime, OTHER_RUNTIMES } from '../support/runtimes.js';
import { onSite, podOf } from './site.js';

for (const spec of OTHER_RUNTIMES) {
  describe(`a site with ${spec}`, () => {
    const it = together(3);
    let registry;
    let apptainer;
    before(async () => {
      [registry, apptainer] = await Promise.all([startRegistry(), findRuntime(spec)]);
      await registry.push('app');
    });
    after(() => registry?.stop());
    const withRuntime = (images) => () => ({ apptainer, images });

    it(
      'passes the doctor',
      onSite(withRuntime(), async (site) => {
        const findings = await doctor(site.options, silentLogger);
        expect(findings.filter(({ ok }) => !ok)).to.eql([]);
        expect(findings.find(({ check }) => check === 'Apptainer on a compute node').detail).to.include(
          spec.split('=')[1],
        );
      }),
    );

    for (const format of ['sif', 'directory']) {
      it(
        `converts an image to a ${format}, and runs it with a private root and its volumes`,
        onSite(withRuntime({ format }), async (site) => {
          const script = `
            rm -r /var && touch /bin/new /new && echo $SAYS $$ > /dev/shm/f && cat /dev/shm/f
            ls -d /sys/kernel /etc/localtime /.podferry* 2>/dev/null`;
          const pod = site.counted({ image: `${registry.host}/app:1`, script });
          const { log, containers } = await site.run(pod);
          expect(log, JSON.stringify(containers)).to.equal('app 1\n/sys/kernel\n');
          expect(site.runs(pod)).to.equal(1);
        }),
      );
    }

    it(
      "passes the site's binds on, and leaves a folder image as it was",
      onSite(
        ({ shared }) => ({ apptainer, apptainerOptions: [`--bind=${shared}:/site/data`] }),
        async (site) => {
          const path = (await testImages()).busybox.directory;
          site.options.images.aliases = { local: { path, env: { PATH: '/bin' } } };
          site.start();
          writeFileSync(join(site.shared, 'f'), 'of the site\n');
          const script = 'cat /site/data/f /etc/mark 2>/dev/null; echo changed > /etc/mark';
          const logOfRun = async () => (await site.run(podOf({ image: 'local', script }))).log;
          expect([await logOfRun(), await logOfRun()]).to.eql(['of the site\n', 'of the site\n']);
        },
      ),
    );
  });
}

describe("the Slurm provider's start", () => {
  function startWith(version, images) {
    const apptainer = join(tempDir(), 'runtime');
    writeFileSync(apptainer, `#!/bin/sh\necho ${version}\n`, { mode: 0o755 });
    return createProvider({ directory: tempDir(), apptainer, images }, silentLogger).close();
  }

  for (const version of ['2.4.6-master', 'singularity version 3.6.4-1.el7']) {
    it(`refuses ${version} by name, unless only compute nodes need a runtime`, async () => {
      expect(() => startWith(version)).to.throw(`"${version}", which cannot run pods: set apptainer`);
      await startWith(version, { convertInJob: true });
    });
  }

  for (const version of ['singularity version 3.8.7', 'singularity-ce version 3.11.4', 'apptainer version 1.10.0']) {
    it(`takes ${version}`, () => expect(() => startWith(version)).not.to.throw());
  }
});
