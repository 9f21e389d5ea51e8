import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { HostPaths } from '#lib/batch/host-paths.js';
import { storePathOf } from '#lib/batch/owner-store.js';
import { StorageGuard } from '#lib/batch/store/storage-guard.js';
import { launch, ROOT, tempDir, together, until } from '../support/index.js';
import { isDone, isRunning, mainOf, OWNER } from '../slurm/site.js';
import { failureOf, onLocalSite } from './local-site.js';

/** Opening a file blocks while another process has a write lease on it: a hang that needs no mount. */
const HOLD_LEASES = `
  $SIG{IO} = 'IGNORE'; $| = 1;
  my ($F_SETLEASE, $F_WRLCK, @files) = (1024, 1);
  for (@ARGV) {
    open(my $file, '+<', $_) or die $!;
    fcntl($file, $F_SETLEASE, 0 + $F_WRLCK) or die $!;
    push @files, $file;
  }
  print 'held'; sleep 600`;

const hasEvent = (reason) => (report) => report.events.some((event) => event.reason === reason);
const waitsFor = (reason) => (report) => report.waiting?.reason === reason;

/** The pods are as they were, and each then runs once to its true end. */
async function expectUnharmed(site, { running = [], queued = [] }) {
  const pods = [...running, ...queued];
  for (const pod of pods) {
    expect(await site.report(pod)).to.include({ done: false });
    expect(existsSync(site.pathOf(pod, 'secret/key'))).to.equal(true);
  }
  for (const pod of queued) site.queue.start(site.idOf(pod));
  site.finish();
  for (const pod of pods) {
    const report = await site.wait(pod, isDone);
    expect([mainOf(report).terminated?.exitCode, report.failure, site.runs(pod)]).to.eql([7, undefined, 1]);
  }
  expect(site.queue.cancelled).to.eql([]);
}

const twoPods = async (site) => ({ running: [await site.running()], queued: [await site.queued()] });

/** Leaves a link that leads nowhere in a folder's place, and gives what undoes that. */
function takeAway(folder) {
  renameSync(folder, `${folder}.away`);
  symlinkSync(`${folder}.nowhere`, folder);
  return () => {
    rmSync(folder);
    renameSync(`${folder}.away`, folder);
  };
}

const withHostPath = (site, path) =>
  site.pod({ volumes: [{ kind: 'hostPath', name: 'data', path, type: 'DirectoryOrCreate' }] });

function wrongAnswers(it) {
  it(
    'listings without rows end no pod',
    onLocalSite({}, async (site) => {
      const pods = await twoPods(site);
      site.queue.bendListing = () => [];
      await until('questions by id', () => site.queue.questions > 4);
      await expectUnharmed(site, pods);
    }),
  );

  it(
    'a pod says that its job is unlisted while no question about it is answered',
    onLocalSite({}, async (site) => {
      const pods = await twoPods(site);
      site.queue.bendListing = () => [];
      site.queue.bendAnswer = () => Promise.reject(new Error('no whole table'));
      for (const pod of [...pods.running, ...pods.queued]) await site.wait(pod, hasEvent('JobUnlisted'));
      await expectUnharmed(site, pods);
    }),
  );

  it(
    'a living runner outweighs answers that its job has failed or is queued again',
    onLocalSite({}, async (site) => {
      const [failed, requeued] = [await site.running(), await site.running()];
      const killed = await site.running();
      const lies = {
        [site.idOf(failed)]: { state: 'ended', cause: { reason: 'NodeFailure', message: 'it lost a node' } },
        [site.idOf(requeued)]: { state: 'queued' },
      };
      site.queue.bendListing = (jobs) => jobs.map((job) => ({ ...job, ...lies[job.id] }));
      // The time that it takes to fail a pod that is really dead.
      site.queue.kill(site.idOf(killed));
      expect((await site.wait(killed, isDone)).failure.reason).to.equal('JobFailed');
      await site.afterListings(10);
      site.queue.bendListing = (jobs) => jobs;
      await site.afterListings(2);
      await expectUnharmed(site, { running: [failed, requeued] });
    }),
  );

  it(
    'the job of a pod that was failed is cancelled if it turns up again',
    onLocalSite({}, async (site) => {
      const pod = await site.queued();
      site.queue.bendListing = () => [];
      site.queue.bendAnswer = () => undefined;
      expect((await site.wait(pod, isDone)).failure.reason).to.equal('JobFailed');
      site.queue.bendListing = (jobs) => jobs;
      await until('the cancel', () => site.queue.cancelled.includes(site.idOf(pod)));
    }),
  );

  it(
    'a listing of the wrong shape is an outage that names the field',
    onLocalSite({}, async (site) => {
      const pods = { queued: [await site.queued()] };
      site.queue.bendListing = (jobs) => jobs.map((job) => ({ ...job, state: 'PENDING' }));
      const { waiting } = await site.wait(pods.queued[0], waitsFor('BatchSystemUnavailable'));
      expect(waiting.message).to.match(/what list\(\) of Local gave: \[?0\]?\.state: expected one of/);
      await expectUnharmed(site, pods);
    }),
  );
}

