import { execFileSync } from 'node:child_process';
import { createReadStream, existsSync, mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { PodStore } from '#lib/batch/store/pod-store.js';
import { procFile } from '#lib/runner/process/process-tree.js';
import { IDLE, sh, tempDir, together, until } from '../support/index.js';
import { at, exec, files, onHost, trials } from './harness.js';

const MIB = 1024 * 1024;

/** A file outside the store, for which containers can wait. */
function cue() {
  const path = join(tempDir(), 'cue');
  return { wait: `until [ -e ${path} ]; do sleep 0.1; done`, give: () => writeFileSync(path, '') };
}

describe('the runner, when its storage has hiccups', () => {
  const { prepare, start, run } = trials(onHost);
  const it = together(8);
  const watches = [];
  after(() => Promise.all(watches.map((watch) => watch.close())));

  /** Stores a pod in a store that can go away, and whose statuses are heard over the network. */
  async function watched(spec, options) {
    const store = new PodStore(join(tempDir(), 'store'));
    const trial = await prepare(spec, { store, ...options });
    const statuses = [];
    watches.push(await store.watch((_uid, status) => statuses.push(status), { address: '127.0.0.1' }));
    const heard = (test) =>
      until(
        () => `${test} at ${JSON.stringify(statuses.at(-1))}; the runner said: ${trial.runner.output}`,
        () => statuses.find(test),
      );
    const leave = () => renameSync(store.path, `${store.path}.away`);
    const comeBack = () => renameSync(`${store.path}.away`, store.path);
    const stored = () => JSON.parse(readFileSync(join(trial.directory.path, 'status.json'), 'utf8'));
    return { trial, store, statuses, heard, leave, comeBack, stored };
  }

  it('keeps its containers, their log and their exit codes while the shared folder is away', async () => {
    const gone = cue();
    // Longer than the runner takes to act on a directory that was really removed.
    const script = `echo up; ${gone.wait}; sleep 7; echo result; exit 3`;
    const { trial, store, heard, leave, comeBack, stored } = await watched({ containers: [sh(script)] });
    await trial.start().running();
    await heard(({ endpoint }) => endpoint);
    leave();
    // The bare mount point.
    mkdirSync(store.path);
    gone.give();
    const { containers } = await heard(({ done }) => done);
    expect([containers[0].state.terminated.exitCode, trial.runner.hasExited]).to.eql([3, false]);
    comeBack();
    expect(await trial.runner.exited).to.equal(0);
    expect(stored()).to.deep.include({ done: true, containers });
    expect([await trial.log(), existsSync(join(trial.directory.path, 'secret'))]).to.eql(['up\nresult\n', false]);
  });

  it('does not fail a container that is due to start while the shared folder is away', async () => {
    const gone = cue();
    const { trial, heard, leave, comeBack } = await watched({
      volumes: [files('c', { k: 'v' })],
      initContainers: [sh(gone.wait, { name: 'init' })],
      containers: [sh('echo ran', { mounts: [{ ...at('c', '/c'), subPath: 'k' }] })],
    });
    await trial.start().running('init');
    await heard(({ endpoint }) => endpoint);
    leave();
    gone.give();
    await heard(({ containers }) => containers.some(({ state }) => state.waiting));
    expect(existsSync(trial.directory.path)).to.equal(false);
    comeBack();
    await trial.directory.update({ volumes: [files('c', { k: 'w' })], containers: [] });
    expect((await trial.done()).logs.main).to.equal('ran\n');
  });

  it('waits for a folder that is away when its job starts', async () => {
    const { trial, leave, comeBack } = await watched({ containers: [sh('echo ran')] });
    // The command is taken first, since the runner's program may be kept in the store.
    const [, program] = trial.directory.runnerCommand();
    const copy = join(tempDir(), 'runner.cjs');
    writeFileSync(copy, readFileSync(program));
    leave();
    trial.start({ program: copy });
    await until('the runner to say why it waits', () => trial.runner.output.includes('storage that is away'));
    comeBack();
    expect((await trial.done()).logs.main).to.equal('ran\n');
  });

  it('ends at once when its job starts after the pod was deleted', async () => {
    const trial = await prepare({ containers: [sh('true')] });
    await trial.directory.remove();
    expect(await trial.start().runner.exited).to.equal(1);
    expect(trial.runner.output).to.include('the pod was deleted');
  });

  it('keeps its job and says why while a full disk refuses the claim', async () => {
    const { trial, heard } = await watched({ containers: [sh('echo ran')] });
    trial.start({ before: ['prlimit', '--fsize=0:unlimited'] });
    expect(await heard(({ waiting }) => waiting)).to.nested.include({ revision: 0, 'waiting.reason': 'StorageFull' });
    execFileSync('prlimit', ['--pid', String(trial.runner.pid), '--fsize=unlimited']);
    const { logs, waiting } = await trial.done();
    expect([logs.main, waiting]).to.eql(['ran\n', undefined]);
  });

  it("runs on when the job's own output file is on a full disk", async () => {
    const gone = cue();
    const { trial, heard, leave, comeBack } = await watched({ containers: [sh(`${gone.wait}; echo ran`)] });
    // The runner complains once of the refused claim, and again of the status that it cannot write.
    trial.start({ before: ['sh', '-c', 'exec prlimit --fsize=0:unlimited "$@" 2>/dev/full', 'sh'] });
    await heard(({ waiting }) => waiting);
    execFileSync('prlimit', ['--pid', String(trial.runner.pid), '--fsize=unlimited']);
    await heard(({ endpoint, containers }) => endpoint && containers[0]?.state.running);
    leave();
    gone.give();
    const { failure } = await heard(({ done }) => done);
    comeBack();
    expect([failure, await trial.runner.exited, await trial.log()]).to.eql([undefined, 0, 'ran\n']);
  });

  it('shows that it lives', async () => {
    const trial = await start({ containers: [sh(IDLE)] });
    await trial.running();
    const beat = () => statSync(join(trial.directory.path, 'claim.json')).mtimeMs;
    const first = beat();
    await until('a heartbeat', () => beat() > first);
  });

  it('lets containers pass their probes and end while their log files hang, and writes the logs later', async () => {
    const names = ['a', 'b', 'c', 'd', 'e'];
    const over = cue();
    const writer = (name) =>
      sh(`seq 50000; touch written; ${over.wait}`, {
        name,
        readinessProbe: { ...exec('test -e written'), periodSeconds: 1, timeoutSeconds: 30 },
      });
    const trial = await prepare({ containers: [...names.map(writer), sh('echo fine')] }, { plan: { logBytes: 1e9 } });
    const logOf = (name) => join(trial.directory.path, 'logs', name, '0.0.log');
    // To open a named pipe that nobody reads takes for ever.
    for (const name of names) mkdirSync(join(logOf(name), '..'), { recursive: true });
    execFileSync('mkfifo', names.map(logOf));
    trial.start();
    for (const name of names) await trial.container(({ ready }) => ready, name);
    await trial.logged(/fine/);
    over.give();
    const { containers } = await trial.status(({ done }) => done);
    expect(containers.map(({ state }) => state.terminated.exitCode)).to.eql(Array(6).fill(0));
    for (const name of names) expect((await text(createReadStream(logOf(name)))).split('\n')).to.have.length(50_001);
    expect(await trial.runner.exited).to.equal(0);
  });

  it('stays small under a flood of output', async () => {
    const flood = 'yes | head -c 6000000; head -c 200000000 /dev/zero';
    const readinessProbe = { ...exec('test -e over'), periodSeconds: 1 };
    const trial = await start({ containers: [sh(`${flood}; touch over; ${IDLE}`, { readinessProbe })] });
    await trial.container(({ ready }) => ready);
    const peakBytes = 1024 * /^VmHWM:\s+(\d+)/m.exec(procFile(trial.runner.pid, 'status'))[1];
    expect(peakBytes / MIB).to.be.below(96);
  });

  it('does not let standard error cut into a line', async () => {
    const { logs } = await run({ containers: [sh(`printf '{"loss":'; sleep 1; echo slow >&2; sleep 0.3; echo '1}'`)] });
    expect(logs.main.split('\n').sort()).to.eql(['', 'slow', '{"loss":1}']);
  });

  it('gathers a storm of changes into few statuses', async () => {
    const steps = Array.from({ length: 60 }, (_, i) => sh('sleep 0.02', { name: `step-${i}` }));
    const { trial, statuses, heard } = await watched({ initContainers: steps, containers: [sh('true')] });
    const startMs = Date.now();
    trial.start();
    expect((await heard(({ done }) => done)).containers).to.have.length(61);
    const revisions = new Set(statuses.map(({ revision }) => revision));
    expect(revisions.size).to.be.at.most(23 + (Date.now() - startMs) / 1000);
  });
});
