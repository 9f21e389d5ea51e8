import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { PodStore } from '#lib/batch/store/pod-store.js';
import { IDLE, descendantsOf, isAlive, launchScript, sh, tempDir, together, until } from '../support/index.js';
import { at, exec, files, onHost, resolvedPod, trials } from './harness.js';

const STUBBORN = 'trap "" TERM; echo up; while :; do sleep 0.1; done';
const reasons = ({ events }) => events.map(({ reason, container }) => `${container} ${reason}`);
/** Shell text for the host folder of a pod's only mount. */
const MOUNTED = '$(echo "$PODFERRY_MOUNTS" | cut -d\\" -f4)';

/** A file to which containers add a word each, by `note WORD`. */
function journal() {
  const path = join(tempDir(), 'journal');
  writeFileSync(path, '');
  return {
    path,
    note: (word) => `echo ${word} >> ${path}`,
    words: () => readFileSync(path, 'utf8').split('\n').filter(Boolean),
  };
}

/** A real signal cannot be aimed at the moment before the claim. The process lasts until its writes are done. */
function launchSignalled({ directory }) {
  const script = `
    import { PodRunner } from '${import.meta.resolve('#lib/runner/supervisor/pod-runner.js')}';
    const runner = new PodRunner(process.env.POD_DIRECTORY);
    runner.terminate('SIGTERM');
    await runner.run();`;
  return launchScript(script, { POD_DIRECTORY: directory.path });
}

/** Stands in for a slurmstepd that is kept from its processor between signalling a container and its runner. */
const SLOW_SLURMSTEPD = `
  $0 = 'slurmstepd';
  my $pidFile = shift;
  my $runner = fork || exec @ARGV;
  select undef, undef, undef, 0.05 until -s $pidFile;
  open my $file, '<', $pidFile;
  my $container = 0 + <$file>;
  kill 'TERM', $container;
  1 while kill 0, $container;
  my $until = time + 2;
  1 while time < $until;
  kill 'TERM', $runner;
  wait;`;

