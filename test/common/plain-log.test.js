import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import fc from 'fast-check';
import { ProviderError, servePlainLog } from 'podferry';
import { failureOf } from '../link/link.js';

const WHOLE = { attempt: 0, previous: false, follow: false, timestamps: false };
const writtenAt = '2026-01-02T03:04:05Z';
const STAMP = '2026-01-02T03:04:05.000000000Z ';

describe('a plain log', () => {
  const read = async (log, options) => text(await servePlainLog(log, { ...WHOLE, ...options }));

  it('gives its last lines with their time, wherever its chunks are cut', async () => {
    const content = fc.string({ unit: fc.constantFrom('a', '\n', 'é') });
    const property = fc.asyncProperty(
      content,
      fc.nat(5),
      fc.integer({ min: 1, max: 4 }),
      async (all, tailLines, size) => {
        async function* chunks() {
          const bytes = Buffer.from(all);
          for (let start = 0; start < bytes.length; start += size) yield bytes.subarray(start, start + size);
        }
        const lines = all.match(/[^\n]*\n|[^\n]+/g) ?? [];
        const wanted = lines.slice(Math.max(0, lines.length - tailLines)).map((line) => STAMP + line);
        expect(await read({ read: chunks, writtenAt }, { tailLines, timestamps: true })).to.equal(wanted.join(''));
      },
    );
    await fc.assert(property, { seed: 15, numRuns: 200 });
  });

  it('is left out only for a time after its last write', async () => {
    const log = { read: () => 'one\n', writtenAt };
    expect(await read(log, { sinceTime: writtenAt })).to.equal('one\n');
    expect(await read(log, { sinceTime: '2026-01-02T03:04:06Z' })).to.equal('');
  });

  it('is followed to its last byte, which may come as the container ends', async () => {
    const writes = ['old\ntw', 'o\nthree'];
    let all = '';
    const isRunning = () => {
      all += writes.shift();
      return writes.length > 0;
    };
    expect(await read({ read: (offset) => all.slice(offset), isRunning }, { follow: true })).to.equal(
      'old\ntwo\nthree',
    );
  });

  it('closes when its reader leaves, and passes on a failure to read', async () => {
    const endless = await servePlainLog({ read: () => '', isRunning: () => true }, { ...WHOLE, follow: true });
    await once(endless.destroy(), 'close');
    const absent = { read: () => Promise.reject(new ProviderError('NotFound', 'no log')) };
    expect((await failureOf(servePlainLog(absent, WHOLE))).code).to.equal('NotFound');
    const breaking = { read: (offset) => (offset === 0 ? 'one\n' : absent.read()), isRunning: () => true };
    expect((await failureOf(read(breaking, { follow: true }))).message).to.equal('no log');
  });
});
