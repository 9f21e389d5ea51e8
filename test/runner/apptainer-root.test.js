import { execFileSync } from 'node:child_process';
import { chmodSync, mkdirSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { signalIfAlive } from '#lib/runner/process/process-tree.js';
import { descendantsOf, findTool, sh, tempDir, testImages, together } from '../support/index.js';
import { customImage, onHostWhere } from './apptainer-images.js';
import { at, emptyDir, inApptainer, trials } from './harness.js';

describe("a container's root in Apptainer", () => {
  const { start, run } = trials(inApptainer);
  const it = together(4);
  const runImage = async (change, spec, image) =>
    run(spec, { settings: { image: { path: await customImage(change), ...image } } });
  const sif = async () => ({ image: { path: realpathSync((await testImages()).busybox.sif) } });

  it('is a kernel overlay in which folders can be removed and renamed, over a folder and over a SIF', async () => {
    const script = `
      rm -r /var && mkdir /var /x && ls /var && echo more >> /etc/passwd
      before=$(stat -c %i /x) && mv /x /y && [ $before = $(stat -c %i /y) ] && stat -f -c %t /`;
    const spec = { containers: [sh(script)] };
    const results = await Promise.all([run(spec), run(spec, { settings: await sif() })]);
    expect(results.map(({ logs }) => logs.main)).to.eql(['794c7630\n', '794c7630\n']);
  });

  it("is writable through Apptainer's own overlay where the scratch folder cannot hold the kernel's", async () => {
    const scratch = tempDir();
    const containers = [
      sh('echo new > /f; echo volume > /w/f; cat /f /w/f; echo $$; ls /.podferry*/*', { mounts: [at('w', '/w')] }),
      sh('touch /f', { name: 'locked', securityContext: { readOnlyRootFilesystem: true } }),
    ];
    const before = onHostWhere('mount -t ramfs none "$1"', scratch);
    const { logs } = await run({ volumes: [emptyDir('w')], containers }, { scratch, before });
    expect(logs.main).to.match(/^new\nvolume\n1\n.*No such file/);
    expect(logs.locked).to.include('Read-only file system');
  });

  // Only root can make files for another account.
  if (process.getuid() === 0) {
    it("takes volumes and new files over a folder of another account's, and says what it cannot take", async () => {
      const ofAnother = (root) => {
        mkdirSync(join(root, 'opt/old/deep'), { recursive: true });
        writeFileSync(join(root, 'opt/old/deep/f'), '');
        chmodSync(join(root, 'tmp'), 0o1777);
        execFileSync('chown', ['-hR', '4242:4242', root]);
      };
      const script = 'rm -r /opt/old && touch /opt/new /etc/new /var/run/w/f && ls /opt && stat -c %a /tmp';
      const spec = { volumes: [emptyDir('w')], containers: [sh(script, { mounts: [at('w', '/var/run/w')] })] };
      const { logs, ends, events } = await runImage(ofAnother, spec);
      expect(logs.main, ends.main.message).to.equal('new\n1777\n');
      expect(events.map(({ reason }) => reason)).to.include('ImageNotOwned');
    });
  }

  it('is laid on the image where the runtime makes no overlay, and refused if the kernel makes none', async () => {
    const program = join(tempDir(), 'runtime');
    const apptainer = await findTool('apptainer');
    const withoutOverlay = `#!/bin/sh
      for word; do shift; case $word in --overlay|stage/overlay) ;; *) set -- "$@" "$word";; esac; done
      PATH=${dirname(apptainer)}:$PATH APPTAINER_UNDERLAY=1 exec ${apptainer} "$@"`;
    writeFileSync(program, withoutOverlay, { mode: 0o755 });
    const spec = { containers: [sh('rm -r /var && touch /bin/new && stat -f -c %t / /bin')] };
    const settings = { program };
    expect((await run(spec, { settings })).logs.main).to.equal('794c7630\n794c7630\n');

    const scratch = tempDir();
    const { ends } = await run(spec, { settings, scratch, before: onHostWhere('mount -t ramfs none "$1"', scratch) });
    expect(ends.main).to.include({ reason: 'StartError' });
    expect(ends.main.message).to.match(/made an overlay.*scratch folder/);
  });

  it('outlives a SIGTERM to every process of the job', async () => {
    const script = `
      trap 'sleep 0.5; cp /etc/group /new && cat /new; exit $?' TERM
      echo up
      while :; do sleep 0.1; done 2>/dev/null`;
    const trial = await start({ containers: [sh(script)] }, { settings: await sif() });
    await trial.logged(/up/);
    for (const pid of [...descendantsOf(trial.runner.pid), trial.runner.pid]) signalIfAlive(pid, 'SIGTERM');
    const { logs, ends } = await trial.done();
    expect(logs.main).to.include('root:x:0:');
    expect(ends.main.exitCode).to.equal(0);
  });

  it("keeps the image's volumes writable, with their content, when it is read-only", async () => {
    const addData = (root) => {
      mkdirSync(join(root, 'data'));
      writeFileSync(join(root, 'data/seed'), '');
    };
    const script = 'touch /data/new /absent/new; ls /data; pwd; touch /f 2>/dev/null || echo read-only';
    const container = sh(script, { workingDir: '/made', securityContext: { readOnlyRootFilesystem: true } });
    const { logs } = await runImage(addData, { containers: [container] }, { volumes: ['/data', '/absent'] });
    expect(logs.main).to.equal('new\nseed\n/made\nread-only\n');
  });

  for (const [target, volume] of [
    ['../tmp/resolv.conf', '/tmp'],
    ['/run/systemd/resolve/stub-resolv.conf', '/run'],
  ]) {
    it(`has the pod's resolver behind a link into a volume at ${volume}`, async () => {
      const link = (root) => {
        rmSync(join(root, 'etc/resolv.conf'), { force: true });
        symlinkSync(target, join(root, 'etc/resolv.conf'));
      };
      const mounts = [at('v', volume)];
      const { logs } = await runImage(link, {
        volumes: [emptyDir('v')],
        initContainers: [sh('echo "# mark" >> /etc/resolv.conf', { name: 'first' })],
        containers: [sh('tail -n 1 /etc/resolv.conf', { mounts })],
      });
      expect(logs.main).to.match(/# mark\n$/);
    });
  }

  it("holds no file that acts on the runner's own tools", async () => {
    const addFiles = (root) => {
      writeFileSync(join(root, 'etc/ld.so.preload'), '/usr/lib/liballoc.so\n');
      writeFileSync(join(root, '.singularity.d/env/0.sh'), 'exit 9\n');
      symlinkSync('/etc', join(root, '.podferry'));
    };
    const spec = { volumes: [emptyDir('w')], containers: [sh('echo ok', { mounts: [at('w', '/w')] })] };
    expect((await runImage(addFiles, spec)).logs.main).to.equal('ok\n');
  });

  it('gives its env from a converted folder that has no shell', async () => {
    const strip = (root) => {
      rmSync(join(root, 'bin/sh'));
      const script = 'export PATH="/bin"\nexport A="${A:-"a \\"b\\""}"\n';
      writeFileSync(join(root, '.singularity.d/env/10-docker2singularity.sh'), script);
    };
    const spec = { containers: [{ name: 'main', command: ['env'] }] };
    const { logs } = await runImage(strip, spec, { native: true, env: undefined });
    expect(logs.main.split('\n')).to.include.members(['PATH=/bin', 'A=a "b"']);
  });

  it('takes an entrypoint of one empty word for none', async () => {
    const settings = { image: { entrypoint: [''], cmd: ['echo', 'cmd'] } };
    expect((await run({ containers: [{ name: 'main' }] }, { settings })).logs.main).to.equal('cmd\n');
  });
});
