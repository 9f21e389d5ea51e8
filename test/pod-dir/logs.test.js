import { readdirSync } from 'node:fs';
import { buffer, text } from 'node:stream/consumers';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import fc from 'fast-check';
import { openLog } from '#lib/pod-dir/logs/reader.js';
import { LogWriter } from '#lib/pod-dir/logs/writer.js';
import { tempDir, until } from '../support/index.js';

const read = (folder, options, isRunning = async () => false) =>
  openLog(folder, { attempt: 0, previous: false, follow: false, timestamps: false, ...options }, isRunning);

async function openWriter({ folder = tempDir(), attempt = 0, rotateBytes = 1e9 } = {}) {
  const log = new LogWriter(folder, attempt, rotateBytes, (error) => expect.fail(error));
  const write = log.stream();
  await log.open();
  return { folder, log, write: (data) => write(Buffer.from(data, 'latin1')) };
}

describe("the runner's logs", () => {
  const piece = fc.oneof(
    fc.constantFrom('\n', '\n\n', '\r\n', ' F ', '\0\xff'),
    fc.string(),
    fc.integer({ min: 16_380, max: 70_000 }).map((length) => 'x'.repeat(length)),
  );

  it('gives back every byte, and any tail, however output was cut and rotated', () =>
    fc.assert(
      fc.asyncProperty(fc.array(piece, { maxLength: 12 }), fc.nat(6), async (pieces, tailLines) => {
        const whole = pieces.join('');
        const { folder, log, write } = await openWriter({ rotateBytes: whole.length / 2 + 500 });
        for (const each of pieces) await write(each);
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

  it('follows across rotations, shows an unfinished line, and ends with the run', async () => {
    const { folder, log, write } = await openWriter({ rotateBytes: 1 });
    let [isRunning, seen] = [true, ''];
    await write('old\n');
    const followed = await read(folder, { follow: true, tailLines: 0 }, async () => isRunning);
    const finished = followed.forEach((chunk) => (seen += chunk));
    await write('one\nprompt> ');
    await until('the unfinished line', () => seen === 'one\nprompt> ');
    await write('last');
    await log.close();
    isRunning = false;
    await finished;
    expect(seen).to.equal('one\nprompt> last');
  });
});
