import {
  appendFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { procFile } from '#lib/runner/process/process-tree.js';
import { run as runProgram } from '#lib/testing/host/run.js';
import { canMountSif } from '#lib/testing/sandbox/images.js';
import { IDLE, descendantsOf, isAlive, sh, tempDir, testImages, together, until } from '../support/index.js';
import { customImage } from './apptainer-images.js';
import { at, emptyDir, files, inApptainer, trials } from './harness.js';

const parseEnv = (log) =>
  Object.fromEntries(
    log
      .split('\0')
      .filter(Boolean)
      .map((entry) => entry.split(/=(.*)/s)),
  );
/** Under root, a user namespace makes the runner a user without any capability who can still read the tools. */
const UNPRIVILEGED = process.getuid() === 0 ? ['unshare', '--map-user=65534', '--map-group=65534'] : [];
const PRINT_ENV = { name: 'main', command: ['cat', '/proc/1/environ'] };

async function withFuseHelpers() {
  const { sif, directory } = (await testImages()).busybox;
  return { image: { path: realpathSync(canMountSif() ? sif : directory) } };
}

describe('the runner in Apptainer', () => {
  const { prepare, start, run } = trials(inApptainer);
  const it = together(4);

  it('gives exactly the env asked for, whatever its names and values', async () => {
    const env = {
      'a.b-c': 'dotted',
      '1 %s\\': 'odd',
      '-i': 'dash',
      HOME: '/my home',
      UID: '7',
      PWD: '/x',
      IFS: '',
      FROM_IMAGE: '',
      APPTAINER_BIND: '/etc',
      LD_LIBRARY_PATH: '/lib',
      TEXT: 'a"b\'c `id` $(id) ${HOME} \\u000A \\n %d\r\n\t\u0001é世\n',
      LONG: 'x y'.repeat(30_000),
      IP: '<ip>',
    };
    const { logs } = await run(
      { containers: [{ ...PRINT_ENV, env: { ...env, SITE_B: 'pod' }, podIPMarker: '<ip>' }] },
      {
        settings: { image: { env: ['PATH=/bin', 'FROM_IMAGE=image', 'SITE_A=image'] } },
        plan: { env: { SITE_A: 'site', SITE_B: 'site' }, passEnv: ['JOB_*'] },
        env: { JOB_ID: '5', OTHER: 'no', APPTAINERENV_LEAK: 'no', http_proxy: 'no' },
      },
    );
    expect(parseEnv(logs.main)).to.eql({
      ...env,
      IP: '127.0.0.1',
      PATH: '/bin',
      HOSTNAME: 'p',
      SITE_A: 'site',
      SITE_B: 'pod',
      JOB_ID: '5',
    });
  });

  it("keeps the pod's env off command lines and away from processes on the host", async () => {
    const env = { PASSWORD: 'hunter2-xyz', LD_PRELOAD: '/no/such.so' };
    const trial = await start({ containers: [sh(IDLE, { env })] });
    await trial.running();
    const session = trial.open(['sh', '-c', 'echo "$PASSWORD $LD_PRELOAD"; sleep 100']);
    await session.shown(/hunter2-xyz \/no\/such.so/);
    const tree = descendantsOf(trial.runner.pid).filter((pid) => procFile(pid, 'cmdline').includes('podferry'));
    expect(tree).to.have.length.above(2);
    for (const pid of tree) expect(procFile(pid, 'cmdline')).not.to.include('hunter2');
    for (const pid of tree) expect(procFile(pid, 'environ')).not.to.match(/(^|\0)LD_PRELOAD=/);
    expect(session.seen.stderr).to.equal('');
    await trial.directory.stop(0);
    expect(await session.result).to.equal(137);
  });

  it("runs the command as PID 1, with real pipes, a made working directory and the pod's host name", async () => {
    const script = `
      echo $$ $(pwd) $(hostname) $(id -u) $HOME
      echo out > /dev/stdout
      test -c /dev/full && readlink /proc/1/fd/0
      grep -c -E "10.1.2.3.db.db2|127.0.0.1.web" /etc/hosts`;
    const { logs } = await run({
      hostname: 'web',
      hostAliases: [{ ip: '10.1.2.3', hostnames: ['db', 'db2'] }],
      containers: [sh(script, { workingDir: '/new/deep' })],
    });
    expect(logs.main).to.equal('1 /new/deep web 0 /root\nout\n/dev/null\n2\n');
  });

  it('reports a command that cannot start as StartError', async () => {
    const commands = { absent: ['nothing'], path: ['/bin/nothing'], plain: ['/etc/passwd'], none: [] };
    const containers = [
      ...Object.entries(commands).map(([name, command]) => ({ name, command })),
      sh('true', { env: { A: 'a\0' } }),
    ];
    const { ends } = await run({ containers });
    for (const end of Object.values(ends)) expect(end).to.include({ exitCode: 128, reason: 'StartError' });
    expect(ends.absent.message).to.include('exec: "nothing": executable file not found in $PATH');
    expect(ends.path.message).to.include('stat /bin/nothing: no such file or directory');
    expect(ends.plain.message).to.include('permission denied');
    expect(ends.none.message).to.equal('no command specified');
    expect(ends.main.message).to.include('NUL');
  });

  it("gives Apptainer's own words when it fails", async () => {
    const path = join(tempDir(), 'broken.sif');
    writeFileSync(path, 'not an image');
    const { ends } = await run({ containers: [sh('true')] }, { settings: { image: { path } } });
    expect(ends.main).to.include({ exitCode: 128, reason: 'StartError' });
    expect(ends.main.message).to.match(/Apptainer could not start the container.*broken\.sif/s);
  });

  it('runs and enters an image that has one program and no shell', async () => {
    const path = join(tempDir(), 'bare');
    mkdirSync(join(path, 'a=b'), { recursive: true });
    for (const name of ['sleep', 'a=b/env'])
      cpSync(join((await testImages()).busybox.directory, 'bin/busybox'), join(path, name));
    const trial = await start(
      { containers: [{ name: 'main', command: ['/sleep', '100'], env: { 'x.y': 'z' } }] },
      { settings: { image: { path } } },
    );
    await trial.running();
    expect((await trial.exec(['/a=b/env'])).stdout).to.equal('PATH=/bin\nHOSTNAME=p\nHOME=/\nx.y=z\n');
  });

  it("applies a native image's own env scripts, beneath the pod's env", async () => {
    const path = await customImage((root) =>
      writeFileSync(
        join(root, '.singularity.d/env/90-environment.sh'),
        'export A=image B=image\nexport PATH=/opt:$PATH\n',
      ),
    );
    const { logs } = await run(
      { containers: [{ ...PRINT_ENV, env: { B: 'pod' } }] },
      { settings: { image: { path, native: true, env: undefined } } },
    );
    expect(parseEnv(logs.main))
      .to.include({ A: 'image', B: 'pod', HOME: '/root' })
      .and.not.have.any.keys('APPTAINER_CONTAINER', 'PS1');
    expect(parseEnv(logs.main).PATH).to.match(/^\/opt:/);
  });

  it('puts the GPU libraries that Apptainer mounts on the library path', async () => {
    const library = join(tempDir(), 'libcuda.so');
    writeFileSync(library, '');
    const settings = {
      options: ['--nv', `--containlibs=${library}`],
    };
    const { logs } = await run(
      { containers: [sh('echo $LD_LIBRARY_PATH', { env: { LD_LIBRARY_PATH: '/mine' } })] },
      { settings },
    );
    expect(logs.main).to.equal('/mine:/.singularity.d/libs\n');
  });

  it('mounts nested volumes in any order and at any path, and keeps read-only ones so', async () => {
    const mounts = [
      at('inner', '/c/d/inner'),
      at('work', '/c/d'),
      at('outer', '/c'),
      at('inner', '/a b,c:"d"'),
      at('inner', '/c/one', { subPath: 'k' }),
    ];
    const script = `
      cat /c/k /c/d/inner/k /a*/k /c/one; touch /c/d/f
      mount -o remount,rw,bind /c 2>/dev/null
      touch /c/f 2>/dev/null || echo read-only`;
    const { logs } = await run({
      volumes: [files('outer', { k: '1' }), files('inner', { k: '2' }), emptyDir('work')],
      containers: [sh(script, { mounts, securityContext: { capabilities: { add: ['SYS_ADMIN'] } } })],
    });
    expect(logs.main).to.equal('1222read-only\n');
  });

  it("mounts through an image's links, also into another volume and under a read-only root", async () => {
    const path = await customImage((root) => {
      mkdirSync(join(root, 'run'));
      symlinkSync('/run', join(root, 'var/run'));
    });
    const token = at('token', '/var/run/secrets/t');
    const container = (name, mounts, readOnlyRootFilesystem) =>
      sh('cat /run/secrets/t/k', { name, mounts, securityContext: { readOnlyRootFilesystem } });
    const containers = [
      container('alone', [token]),
      container('inner', [token, at('a', '/run')]),
      container('locked', [token, at('b', '/run')], true),
    ];
    const { logs, ends } = await run(
      { volumes: [files('token', { k: 'v' }), emptyDir('a'), emptyDir('b')], containers },
      { settings: { image: { path } } },
    );
    expect(logs, JSON.stringify(ends)).to.eql({ alone: 'v', inner: 'v', locked: 'v' });
  });

  it('shares /dev/shm and memory volumes among containers, and nothing of the host', async () => {
    const mounts = [at('memory', '/m')];
    const { logs } = await run({
      volumes: [emptyDir('memory', true)],
      initContainers: [sh('echo a > /dev/shm/f; echo b > /m/f', { name: 'first', mounts })],
      containers: [
        sh('cat /dev/shm/* /m/f; stat -f -c %T /m /dev/shm; ls /tmp', { mounts }),
        sh('cat /dev/shm/f', { name: 'own', mounts: [at('memory', '/dev/shm')] }),
      ],
    });
    expect(logs).to.include({ main: 'a\nb\ntmpfs\ntmpfs\n', own: 'b\n' });
  });

  it("never follows a container's links to the host", async () => {
    const secret = join(tempDir(), 'secret');
    writeFileSync(secret, 'of the host');
    const work = [at('work', '/w')];
    const links = `
      ln -s ${secret} /w/file; ln -s ../../.. /w/up; mkdir /w/real; ln -s real /w/fine
      ln -sf ${secret} /dev/termination-log; true`;
    const using = (name) => sh('echo ran', { name, mounts: [at('work', '/s', { subPath: name })] });
    const trial = await start({
      volumes: [emptyDir('work')],
      initContainers: [sh(links, { name: 'first', mounts: work })],
      containers: ['file', 'up', 'fine'].map(using),
    });
    for (const name of ['file', 'up']) {
      const { state } = await trial.container((report) => report.state.waiting, name);
      expect(state.waiting.reason).to.equal('CreateContainerConfigError');
      expect(state.waiting.message).to.include('leads out of the volume');
    }
    await trial.logged(/ran/, 'fine');
    await trial.directory.stop(0);
    expect((await trial.done()).ends.first.message).to.equal(undefined);
  });

  it('mounts a host path, but not one that has become a link since it was checked', async () => {
    const [good, swapped] = [tempDir(), tempDir()];
    const volumes = ['good', 'swapped'].map((name) => ({ kind: 'hostPath', name }));
    const containers = volumes.map(({ name }) => sh('echo x > /h/f', { name, mounts: [at(name, '/h')] }));
    const trial = await prepare({ volumes, containers }, { plan: { hostPaths: { good, swapped } } });
    rmSync(swapped, { recursive: true });
    symlinkSync(tempDir(), swapped);
    expect((await trial.start().event('FailedMount')).message).to.include('now leads through a symbolic link');
    await trial.container(({ state }) => state.terminated, 'good');
    expect([readdirSync(good), readdirSync(swapped)]).to.eql([['f'], []]);
  });

  it('takes the user from the security context, else from the image', async () => {
    const id = (name, securityContext) => sh('echo $(id -u):$(id -g) $HOME', { name, securityContext });
    const [mapped, unmapped] = await Promise.all([
      run(
        { containers: [id('image'), id('both', { runAsUser: 1000, runAsGroup: 3000 }), id('root', { runAsUser: 0 })] },
        { settings: { image: { user: 'nobody' } } },
      ),
      run({ containers: [id('main')] }, { settings: { mappedRoot: false } }),
    ]);
    expect(mapped.logs).to.eql({ image: '65534:65534 /\n', both: '1000:3000 /\n', root: '0:0 /root\n' });
    expect(unmapped.logs.main).to.equal(`${process.getuid()}:${process.getgid()} /root\n`);
  });

  it("gives the job's account a name where it stands in for root, but not in a volume", async () => {
    const path = await customImage((root) => writeFileSync(join(root, 'etc/passwd'), 'root:x:0:0::/root:/bin/sh'));
    const mounts = [at('etc', '/etc')];
    const { logs } = await run(
      { volumes: [emptyDir('etc')], containers: [sh('id -un; id -u root'), sh('ls /etc', { name: 'own', mounts })] },
      { before: UNPRIVILEGED, settings: { image: { path }, mappedRoot: false } },
    );
    expect(logs).to.eql({ main: 'podferry\n0\n', own: 'hostname\nhosts\nresolv.conf\n' });
  });

  it('takes the group and home of a named user that shares its number with another', async () => {
    const path = await customImage((root) => appendFileSync(join(root, 'etc/passwd'), 'twin:x:65534:7::/twin:/\n'));
    const settings = { image: { path, user: 'twin' } };
    const { logs } = await run({ containers: [sh('echo $(id -u):$(id -g) $HOME')] }, { settings });
    expect(logs.main).to.equal('65534:7 /twin\n');
  });

  it('takes away capabilities and privilege escalation, from commands that enter too', async () => {
    const script = 'echo $(grep -E "CapEff|NoNewPrivs" /proc/self/status)';
    const securityContext = { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'], add: ['CHOWN'] } };
    const trial = await start({
      containers: [
        sh(`${script}; ${IDLE}`, { securityContext }),
        sh(script, { name: 'user', securityContext: { ...securityContext, runAsUser: 7 } }),
      ],
    });
    await trial.running();
    expect([await trial.logged(/\n/), (await trial.exec(['sh', '-c', script])).stdout]).to.eql(
      Array(2).fill('CapEff: 0000000000000001 NoNewPrivs: 1\n'),
    );
    expect(await trial.logged(/\n/, 'user')).to.equal('CapEff: 0000000000000000 NoNewPrivs: 1\n');
  });

  it('holds a container that runAsNonRoot forbids', async () => {
    const trial = await start({ securityContext: { runAsNonRoot: true }, containers: [sh('true')] });
    const where = `(pod: "p_test(${trial.pod.uid})", container: main)`;
    expect((await trial.container(({ state }) => state.waiting)).state.waiting).to.eql({
      reason: 'CreateContainerConfigError',
      message: `container has runAsNonRoot and image will run as root ${where}`,
    });
  });

  it('runs a SIF and a folder as an ordinary user, and enters them', async () => {
    const { busybox } = await testImages();
    await Promise.all(
      [busybox.sif, busybox.directory].map(async (path) => {
        const containers = [
          sh(`mv /etc/passwd /etc/old && echo $(id -u) > /made && echo up; ${IDLE}`, { mounts: [at('s', '/s')] }),
        ];
        const options = { before: UNPRIVILEGED, settings: { image: { path: realpathSync(path) } } };
        const trial = await start({ volumes: [files('s', { k: 'v' }, { mode: 0o400 })], containers }, options);
        await trial.logged(/up/);
        await trial.running();
        expect(await trial.exec(['sh', '-c', 'cat /made /s/k; printf bye > /dev/termination-log'])).to.eql({
          code: 0,
          stdout: '0\nv',
          stderr: '',
        });
        await trial.directory.stop(30);
        expect((await trial.done()).ends.main).to.include({ exitCode: 0, message: 'bye' });
        await trial.runner.exited;
        expect(trial.leftovers).to.eql([]);
      }),
    );
  });

  it('leaves no process and no scratch file when the runner is killed', async () => {
    const trial = await start(
      { containers: [sh('setsid sleep 100 & echo up; sleep 100'), sh(IDLE, { name: 'terminal', tty: true })] },
      { settings: await withFuseHelpers() },
    );
    await Promise.all([trial.logged(/up/), trial.running('terminal')]);
    const tree = descendantsOf(trial.runner.pid);
    expect(tree).to.have.length.above(5);
    trial.runner.kill('SIGKILL');
    await until(
      () => `the end of ${tree.filter(isAlive)}`,
      () => !tree.some(isAlive),
    );
    expect(trial.leftovers).to.eql([]);
  });

  it('leaves no process when the helper shell is killed with the runner', async () => {
    const containers = [sh(IDLE), sh(IDLE, { name: 'terminal', tty: true })];
    const trial = await start({ containers }, { settings: await withFuseHelpers() });
    await Promise.all([trial.running('main'), trial.running('terminal')]);
    const tree = descendantsOf(trial.runner.pid);
    const wordsOf = (pid) => procFile(pid, 'cmdline').split('\0');
    const shell = tree.find((pid) => wordsOf(pid).includes('podferry-helper'));
    const folders = wordsOf(shell).slice(4, -1);
    process.kill(shell, 'SIGKILL');
    trial.runner.kill('SIGKILL');
    await until(
      () => `the end of ${tree.filter(isAlive)}`,
      () => !tree.some(isAlive),
    );
    await runProgram('unshare', ['--map-root-user', 'rm', '-rf', '--', ...folders]);
  });
});
