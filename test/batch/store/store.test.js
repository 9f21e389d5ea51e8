import { cpSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import fc from 'fast-check';
import { frame, readFrames } from '#lib/pod-dir/control/frames.js';
import { PodStore } from '#lib/batch/store/pod-store.js';
import { ROOT, launch, sh, tempDir } from '../../support/index.js';
import { files, resolvedPod } from '../../runner/harness.js';

const failureOf = async (work) =>
  (async () => work())().then(
    () => expect.fail('it succeeded'),
    (error) => error,
  );
const samplePod = () =>
  resolvedPod({ volumes: [files('a', { k: Buffer.from([0, 255]) }), files('b', {})], containers: [sh('true')] });

describe('pod directories', () => {
  it('are made once and privately when executors race', async () => {
    const [root, pod] = [join(tempDir(), 'pods'), samplePod()];
    const results = await Promise.all([1, 2, 3, 4].map(() => new PodStore(root).create(pod)));
    const [{ directory }] = results;
    expect(results.filter(({ created }) => created)).to.have.length(1);
    expect([readdirSync(root), statSync(root).mode & 0o777, statSync(directory.path).mode & 0o777]).to.eql([
      ['.store.json', pod.uid],
      0o700,
      0o700,
    ]);
    expect((await directory.resolved()).volumes).to.eql(pod.volumes);
  });

  it('lose no update when executors race', async () => {
    const [root, pod] = [tempDir(), samplePod()];
    const volumes = [files('a', { k: 'new' }), files('b', { k: 'too' })];
    const { directory } = await new PodStore(root).create(pod);
    await Promise.all(
      volumes.map((volume) => new PodStore(root).open(pod.uid).update({ volumes: [volume], containers: [] })),
    );
    expect((await directory.resolved()).volumes).to.eql(volumes);
  });

  it('stay removed, whatever is called afterwards', async () => {
    const store = new PodStore(tempDir());
    const { directory } = await store.create(samplePod());
    const update = { volumes: [files('a', {})], containers: [] };
    await Promise.all([directory.remove(), directory.remove()]);
    await Promise.all([
      directory.stop(1),
      directory.update(update),
      directory.preventStart(),
      directory.removeSecrets(),
    ]);
    expect([readdirSync(store.path), await directory.record(), await directory.status()]).to.eql([
      ['.store.json'],
      undefined,
      undefined,
    ]);
    expect(await failureOf(() => directory.stats())).to.include({ code: 'NotFound' });
  });

  it('refuse names that lead elsewhere', async () => {
    const store = new PodStore(tempDir());
    const { directory } = await store.create(samplePod());
    for (const work of [
      () => store.open('../x'),
      () => directory.logs('../secret', {}),
      () => directory.update({ volumes: [files('/x', {})], containers: [] }),
    ]) {
      expect((await failureOf(work)).message).to.include('cannot name a file');
    }
  });

  it('that a crash left half made are cleared, but not while they may be in use', async () => {
    const store = new PodStore(tempDir());
    await store.identity.establish();
    mkdirSync(join(store.path, '.new-abc/secret'), { recursive: true });
    expect([await store.list(), readdirSync(store.path)]).to.eql([[], ['.new-abc', '.store.json']]);
    const clock = install({ now: Date.now() + 3_600_000, toFake: ['Date'] });
    await store.list().finally(() => clock.uninstall());
    expect(readdirSync(store.path)).to.eql(['.store.json']);
  });

  describe('of format version 1', () => {
    const openFixture = async (name) => {
      const store = new PodStore(tempDir());
      cpSync(join(ROOT, 'test/batch/store/fixtures/version-1'), store.path, { recursive: true });
      await store.identity.check();
      return store.open(name);
    };
    const logOf = async (directory) =>
      text(await directory.logs('main', { attempt: 0, follow: true, timestamps: false }));

    it('can be read', async () => {
      const directory = await openFixture('ended');
      expect(await directory.record()).to.include({ version: 1, namespace: 'test', name: 'p' });
      expect(await directory.status()).to.nested.include({ done: true, 'containers[0].state.terminated.exitCode': 3 });
      expect([await logOf(directory), await directory.preventStart()]).to.eql(['updated', false]);
    });

    it('can be run', async () => {
      const directory = await openFixture('queued');
      const [node, ...args] = directory.runnerCommand();
      expect([await launch(node, args).exited, await logOf(directory)]).to.eql([0, 'updated']);
    });

    it('are the newest that is accepted', async () => {
      const directory = await openFixture('queued');
      writeFileSync(join(directory.path, 'pod.json'), JSON.stringify({ ...(await directory.record()), version: 2 }));
      expect((await failureOf(() => directory.record())).message).to.include(
        'has format version 2, and this podferry reads up to 1',
      );
      const [node, ...args] = directory.runnerCommand();
      expect([await launch(node, args).exited, (await directory.status()).failure.reason]).to.eql([1, 'RunnerFailed']);
    });
  });
});

describe('frames between executor and runner', () => {
  const readAll = async (source) => {
    const frames = [];
    for await (const { kind, data } of readFrames(source)) frames.push([kind, [...data]]);
    return frames;
  };

  it('arrive whole however the bytes are cut', () =>
    fc.assert(
      fc.asyncProperty(
        fc.array(fc.tuple(fc.nat(5), fc.array(fc.nat(255)))),
        fc.integer({ min: 1, max: 20 }),
        async (frames, step) => {
          const source = new PassThrough();
          const received = readAll(source);
          const bytes = Buffer.concat(frames.map(([channel, data]) => frame(channel, Buffer.from(data))));
          for (let at = 0; at < bytes.length; at += step) await nextTurn(source.write(bytes.subarray(at, at + step)));
          source.end();
          expect(await received).to.eql(frames);
        },
      ),
      { seed: 1, numRuns: 50 },
    ));

  it('have a size limit', async () => {
    expect((await failureOf(() => readAll(new PassThrough().end(Buffer.alloc(5, 0xff))))).message).to.include(
      'larger than',
    );
  });
});
