import { existsSync, mkdirSync, readFileSync, readdirSync, readlinkSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import fc from 'fast-check';
import { makeInside } from '#lib/runner/volumes/inside.js';
import { ProjectedFolder } from '#lib/runner/volumes/projected-folder.js';
import { tempDir } from '../support/index.js';

describe("the runner's volumes", () => {
  const file = fc.record({
    path: fc.constantFrom('a', '.b', 'c/d', 'c/e/f'),
    data: fc.uint8Array(),
    mode: fc.constantFrom(0o400, 0o666, 0o755),
  });

  it('hold exactly the latest files, in one generation behind ..data', () =>
    fc.assert(
      fc.property(
        fc.array(fc.uniqueArray(file, { selector: ({ path }) => path }), { minLength: 1, maxLength: 4 }),
        (versions) => {
          const folder = new ProjectedFolder(join(tempDir(), 'volume'));
          for (const files of versions) {
            folder.write(files);
            const generation = readlinkSync(join(folder.path, '..data'));
            folder.write(structuredClone(files));
            expect(readdirSync(folder.path)).to.have.members([
              '..data',
              generation,
              ...new Set(files.map(({ path }) => path.split('/')[0])),
            ]);
            for (const { path, data, mode } of files) {
              expect([readFileSync(join(folder.path, path)), statSync(join(folder.path, path)).mode & 0o777]).to.eql([
                Buffer.from(data),
                mode,
              ]);
            }
          }
        },
      ),
      { seed: 1, numRuns: 40 },
    ));

  it('keep the old files when new ones cannot be written', () => {
    const folder = new ProjectedFolder(join(tempDir(), 'volume'));
    const named = (...paths) => paths.map((path) => ({ path, data: Buffer.from(paths.join()), mode: 0o644 }));
    folder.write(named('a'));
    expect(() => folder.write(named('a', '../out'))).to.throw('must not contain ".."');
    expect([readFileSync(join(folder.path, 'a'), 'utf8'), readdirSync(folder.path).length]).to.eql(['a', 3]);
  });

  it('never let a subPath out, whatever links are in the way', () => {
    const path = fc
      .array(fc.constantFrom('a', 'b', 'dir', 'new', '..', '.'), { minLength: 1, maxLength: 4 })
      .map((names) => names.join('/'));
    const target = fc.tuple(fc.constantFrom('', 'OUTER/', 'OUTER/root/'), path).map((parts) => parts.join(''));
    const outcomes = new Set();
    fc.assert(
      fc.property(fc.tuple(target, target, target), path, (targets, subPath) => {
        const outer = tempDir();
        const root = join(outer, 'root');
        mkdirSync(join(root, 'dir'), { recursive: true });
        ['a', 'b', 'dir/a'].forEach((link, i) => symlinkSync(targets[i].replace('OUTER', outer), join(root, link)));
        let made;
        try {
          made = makeInside(root, subPath, { create: 'folder' });
        } catch ({ message }) {
          outcomes.add(/leads out|too many levels/.exec(message)?.[0] ?? message);
        }
        if (made) outcomes.add(existsSync(made) && `${made}/`.startsWith(`${root}/`));
        expect(readdirSync(outer)).to.eql(['root']);
      }),
      { seed: 1, numRuns: 300 },
    );
    expect([...outcomes]).to.have.members([true, 'leads out', 'too many levels']);
  });
});