function storeIdentity(it) {
  it(
    'a directory that is spelt through a link is the same store, with the same jobs',
    onLocalSite({}, async (site) => {
      const pods = await twoPods(site);
      const id = await site.provider.backendId(site.ctx());
      symlinkSync(site.directory, join(site.dir, 'link'));
      await site.restart({ directory: join(site.dir, 'link') });
      expect(await site.provider.backendId(site.ctx())).to.equal(id);
      await site.report(pods.queued[0]);
      await site.afterListings(5);
      expect(site.queue.questions).to.equal(0);
      await expectUnharmed(site, pods);
    }),
  );

  for (const [what, mislead] of Object.entries({
    'a mistyped directory': (site) => ({ directory: `${site.directory}x`, undo() {} }),
    'a directory that was moved away': ({ directory }) => {
      renameSync(directory, `${directory}.moved`);
      return { directory, undo: () => renameSync(`${directory}.moved`, directory) };
    },
  })) {
    it(
      `${what} is another backend, which refuses calls for the first, says so, and makes nothing`,
      onLocalSite({}, async (site) => {
        const pods = await twoPods(site);
        const [pod] = pods.running;
        const backend = await site.provider.backendId(site.ctx());
        await site.provider.close();
        const { directory, undo } = mislead(site);
        await site.restart({ directory });
        const ctx = site.ctx({ backend });
        const { provider } = site;
        expect(await provider.backendId(site.ctx())).not.to.equal(backend);
        const calls = [provider.listPods(ctx), provider.deletePod(pod, ctx), provider.createPod(site.pod(), ctx)];
        for (const error of await Promise.all(calls.map(failureOf))) expect(error.reason).to.equal('WrongBackend');
        expect(await site.report(pod)).to.include({ unknown: true });
        expect(site.log.map(({ message }) => message)).to.include('refused a call for another store');
        expect(existsSync(directory)).to.equal(false);
        undo();
        await site.restart();
        await expectUnharmed(site, pods);
      }),
    );
  }

  it(
    "another store's jobs are never taken for strays",
    onLocalSite({}, async (site) => {
      const pods = await twoPods(site);
      await site.restart({ directory: `${site.directory}2` });
      await site.queued();
      await site.afterListings(3);
      await site.restart();
      await expectUnharmed(site, pods);
    }),
  );

  it(
    'nor are those of a store that is away, by a new one at its path',
    onLocalSite({}, async (site) => {
      const pods = { queued: [await site.queued()] };
      await site.provider.close();
      renameSync(site.directory, `${site.directory}.away`);
      await site.restart();
      await site.queued();
      await site.afterListings(5);
      await site.provider.close();
      rmSync(site.directory, { recursive: true });
      renameSync(`${site.directory}.away`, site.directory);
      await site.restart();
      await expectUnharmed(site, pods);
    }),
  );

  it(
    'the job of a pod whose directory is removed by hand is cancelled',
    onLocalSite({}, async (site) => {
      const pod = await site.queued();
      rmSync(site.pathOf(pod), { recursive: true });
      expect(await site.report(pod)).to.equal(undefined);
      await until('the cancel', () => site.queue.cancelled.includes(site.idOf(pod)));
    }),
  );

  it(
    'a marker that is purged or emptied comes back with the same id',
    onLocalSite({}, async (site) => {
      const marker = join(dirname(site.pathOf(await site.queued())), '.store.json');
      const id = await site.provider.backendId(site.ctx());
      for (const damage of [() => rmSync(marker), () => writeFileSync(marker, '')]) {
        await site.restart();
        damage();
        expect(await site.provider.backendId(site.ctx())).to.equal(id);
      }
    }),
  );

  it(
    'the ended, running and queued pods of a store of 0.1.0 are adopted',
    onLocalSite({}, async (site) => {
      const store = storePathOf(join(site.directory, 'pods'), OWNER);
      cpSync(join(ROOT, 'test/batch/store/fixtures/version-1'), store, { recursive: true });
      const [ended, running, queued] = ['ended', 'running', 'queued'].map((uid) => ({ uid }));
      const command = (directory) => () => [process.execPath, join(ROOT, 'dist/lib/runner/runner.cjs'), directory];
      for (const pod of [ended, running, queued]) {
        const directory = join(store, pod.uid);
        await site.queue.submit({
          pod,
          directory,
          outputFile: join(directory, 'job.out'),
          command: command(directory),
        });
      }
      site.queue.jobs.delete(site.idOf(ended));
      site.queue.change(site.idOf(running), { state: 'running', cause: undefined });
      expect(mainOf(await site.wait(ended, isDone)).terminated.exitCode).to.equal(3);
      await site.wait(queued, waitsFor('Queued'));
      await site.afterListings(3);
      expect(await site.wait(running, isRunning)).to.include({ id: 'Local job 2', done: false });

      cpSync(join(store, 'ended/status.json'), join(store, 'running/status.json'));
      site.queue.start(site.idOf(queued));
      for (const pod of [running, queued]) expect(mainOf(await site.wait(pod, isDone)).terminated.exitCode).to.equal(3);
      const log = await site.provider.logs(queued, 'main', { attempt: 0 }, site.ctx());
      expect([await text(log), site.queue.submissions.length, site.queue.cancelled]).to.eql(['updated', 3, []]);
    }),
  );
}

