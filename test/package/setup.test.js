import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { run } from '#lib/testing/host/run.js';
import { expect } from 'chai';
import { workbench } from '../cli/podferry.js';
import { inRepo } from './paths.js';

/** Stands in for npm, to show what the script asks of it. The install from a git URL runs it with the real one. */
const NPM = '#!/bin/sh\necho "$1" >> calls; mkdir -p dist; test ! -e broken\n';

describe('the set-up of a checkout', () => {
  const bench = workbench();
  const lock = (version) =>
    bench.write('package-lock.json', {
      packages: {
        '': {},
        'node_modules/a': { version },
        'node_modules/for-another-system': { version, optional: true },
      },
    });

  async function npmCalls() {
    const calls = bench.write('calls', '');
    await run(process.execPath, [inRepo('.ci/setup.js')], {
      cwd: bench.dir,
      env: { PATH: `${join(bench.dir, 'bin')}:${process.env.PATH}` },
    });
    return readFileSync(calls, 'utf8').split('\n').filter(Boolean);
  }

  before(async () => {
    await run('chmod', ['+x', bench.write('bin/npm', NPM)]);
    for (const file of ['.ci/bundle.js', 'package.json', 'tsconfig.json', 'lib/a.ts', 'examples/b.ts'])
      bench.write(file, '{}');
    lock('1.0.0');
  });

  it('installs and builds when it is fresh, and again only after a change', async () => {
    expect(await npmCalls()).to.deep.equal(['ci', 'run']);
    bench.write('node_modules/a/package.json', { version: '1.0.0' });
    expect(await npmCalls()).to.deep.equal([]);

    const [kept, stale] = ['dist/lib/a.js', 'dist/examples/b.js'].map((file) => bench.write(file, ''));
    rmSync(join(bench.dir, 'examples/b.ts'));
    expect(await npmCalls()).to.deep.equal(['run']);
    expect([kept, stale].filter(existsSync)).to.deep.equal([kept]);

    lock('2.0.0');
    expect(await npmCalls()).to.deep.equal(['install', 'run']);

    bench.write('broken', '');
    expect(await npmCalls().catch((error) => error.message)).to.include('Installing npm packages');
  });
});
