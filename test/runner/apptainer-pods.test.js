import { mkdirSync, readdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { installedPrograms } from '#lib/testing/tools/source.js';
import { IDLE, sh, tempDir, together, until } from '../support/index.js';
import { customImage, onHostWhere } from './apptainer-images.js';
import { at, emptyDir, files, inApptainer, resolvedPod, trials } from './harness.js';

const untilFile = (path) => `until [ -e ${path} ]; do sleep 0.05; done`;

describe("a pod's containers in Apptainer", () => {
  const { prepare, start, run } = trials(inApptainer);
  const it = together(4);

  it("share System V IPC with each other, and with no other pod or the pod's host", async () => {
    const spec = { containers: ['main', 'side'].map((name) => sh('readlink /proc/self/ns/ipc; sleep 100', { name })) };
    const pods = await Promise.all([start(spec), start(spec)]);
    const [first, side, second] = await Promise.all([
      pods[0].logged(/ipc:/),
      pods[0].logged(/ipc:/, 'side'),
      pods[1].logged(/ipc:/),
    ]);
    await pods[0].running();
    const entered = await pods[0].exec(['readlink', '/proc/self/ns/ipc']);
    expect([side, entered.stdout]).to.eql([first, first]);
    expect(second).not.to.equal(first);
    await Promise.all(pods.map(({ directory }) => directory.stop(0)));
  });

  it("cannot see other pods' scratch folders through a host path", async () => {
    const site = tempDir();
    const scratch = join(site, 'scratch');
    writeFileSync(join(site, 'data'), 'of the site\n');
    const writer = sh(`echo private > /w/f; echo up; ${IDLE}`, { mounts: [at('w', '/w')] });
    const other = await start({ volumes: [emptyDir('w')], containers: [writer] }, { scratch });
    await other.logged(/up/);
    const hostPaths = { around: site, scratch, inside: join(scratch, other.leftovers[0]), memory: '/dev/shm' };
    const names = Object.keys(hostPaths);
    const containers = names.map((name) => sh('cat /h/data; ls /h/scratch', { name, mounts: [at(name, '/h')] }));
    const volumes = names.map((name) => ({ kind: 'hostPath', name }));
    const trial = await start({ volumes, containers }, { scratch, plan: { hostPaths } });
    await trial.container(({ state }) => state.terminated, 'around');
    expect(await trial.log('around')).to.equal('of the site\n');
    expect((await trial.event('FolderHidden')).message).to.include('/h/scratch is empty');
    for (const name of names.slice(1)) {
      const { state } = await trial.container((report) => report.state.waiting?.message, name);
      expect(state.waiting.message).to.include('where pods keep their private files');
    }
    await Promise.all([other, trial].map(({ directory }) => directory.stop(0)));
  });

  it('keep their exit code and message when a cleaner removes files from the scratch folder', async () => {
    const script = `echo up; ${untilFile('/dev/shm/go')}; printf bye > /dev/termination-log`;
    const trial = await start({ containers: [sh(script)] });
    await Promise.all([trial.logged(/up/), trial.running()]);
    const scratch = join(trial.scratch, trial.leftovers[0]);
    const run = readdirSync(scratch).find((name) => name.startsWith('run-'));
    rmSync(join(scratch, run, 'message'));
    await trial.exec(['touch', '/dev/shm/go']);
    const { ends, failure } = await trial.done();
    expect([ends.main.exitCode, ends.main.message, failure]).to.eql([0, 'bye', undefined]);
  });

  it('restart after making a path longer than the kernel takes, and leave nothing', async () => {
    const name = 'd'.repeat(200);
    const script = `
      [ -e /w/ran ] && exit 0
      touch /w/ran; mkdir /deep
      for i in $(seq 25); do mkdir /next && mv /deep /next/${name} && mv /next /deep || exit 0; done
      exit 1`;
    const containers = [sh(script, { mounts: [at('w', '/w')] })];
    const trial = await start({ restartPolicy: 'OnFailure', volumes: [emptyDir('w')], containers });
    const [report] = (await trial.done()).containers;
    expect([report.restartCount, report.state.terminated.exitCode]).to.eql([1, 0]);
    await trial.runner.exited;
    expect(trial.leftovers).to.eql([]);
  });

  it('all start when there are fifty', async () => {
    const containers = Array.from({ length: 50 }, (_, i) => sh('exec sleep 600', { name: `c${i}` }));
    const trial = await start({ containers });
    for (const { name } of containers) {
      const { state } = await trial.container((report) => !report.state.waiting, name);
      expect(state).to.have.property('running');
    }
    trial.runner.kill('SIGKILL');
  });

  it('take eight thousand variables, in commands that enter too', async () => {
    const env = Object.fromEntries(Array.from({ length: 8000 }, (_, i) => [`SVC${i}_PORT`, '80']));
    const count = 'env | grep -c ^SVC';
    const trial = await start({ containers: [sh(`${count}; ${IDLE}`, { env })] });
    await trial.running();
    expect([await trial.logged(/\n/), (await trial.exec(['sh', '-c', count])).stdout]).to.eql(['8000\n', '8000\n']);
    await trial.directory.stop(0);
  });

  it('have one /etc/hosts and one /etc/resolv.conf', async () => {
    const trial = await start({ containers: [sh(IDLE), sh(IDLE, { name: 'side' })] });
    await Promise.all([trial.running(), trial.running('side')]);
    await trial.exec(['sh', '-c', 'echo "# peer" | tee -a /etc/hosts /etc/resolv.conf'], { name: 'side' });
    const { stdout } = await trial.exec(['grep', '-c', '# peer', '/etc/hosts', '/etc/resolv.conf']);
    expect(stdout).to.equal('/etc/hosts:1\n/etc/resolv.conf:1\n');
    await trial.directory.stop(0);
  });

  it("find the pod's host name in /etc/hostname, which a read-only root covers too", async () => {
    const script = 'cat /etc/hostname; echo other 2>/dev/null > /etc/hostname || echo read-only';
    const containers = [sh(script, { securityContext: { readOnlyRootFilesystem: true } })];
    expect((await run({ hostname: 'web', containers })).logs.main).to.equal('web\nread-only\n');
  });

  it("let root read the files of another user's process, and not the other way round", async () => {
    const look = (name) => `until pid=$(pidof ${name}); do sleep 0.05; done; cat /proc/$pid/root/mine`;
    const user = { name: 'user', securityContext: { runAsUser: 1000 } };
    const { logs } = await run({
      shareProcessNamespace: true,
      containers: [
        sh(`echo of root > /mine; yes '' | nl | sleep 600 & ${look('tail')}; kill $pid`, {
          securityContext: { capabilities: { add: ['SYS_PTRACE'] } },
        }),
        sh(`echo of the user > /mine; ${look('nl')}; exec tail -f /dev/null`, user),
      ],
    });
    expect(logs.main).to.equal('of the user\n');
    expect(logs.user).to.include('Permission denied');
  });

  it("see and signal each other's processes and files with shareProcessNamespace, but never the host's", async () => {
    const script = `
      until pid=$(pidof tail); do sleep 0.05; done
      cat /proc/$pid/root/mine /proc/1/comm
      ls /proc/1/root/ 2>/dev/null
      kill $pid`;
    const securityContext = { capabilities: { add: ['ALL'] } };
    const { logs, ends } = await run({
      shareProcessNamespace: true,
      containers: [sh(script, { securityContext }), sh('echo side > /mine; exec tail -f /dev/null', { name: 'side' })],
    });
    expect([logs.main, ends.main.exitCode, ends.side.exitCode]).to.eql(['side\npause\n', 0, 143]);
  });

  it('take what they started with them, also in a shared process namespace', async () => {
    const { logs } = await run({
      shareProcessNamespace: true,
      initContainers: [sh('setsid sleep 1000 & until pidof sleep; do :; done', { name: 'first' })],
      containers: [sh('while pidof sleep >/dev/null; do :; done; echo gone')],
    });
    expect(logs.main).to.equal('gone\n');
  });

  it('can be joined by an ephemeral container, which sees the processes and files of its target only', async () => {
    const trial = await start({
      containers: [sh('echo mine > /f; echo up; exec tail -f /dev/null'), sh('exec sleep 600', { name: 'side' })],
    });
    await Promise.all([trial.logged(/up/), trial.running('side')]);
    const added = resolvedPod({ containers: [sh('pidof tail; pidof sleep; cat /proc/1/root/f', { name: 'look' })] });
    const pod = { ...trial.pod.pod, spec: { ...trial.pod.pod.spec, ephemeralContainers: added.pod.spec.containers } };
    const ephemeralContainers = added.containers.map((container) => ({ ...container, targetContainer: 'main' }));
    const launcher = await inApptainer({
      initContainers: [],
      containers: [...trial.pod.containers, ...added.containers],
    });
    await trial.directory.writePlan({ launcher, scratch: trial.scratch, address: '127.0.0.1' });
    await trial.directory.update({ volumes: [], containers: [], ephemeralContainers, pod });
    await trial.container(({ state }) => state.terminated, 'look');
    expect(await trial.log('look')).to.equal('1\nmine\n');
    expect((await trial.exec(['pidof', 'tail'])).stdout).to.equal('1\n');
    await trial.directory.stop(0);
  });

  it("have containerd's capabilities, changed by names in either case", async () => {
    const wishes = {
      plain: {},
      more: { add: ['sys_ptrace', 'NO_SUCH'], drop: ['NET_RAW'] },
      only: { drop: ['all'], add: ['DAC_OVERRIDE'] },
    };
    const containers = Object.entries(wishes).map(([name, capabilities]) =>
      sh('grep CapEff /proc/self/status | cut -f2', { name, securityContext: { capabilities } }),
    );
    const { logs } = await run({ containers });
    expect(logs).to.eql({ plain: '00000000a80425fb\n', more: '00000000a80c05fb\n', only: '0000000000000002\n' });
  });

  it('are warned of added capabilities that only the host could grant', async () => {
    const adding = (name, ...add) => sh('true', { name, securityContext: { capabilities: { add } } });
    const { events } = await run({ containers: [adding('main', 'ipc_lock', 'SYS_PTRACE'), adding('side', 'CHOWN')] });
    const warnings = events.filter(({ type }) => type === 'Warning');
    expect(warnings).to.have.length(1);
    expect(warnings[0]).to.include({ container: 'main', reason: 'CapabilityIgnored' });
    expect(warnings[0].message).to.include('for IPC_LOCK:');
  });

  it('keep apt from leaving root where that would only be pretended', async () => {
    const path = await customImage((root) => mkdirSync(join(root, 'etc/apt/apt.conf.d'), { recursive: true }));
    const show = (name, securityContext) => sh('cat /etc/apt/*/* 2>/dev/null', { name, securityContext });
    const containers = [show('main'), show('user', { runAsUser: 7 }), show('locked', { readOnlyRootFilesystem: true })];
    const { logs, ends } = await run({ containers }, { settings: { image: { path } } });
    expect(logs).to.eql({ main: 'APT::Sandbox::User "root";\n', user: '', locked: '' });
    expect(ends.locked.exitCode).to.equal(1);
  });

  it('start as the user that an entrypoint behind `sh -c` wants, or are warned of an endless loop', async () => {
    const entrypoint = (user) => `#!/bin/sh\nid -u; exit\nexec gosu ${user} "$0"\n`;
    const scripts = { 'known.sh': entrypoint('nobody'), 'unknown.sh': entrypoint('"$(owner)"') };
    const calling = (name) => sh(`cd / && exec /s/${name}.sh --flag`, { name, mounts: [at('s', '/s')] });
    const { logs, events } = await run({
      volumes: [files('s', scripts, { mode: 0o755 })],
      containers: ['known', 'unknown'].map(calling),
    });
    const warnings = events.filter(({ type }) => type === 'Warning').map((each) => `${each.container} ${each.reason}`);
    expect(logs).to.eql({ known: '65534\n', unknown: '0\n' });
    expect(warnings).to.have.members(['known UserOverridden', 'unknown UserNotChanged']);
  });

  it('wait for an image that has gone since the job was submitted', async () => {
    const path = await customImage(() => undefined);
    const trial = await prepare({ containers: [sh('echo ran')] }, { settings: { image: { path } } });
    renameSync(path, `${path}.away`);
    await trial.start().container(({ state }) => state.waiting?.reason === 'ImageMissing');
    renameSync(`${path}.away`, path);
    await trial.nudge();
    expect((await trial.done()).logs.main).to.equal('ran\n');
  });

  it('wait while the scratch folder is full, however far their start has come', async () => {
    const withRoomFor = async (inodes) => {
      const scratch = tempDir();
      const before = onHostWhere(`mount -t tmpfs -o nr_inodes=${inodes} none "$1"`, scratch);
      const trial = await start({ containers: [sh('true')] }, { scratch, before });
      const { waiting, containers } = await trial.status((status) => status.waiting || status.containers.length > 0);
      trial.runner.kill('SIGKILL');
      const { state } = containers[0] ?? { state: { waiting } };
      return state.waiting?.reason ?? state.terminated?.message ?? 'started';
    };
    const outcomes = [];
    for (let inodes = 1; inodes < 64 && outcomes.at(-1) !== 'started'; inodes += 7)
      outcomes.push(await withRoomFor(inodes));
    expect([...new Set(outcomes)]).to.eql(['StorageFull', 'started']);
  });

  it('fail by name, and wait for no disk, on a host that allows no PID namespaces', async () => {
    const before = onHostWhere('echo 0 > /proc/sys/user/max_pid_namespaces');
    const { ends } = await run({ containers: [sh('true')] }, { before });
    expect(ends.main.message).to.include('user.max_pid_namespaces');
  });

  it('let root give files away and change user, unless it has dropped the capability', async () => {
    const script = 'mkdir /cache; chown 101:101 /cache && su -s /bin/sh nobody -c "touch /cache/f" && echo done';
    const dropped = { name: 'dropped', securityContext: { capabilities: { drop: ['CHOWN'] } } };
    const { logs, ends } = await run({ containers: [sh(script), sh(script, dropped)] });
    expect([logs.main, ends.dropped.exitCode]).to.eql(['done\n', 1]);
  });

  it('cannot write to what is mounted inside a read-only host path', async () => {
    const folder = tempDir();
    mkdirSync(join(folder, 'inner'));
    const mounts = [at('h', '/ro', { readOnly: true }), at('h', '/rw')];
    const script = 'touch /rw/inner/a; touch /ro/inner/b 2>/dev/null; ls /ro/inner';
    const { logs } = await run(
      { volumes: [{ kind: 'hostPath', name: 'h' }], containers: [sh(script, { mounts })] },
      { plan: { hostPaths: { h: folder } }, before: onHostWhere('mount -t tmpfs -o nosuid none "$1/inner"', folder) },
    );
    expect(logs.main).to.equal('a\n');
  });

  it('run as any user on a host that has no util-linux but nsenter, and name perl if that is missing', async () => {
    const hostWith = (...programs) => {
      const bin = tempDir();
      for (const name of programs) symlinkSync(installedPrograms(name)[0], join(bin, name));
      return { env: { PATH: bin } };
    };
    const spec = { containers: [sh('id -u', { securityContext: { runAsUser: 7 } })] };
    const [spare, lacking] = await Promise.all([
      run(spec, hostWith('perl', 'nsenter', 'rm', 'sleep', 'chmod')),
      run(spec, hostWith('nsenter', 'rm', 'sleep', 'chmod')),
    ]);
    expect(spare.logs.main).to.equal('7\n');
    expect(lacking.failure.message).to.include('lacks perl');
  });

  it('fail by name on a host that allows no user namespaces, and leave nothing', async () => {
    const trial = await prepare({ containers: [sh('true')] });
    trial.start({ before: onHostWhere('echo 0 > /proc/sys/user/max_user_namespaces') });
    expect((await trial.done()).failure.message).to.match(/refuses user namespaces.*ask the site/);
    await until('the scratch folder to go', () => trial.leftovers.length === 0);
  });

  it("name AppArmor's setting on a host where that restricts user namespaces", async () => {
    const host = `
      echo 0 > /proc/sys/user/max_user_namespaces
      mount -t tmpfs none /proc/sys/kernel
      echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns`;
    const { failure } = await run({ containers: [sh('true')] }, { before: onHostWhere(host) });
    expect(failure.message).to.include('kernel.apparmor_restrict_unprivileged_userns');
  });
});