function troubledStorage(it) {
  it(
    'while the folder is away nothing is failed or reported done, and a job that starts then is replaced',
    onLocalSite({}, async (site) => {
      const pods = await twoPods(site);
      const [[running], [queued]] = [pods.running, pods.queued];
      const { provider } = site;
      const bringBack = takeAway(site.directory);
      site.queue.start(site.idOf(queued));
      const ctx = site.ctx();
      const calls = [provider.listPods(ctx), provider.stopPod(running, 0, ctx), provider.deletePod(running, ctx)];
      for (const error of await Promise.all(calls.map(failureOf))) expect(error.reason).to.equal('StorageUnavailable');
      expect((await provider.nodeStatus(ctx)).problem).to.include('its marker .store.json is not there');
      await site.afterListings(10);
      bringBack();
      await site.wait(queued, (report) => hasEvent('Resubmitting')(report) && report.id === 'Local job 3');
      await expectUnharmed(site, pods);
    }),
  );

  for (const [when, isWatched] of [
    ['no executor runs', false],
    ['no node calls', true],
  ]) {
    it(
      `a job that fails for an absent folder while ${when}, and is forgotten, is replaced`,
      onLocalSite({}, async (site) => {
        const pod = await site.queued();
        if (!isWatched) await site.provider.close();
        const bringBack = takeAway(site.directory);
        site.queue.start('1');
        site.queue.jobs.delete('1');
        if (isWatched) await site.afterListings(3);
        bringBack();
        if (!isWatched) await site.restart();
        await site.wait(pod, (report) => report.done || report.id === 'Local job 2');
        await expectUnharmed(site, { queued: [pod] });
      }),
    );
  }

  it(
    'a pod whose jobs never see its directory fails after the fourth',
    onLocalSite({}, async (site) => {
      const cause = { reason: 'JobFailed', message: 'it failed' };
      site.queue.bendListing = (jobs) => jobs.map((job) => ({ ...job, state: 'ended', cause }));
      expect((await site.wait(await site.create(), isDone)).failure.message).to.include('made no output file');
      expect(site.queue.submissions).to.have.length(4);
    }),
  );

  it(
    'a pod with an empty status ends with its job, and keeps its last good status',
    onLocalSite({}, async (site) => {
      const pod = await site.running();
      const cause = { reason: 'NodeFailure', message: 'it lost a node' };
      site.queue.change(site.idOf(pod), { state: 'ended', cause, disruption: true });
      site.queue.kill(site.idOf(pod));
      writeFileSync(site.pathOf(pod, 'status.json'), '');
      const report = await site.wait(pod, isDone);
      expect(report.failure).to.eql({ ...cause, disruption: true });
      expect(mainOf(report)).to.have.property('running');
    }),
  );

  for (const file of ['status.json', 'pod.json', 'job.json', 'claim.json']) {
    it(
      `a pod with an empty ${file} is not lost at a restart, and its deletion ends its job`,
      onLocalSite({}, async (site) => {
        const pod = await site.running();
        writeFileSync(site.pathOf(pod, file), '');
        await site.restart();
        const report = await site.report(pod);
        expect(report.done).to.equal(false);
        expect(report.unknown ?? isRunning(report)).to.be.ok;
        await site.provider.deletePod(pod, site.ctx());
        await until('the job to end', () => site.queue.jobs.get(site.idOf(pod)).state === 'ended');
        expect(await site.report(pod)).to.equal(undefined);
      }),
    );
  }

  it(
    'a queued job needs nothing of the install, and a purged runner is copied again',
    onLocalSite({}, async (site) => {
      await site.queued();
      const [, runner] = site.queue.submissions[0].command();
      expect(runner.startsWith(site.directory)).to.equal(true);
      rmSync(runner);
      await expectUnharmed(site, { queued: [await site.queued()] });
      expect(readFileSync(runner).equals(readFileSync(join(ROOT, 'dist/lib/runner/runner.cjs')))).to.equal(true);
    }),
  );

  it(
    'a status that blocks its reader holds up no other pod',
    onLocalSite({}, async (site) => {
      const blocked = await Promise.all([1, 2, 3, 4, 5].map(() => site.queued()));
      const other = await site.queued();
      execFileSync(
        'mkfifo',
        blocked.map((pod) => site.pathOf(pod, 'status.json')),
      );
      for (const pod of blocked) await site.wait(pod, waitsFor('StorageUnavailable'));
      await site.queue.cancel([site.idOf(other)]);
      expect((await site.wait(other, isDone)).failure.reason).to.equal('Cancelled');
      for (const pod of blocked) rmSync(site.pathOf(pod, 'status.json'));
      for (const pod of blocked) await site.wait(pod, waitsFor('Queued'));
    }),
  );

  it('more folders that hang than Node has threads leave the others readable', async () => {
    const folders = Array.from({ length: 6 }, () => tempDir());
    const files = folders.map((folder) => join(folder, 'status.json'));
    for (const file of files) writeFileSync(file, 'text');
    const holder = launch('perl', ['-e', HOLD_LEASES, ...files.slice(1)]);
    const guard = new StorageGuard();
    const read = (index) => guard.read(folders[index], () => readFile(files[index], 'utf8'));
    try {
      await until('the leases', () => holder.output === 'held');
      const errors = await Promise.all([1, 2, 3, 4, 5].map((index) => failureOf(read(index))));
      for (const { message } of errors) expect(message).to.include('does not answer');
      expect(await read(0)).to.equal('text');
    } finally {
      holder.kill('SIGKILL');
    }
    await until('the first to be back', () => read(1).catch(() => false));
  });

  it('a read that a pod waits for passes the routine reads of all the others', async () => {
    const guard = new StorageGuard();
    const folder = tempDir();
    const order = [];
    const read = (name, options) => guard.read(folder, async () => order.push(name), options);
    const routine = Array.from({ length: 100 }, () => read('routine', { isRoutine: true }));
    await Promise.all([...routine, read('awaited')]);
    expect(order).to.have.length(101);
    expect(order.indexOf('awaited')).to.be.below(5);
  });
}