describe("the runner through a pod's life", () => {
  const { prepare, start, run } = trials(onHost);
  const it = together(8);

  it('runs a pod once, however many runners start', async () => {
    const { note, words } = journal();
    const trial = await prepare({ containers: [sh(note('ran'))] });
    const codes = await Promise.all([1, 2, 3].map(() => trial.start().runner.exited));
    expect([codes, await trial.start().runner.exited, words()]).to.eql([[0, 0, 0], 0, ['ran']]);
    expect(await trial.directory.preventStart()).to.equal(false);
  });

  it('starts nothing after the executor has claimed or stopped the pod', async () => {
    const { note, words } = journal();
    const [claimed, stopped] = await Promise.all([1, 2].map(() => prepare({ containers: [sh(note('ran'))] })));
    expect(await claimed.directory.preventStart()).to.equal(true);
    await stopped.directory.stop(30);
    await Promise.all([claimed, stopped].map((trial) => trial.start().runner.exited));
    expect([words(), await claimed.directory.status()]).to.eql([[], undefined]);
    expect(await stopped.directory.status()).to.deep.include({ done: true, containers: [] });
  });

  it("leaves a pod's status alone when it is signalled and then loses the claim", async () => {
    const trial = await prepare({ containers: [sh('exit 3')] });
    await trial.start().runner.exited;
    const status = await trial.directory.status();
    expect(await launchSignalled(trial).exited).to.equal(0);
    expect(await trial.directory.status()).to.eql(status);
  });

  it('starts nothing, and says why, when it is signalled and then wins the claim', async () => {
    const { note, words } = journal();
    const trial = await prepare({ containers: [sh(note('ran'))] });
    trial.runner = launchSignalled(trial);
    const { failure } = await trial.done();
    expect([failure.reason, words()]).to.eql(['Terminated', []]);
  });

  it('does not take a pod for finished whose container Slurm signals ahead of the runner', async () => {
    const pidFile = join(tempDir(), 'pid');
    const script = `trap "exit 0" TERM; echo $$ > ${pidFile}; while :; do sleep 0.1; done`;
    const trial = await prepare({ containers: [sh(script)] });
    const { failure, ends } = await trial.start({ before: ['perl', '-e', SLOW_SLURMSTEPD, pidFile] }).done();
    expect([failure?.reason, ends.main.exitCode]).to.eql(['Terminated', 0]);
  });

  it('starts sidecars in order and stops them in reverse, after the app', async () => {
    const { path, note, words } = journal();
    const afterHook = `until grep -q b-hook ${path}; do sleep 0.1; done`;
    const sidecar = (name) =>
      sh(
        `trap "sleep 0.2; ${note(`${name}-term`)}; exit 0" TERM; ${note(name)}; touch up; while :; do sleep 0.1; done`,
        {
          name,
          restartPolicy: 'Always',
          startupProbe: { ...exec('test -f up'), periodSeconds: 1, failureThreshold: 60 },
        },
      );
    const trial = await start({
      initContainers: [
        sidecar('a'),
        sh(note('init'), { name: 'init' }),
        { ...sidecar('b'), lifecycle: { preStop: exec(note('b-hook')) } },
      ],
      containers: [sh(`trap "${afterHook}; ${note('main-term')}; exit 0" TERM; echo up; while :; do sleep 0.1; done`)],
    });
    await trial.logged(/up/);
    await trial.directory.stop(60);
    expect(reasons(await trial.done())).to.include.members(['a Killing', 'b Killing', 'main Killing']);
    expect(words()).to.eql(['a', 'init', 'b', 'b-hook', 'main-term', 'b-term', 'a-term']);
  });

  it('restarts a sidecar under Never, and stops it when an init container fails', async () => {
    const { path, note } = journal();
    const failOnce = `[ -s ${path} ] || { ${note('first')}; exit 1; }`;
    const { containers, ends } = await run({
      initContainers: [
        sh(`${failOnce}; trap "exit 0" TERM; ${note('second')}; while :; do sleep 0.1; done`, {
          name: 'side',
          restartPolicy: 'Always',
        }),
        sh(`until grep -q second ${path}; do sleep 0.1; done; exit 3`, { name: 'init' }),
      ],
      containers: [sh('true')],
    });
    expect(containers.find(({ name }) => name === 'side'))
      .to.include({ restartCount: 1 })
      .and.nested.include({ 'lastTermination.exitCode': 1 });
    expect(ends).to.nested.include({ 'side.exitCode': 0, 'init.exitCode': 3 }).and.not.have.property('main');
  });

  it('gives the real exit code of a container that is stopped in its back-off, and keeps earlier logs', async () => {
    const { path, note } = journal();
    const trial = await start({ restartPolicy: 'Always', containers: [sh(`${note('x')}; wc -l < ${path}; exit 7`)] });
    await trial.container(({ state }) => state.waiting?.reason === 'CrashLoopBackOff');
    await trial.directory.stop(30);
    const { ends, logs } = await trial.done();
    expect([ends.main.exitCode, await trial.log('main', { attempt: 0 })]).to.eql([7, '1\n']);
    expect(Number(logs.main)).to.be.above(1);
  });

  it('kills at a deadline that a repeat brought forward, also while preStop hangs', async () => {
    const trial = await start({ containers: [sh(STUBBORN, { lifecycle: { preStop: exec('sleep 1000') } })] });
    await trial.logged(/up/);
    await trial.directory.stop(1000);
    await trial.event('Killing');
    const tree = descendantsOf(trial.runner.pid);
    await trial.directory.stop(1);
    await trial.directory.stop(500);
    const { ends, failure } = await trial.done();
    expect([ends.main.exitCode, failure]).to.eql([137, undefined]);
    await until('the end of all processes', () => !tree.some(isAlive));
  });

  it('holds later containers back for a postStart hook, and kills a container whose hook fails', async () => {
    const { note, words } = journal();
    const status = await run({
      containers: [
        sh('sleep 1000', {
          lifecycle: { postStart: exec(`sleep 0.5; ${note('hook')}; exit 1`), preStop: exec('exit 1') },
        }),
        sh(note('second'), { name: 'second' }),
      ],
    });
    expect([words(), status.ends.main.exitCode]).to.eql([['hook', 'second'], 143]);
    expect(reasons(status)).to.include.members(['main FailedPostStartHook', 'main Killing', 'main FailedPreStopHook']);
  });

  for (const [signal, reason] of [
    ['SIGTERM', 'Terminated'],
    ['SIGURG', 'TimeLimit'],
  ]) {
    it(`stops gracefully on ${signal}, and fails the pod as disrupted by ${reason} though it exits 0`, async () => {
      const trial = await start({ restartPolicy: 'Always', containers: [sh(`trap "exit 0" TERM; echo up; ${IDLE}`)] });
      await trial.logged(/up/);
      trial.runner.kill(signal);
      const { ends, failure } = await trial.done();
      expect([ends.main.exitCode, failure.reason, failure.disruption]).to.eql([0, reason, true]);
    });
  }

  it("goes on after an early warning until the job's end is near", async () => {
    const { path, note, words } = journal();
    const end = join(tempDir(), 'end');
    const setEnd = (seconds) => writeFileSync(end, String(Math.round(Date.now() / 1000) + seconds));
    const plan = { endTimeCommand: ['sh', '-c', `cat ${end}; ${note('asked')}`] };
    const [distant, near] = await Promise.all(
      [`until [ -s ${path} ]; do sleep 0.1; done; sleep 1`, IDLE].map((script) =>
        prepare({ containers: [sh(script)] }, { plan }),
      ),
    );
    for (const [trial, seconds, reason] of [
      [distant, 3600, undefined],
      [near, 3, 'TimeLimit'],
    ]) {
      await trial.start().running();
      setEnd(seconds);
      trial.runner.kill('SIGURG');
      expect((await trial.done()).failure?.reason).to.equal(reason);
    }
    expect(words()).to.have.length.of.at.least(2);
  });

  it('waits for a new token rather than start with an expired one', async () => {
    const volumes = [files('token', { token: 'old' }, { expiresAt: '2020-01-01T00:00:00Z' })];
    const trial = await start({ volumes, containers: [sh(`cat ${MOUNTED}/token`, { mounts: [at('token', '/t')] })] });
    expect((await trial.event('FailedMount')).message).to.include('volume "token" : the token in token expired');
    await trial.directory.update({
      volumes: [files('token', { token: 'new' }, { expiresAt: '2999-01-01T00:00:00Z' })],
      containers: [],
    });
    expect((await trial.done()).logs.main).to.equal('new');
  });

  it('applies a changed container at its next start', async () => {
    const { path, note } = journal();
    const main = (value) =>
      sh(`echo $V; until [ -s ${path} ]; do sleep 0.1; done; [ $V = new ]`, { env: { V: value } });
    const trial = await start({ restartPolicy: 'OnFailure', containers: [main('old')] });
    await trial.running();
    await trial.directory.update({ volumes: [], containers: resolvedPod({ containers: [main('new')] }).containers });
    await trial.exec(['sh', '-c', note('go')]).catch(() => undefined);
    expect([(await trial.done()).logs.main, await trial.log()]).to.eql(['new\n', 'old\n']);
  });

  it('takes updates and a stop from the directory alone when it has no port', async () => {
    const script = `trap "exit 0" TERM; while :; do cat ${MOUNTED}/k; sleep 0.2; done`;
    const spec = { volumes: [files('c', { k: 'old\n' })], containers: [sh(script, { mounts: [at('c', '/c')] })] };
    const trial = await prepare(spec);
    rmSync(join(trial.directory.path, 'secret/key'));
    await trial.start().event('FailedListen');
    await trial.directory.update({ volumes: [files('c', { k: 'new\n' })], containers: [] });
    await trial.logged(/new/);
    await trial.directory.stop(30);
    expect((await trial.done()).ends.main.exitCode).to.equal(0);
  });

  it('sends statuses to every executor that watches, also one that came later', async () => {
    const root = tempDir();
    const seen = [[], []];
    const watch = (i) =>
      new PodStore(root).watch((uid, status) => seen[i].push({ uid, ...status }), { address: '127.0.0.1' });
    const watches = [await watch(0)];
    try {
      const trial = await start({ containers: [sh(IDLE)] }, { store: new PodStore(root) });
      await trial.running();
      watches.push(await watch(1));
      await trial.directory.stop(0);
      await until('both to hear of the end', () => seen.every((statuses) => statuses.at(-1)?.done));
      for (const statuses of seen)
        expect(statuses.at(-1)).to.eql({ uid: trial.pod.uid, ...(await trial.directory.status()) });
    } finally {
      await Promise.all(watches.map((each) => each.close()));
    }
    expect(readdirSync(join(root, '.watchers'))).to.eql([]);
  });

  it('runs on when its log and status cannot be written, says so, and records the end when it can', async () => {
    const store = new PodStore(tempDir());
    const watch = await store.watch(() => undefined, { address: '127.0.0.1' });
    try {
      // A limit on the size of files fails writes part-way, as a full disk does.
      const trial = await start(
        { containers: [sh('seq 1000; exit 5')] },
        { store, before: ['prlimit', '--fsize=200:unlimited'] },
      );
      const sent = await trial.status(({ done }) => done);
      expect([sent.containers[0].state.terminated.exitCode, reasons(sent)]).to.eql([
        5,
        ['main Created', 'main FailedLogWrite', 'main FailedLogWrite'],
      ]);
      execFileSync('prlimit', ['--pid', String(trial.runner.pid), '--fsize=unlimited']);
      expect(await trial.runner.exited).to.equal(0);
      expect(await new PodStore(store.path).open(trial.pod.uid).status()).to.eql(sent);
      expect((await trial.log()).split('\n')).to.have.length(1001);
    } finally {
      await watch.close();
    }
  });

  it("reports what the job's script says of the job", async () => {
    const env = { PODFERRY_HOST: 'c7', PODFERRY_DETAILS: 'job-id=12\naccount=\npartition=a=b' };
    const { host, details } = await run({ containers: [sh('true')] }, { env });
    expect([host, details]).to.eql(['c7', { 'job-id': '12', partition: 'a=b' }]);
  });

  it('fails the pod with the cause when it cannot set up', async () => {
    const trial = await start({ containers: [sh('true')] }, { scratch: '$NOWHERE/x' });
    expect((await trial.done()).failure).to.eql({
      reason: 'RunnerFailed',
      message: 'the scratch folder $NOWHERE/x names $NOWHERE, which the job does not have',
    });
    expect(await trial.runner.exited).to.equal(1);
  });

  it('leaves no secret and no scratch file behind', async () => {
    const trial = await start({
      volumes: [files('s', { k: 'hunter2' })],
      containers: [sh('true', { env: { P: 'hunter2' }, mounts: [at('s', '/s')] })],
    });
    await trial.runner.exited;
    await trial.directory.update({ volumes: [files('s', { k: 'late' })], containers: [] });
    expect(readdirSync(trial.directory.path).sort()).to.eql([
      'claim.json',
      'logs',
      'plan.json',
      'pod.json',
      'status.json',
    ]);
    expect(readFileSync(join(trial.directory.path, 'pod.json'), 'utf8')).not.to.include('hunter2');
    expect(trial.leftovers).to.eql([]);
  });

  for (const [how, remove] of [
    ['by the executor', (directory) => directory.remove()],
    ['by hand', ({ path }) => rmSync(path, { recursive: true })],
  ]) {
    it(`kills its containers and exits when its directory is removed ${how}`, async () => {
      const trial = await start({ containers: [sh(`sleep 1000 & ${STUBBORN}`)] });
      await Promise.all([trial.logged(/up/), trial.running()]);
      const tree = descendantsOf(trial.runner.pid);
      await remove(trial.directory);
      await trial.runner.exited;
      await until('the end of all processes', () => !tree.some(isAlive));
      expect([existsSync(trial.directory.path), trial.leftovers]).to.eql([false, []]);
    });
  }

  it('cuts termination messages as the kubelet does', async () => {
    const fallback = (name, script) => sh(script, { name, terminationMessagePolicy: 'FallbackToLogsOnError' });
    const { ends } = await run({
      containers: [
        fallback('lines', 'seq 100; exit 1'),
        fallback('bytes', 'seq -s "" 5000; exit 1'),
        fallback('fine', 'echo x'),
      ],
    });
    expect(ends.lines.message.split('\n')).to.have.length(81).and.include('21');
    expect(ends.bytes.message)
      .to.have.length(2048)
      .and.match(/5000\n$/);
    expect(ends.fine.message).to.equal(undefined);
  });
});
