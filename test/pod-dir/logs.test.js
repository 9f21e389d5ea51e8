import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import fc from 'fast-check';
import { readLogFolder } from '#lib/pod-dir/logs/disk-access.js';
import { openLog } from '#lib/pod-dir/logs/reader.js';
import { LogWriter } from '#lib/pod-dir/logs/writer.js';
import { tempDir, until } from '../support/index.js';

const read = (folder, options, isRunning = async () => false) =>
  openLog(folder, { attempt: 0, previous: false, follow: false, timestamps: false, ...options }, isRunning);

const opened = [];

/** `write` waits until the disk has its text, and `stream` does not. */
async function openWriter({ folder = tempDir(), attempt = 0, rotateBytes = 1e9, ...options } = {}) {
  const troubles = [];
  const onTrouble = (message) => troubles.push(message);
  const log = new LogWriter({ folder, attempt, rotateBytes, bufferBytes: 1e6, onTrouble, ...options });
  opened.push(log);
  const stream = log.stream();
  const write = async (data) => {
    await stream(Buffer.from(data, 'latin1'));
    await log.synced();
  };
  await log.open();
  return { folder, log, stream, write, troubles };
}

describe("the runner's logs", () => {
  afterEach(() => Promise.all(opened.splice(0).map((log) => log.close())));
  const piece = fc.oneof(
    fc.constantFrom('\n', '\n\n', '\r\n', ' F ', '\0\xff'),
    fc.string(),
    fc.integer({ min: 16_380, max: 70_000 }).map((length) => 'x'.repeat(length)),
  );

  it('gives back every byte, and any tail, however output was cut and rotated', () =>
    fc.assert(
      fc.asyncProperty(fc.array(piece, { maxLength: 12 }), fc.nat(6), async (pieces, tailLines) => {
        const whole = pieces.join('');
        const { folder, log, stream } = await openWriter({ rotateBytes: whole.length / 2 + 500 });
        for (const each of pieces) await stream(Buffer.from(each, 'latin1'));
        await log.close();
        const lines = whole.match(/[^\n]*\n|[^\n]+/g) ?? [];
        const logged = async (options) => (await buffer(await read(folder, options))).toString('latin1');
        expect(await logged()).to.equal(whole);
        expect(await logged({ tailLines })).to.equal(lines.slice(Math.max(0, lines.length - tailLines)).join(''));
        expect((await logged({ timestamps: true })).replace(/\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9}Z /g, '@')).to.equal(
          lines.map((line) => `@${line}`).join(''),
        );
      }),
      { seed: 1, numRuns: 60 },
    ));

  it('stamps each line, and gives those from a time on', async () => {
    const { folder, log, write } = await openWriter();
    const clock = install({ now: Date.parse('2030-01-01T00:00:00Z'), toFake: ['Date'] });
    try {
      for (const line of ['a\n', 'b\n', 'c\n']) await write(line).then(() => clock.tick(500));
    } finally {
      clock.uninstall();
    }
    await log.close();
    expect(await text(await read(folder, { sinceTime: '2030-01-01T01:00:00.5+01:00', timestamps: true }))).to.equal(
      '2030-01-01T00:00:00.500000000Z b\n2030-01-01T00:00:01.000000000Z c\n',
    );
  });

  it('keeps the lines of two streams whole', async () => {
    const { folder, log, write } = await openWriter();
    await Promise.all([write('out '), log.stream()(Buffer.from('error\n')), write('put\n')]);
    await log.close();
    expect(await text(await read(folder))).to.equal('error\nout put\n');
  });

  it('has new output synced without being asked, so that other hosts of an NFS share see it', async () => {
    const { folder, stream } = await openWriter();
    const file = await open(join(folder, '0.0.log'));
    const handles = Object.getPrototypeOf(file);
    const { datasync } = handles;
    const synced = [];
    handles.datasync = function () {
      synced.push(readFileSync(`/proc/self/fd/${this.fd}`, 'utf8'));
      return datasync.call(this);
    };
    try {
      await stream(Buffer.from('to be synced\n'));
      await until('the sync', () => synced.some((content) => content.endsWith('to be synced\n')));
    } finally {
      handles.datasync = datasync;
      await file.close();
    }
  });

  it('keeps five files of a run, and three runs', async () => {
    const folder = tempDir();
    for (const attempt of [0, 1, 2, 3]) {
      const { log, write } = await openWriter({ folder, attempt, rotateBytes: 1 });
      for (let line = 0; line < (attempt === 3 ? 12 : 1); line++) await write(`${line}\n`);
      await log.close();
    }
    expect(readdirSync(folder)).to.have.length(7);
    expect(await text(await read(folder, { attempt: 3 }))).to.equal('7\n8\n9\n10\n11\n');
    expect(await read(folder).catch((error) => error)).to.include({ code: 'NotFound' });
  });

  it('tells a reader that rotation has overtaken', async () => {
    const { folder, log, write } = await openWriter({ rotateBytes: 1 });
    const overtaken = await read(folder);
    for (let line = 0; line < 7; line++) await write(`${line}\n`);
    await log.close();
    expect(await text(overtaken)).to.equal(
      'podferry: a part of the log was rotated away before it was read\n2\n3\n4\n5\n6\n',
    );
  });

  it('follows across rotations, holds an unfinished line back, and ends with the run', async () => {
    const { folder, log, write } = await openWriter({ rotateBytes: 1 });
    const seen = [];
    let isRunning = true;
    await write('old\n');
    const followed = await read(folder, { follow: true, tailLines: 0 }, async () => isRunning);
    const finished = followed.forEach((chunk) => seen.push(chunk));
    await write('one\nprompt> ');
    await until('the finished line', () => seen.join('') === 'one\n');
    await write('last');
    await log.close();
    isRunning = false;
    await finished;
    expect(seen.join('')).to.equal('one\nprompt> last');
  });

  it('keeps the newest output while its folder is away, marks the gap, and never makes the folder anew', async () => {
    const pod = join(tempDir(), 'pod');
    mkdirSync(pod);
    const { folder, log, stream, write, troubles } = await openWriter({
      folder: join(pod, 'logs/main'),
      rotateBytes: 1,
      bufferBytes: 300_000,
    });
    await write('before\n');
    renameSync(pod, `${pod}.away`);
    for (let line = 0; line < 100; line++) await stream(Buffer.from(`${line} ${'x'.repeat(10_000)}\n`));
    expect(existsSync(pod)).to.equal(false);
    renameSync(`${pod}.away`, pod);
    await log.close();
    await log.synced();
    const lines = (await text(await read(folder))).replaceAll(/ x+/g, '').trim().split('\n');
    const gap = lines.findIndex((line) => /^podferry: \d+ bytes of output were lost/.test(line));
    expect(lines.slice(0, 2)).to.eql(['before', '0']);
    expect(lines.slice(gap + 1)).to.eql(Array.from({ length: 28 }, (_, i) => String(72 + i)));
    expect(troubles.join()).to.match(/cannot be written at present: ENOENT.*Output is being lost/);
  });

  it('leaves threads for other work while reads of logs hang', async () => {
    const hung = [];
    let begun = 0;
    const hang = () => {
      begun += 1;
      return new Promise((resolve) => hung.push(resolve));
    };
    const reads = [1, 2, 3, 4, 5].map(() => readLogFolder('/stuck', hang));
    expect(await readLogFolder('/other', async () => 'read')).to.equal('read');
    expect(begun).to.equal(1);
    for (const each of reads) {
      (await until('the next read', () => hung.pop()))();
      await each;
    }
  });
});