function hostPaths(it) {
  const allowShared = (site) => ({ allowedFolders: [join(site.dir, 'data'), site.shared] });

  for (const [what, remove] of Object.entries({
    'a link that leads nowhere': takeAway,
    'not there': (folder) => {
      renameSync(folder, `${folder}.away`);
      return () => renameSync(`${folder}.away`, folder);
    },
  })) {
    it(
      `a pod waits while its allowed folder is ${what}, and others go on`,
      onLocalSite(allowShared, async (site) => {
        const data = join(site.dir, 'data');
        mkdirSync(data);
        await site.queued(withHostPath(site, join(data, 'first')));
        const bringBack = remove(data);
        const pod = await site.create(withHostPath(site, join(data, 'second')));
        expect((await site.wait(pod, waitsFor('FailedMount'))).waiting.message).to.include(`allowed folder ${data}`);
        await site.queued(withHostPath(site, site.shared));
        const outside = await site.create(withHostPath(site, '/etc'));
        expect((await site.wait(outside, isDone)).failure.reason).to.equal('PathNotAllowed');
        expect(existsSync(data)).to.equal(false);
        bringBack();
        await site.wait(pod, waitsFor('Queued'));
      }),
    );
  }

  // A real mount that hangs needs /dev/fuse, so that is left to test/chaos/hung-mounts.js.
  it('a path that does not answer makes its own pods wait, and no others', async () => {
    const [hung, well] = [tempDir(), tempDir()];
    const guard = { answers: async (path) => !path.startsWith(hung) };
    const paths = new HostPaths({ allowed: [hung, well], own: [], scratch: [] }, undefined, guard);
    const { code, reason, message } = await failureOf(paths.check(hung, 'hostPath'));
    expect([code, reason, message]).to.eql(['Waiting', 'FailedMount', `hostPath ${hung} does not answer`]);
    expect(await paths.check(well, 'hostPath')).to.equal(well);
  });

  it(
    "no pod mounts a folder that holds other pods' scratch",
    onLocalSite(
      (site) => ({ ...allowShared(site), scratchFolders: [`${site.shared}/jobs/$SLURM_JOB_ID/tmp`] }),
      async (site) => {
        site.queue.moreSettings = { scratch: `${site.shared}/local/pods` };
        for (const path of ['', 'local', 'local/pods', 'jobs', 'jobs/123', 'jobs/123/tmp']) {
          const { failure } = await site.wait(await site.create(withHostPath(site, join(site.shared, path))), isDone);
          expect(failure.message, path).to.include('holds the scratch folders of other pods');
        }
        for (const path of ['project', 'jobs/project']) await site.queued(withHostPath(site, join(site.shared, path)));
      },
    ),
  );
}

describe('hiccups of a site:', () => {
  const it = together(10);
  describe('wrong answers:', () => wrongAnswers(it));
  describe('troubled storage:', () => troubledStorage(it));
  describe("the store's identity:", () => storeIdentity(it));
  describe('host paths:', () => hostPaths(it));
});
