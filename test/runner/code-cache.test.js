import { copyFileSync, mkdirSync, readFileSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { ROOT, sh, tempDir } from '../support/index.js';
import { onHost, trials } from './harness.js';

describe("the cache of the runner's compiled code", () => {
  const { prepare } = trials(onHost);

  /** Copies the runner into a folder, and gives a function that runs a pod with it and lists the caches there. */
  function copyTo(folder) {
    const program = join(folder, 'runner.cjs');
    mkdirSync(folder, { recursive: true });
    copyFileSync(join(ROOT, 'dist/lib/runner/runner.cjs'), program);
    return async () => {
      const trial = (await prepare({ containers: [sh('echo ran')] })).start({ program });
      expect([await trial.runner.exited, await trial.log()]).to.eql([0, 'ran\n']);
      const others = readdirSync(folder).filter((name) => name !== 'runner.cjs');
      return others.map((name) => join(folder, name));
    };
  }

  it('is written once beside a stored runner, and again if it was cut short', async () => {
    const runPod = copyTo(join(tempDir(), '.runners/hash'));
    const [cache] = await runPod();
    const { ino } = statSync(cache);
    expect([await runPod(), statSync(cache).ino]).to.eql([[cache], ino]);
    writeFileSync(cache, readFileSync(cache).subarray(0, 1000));
    await runPod();
    expect(statSync(cache).size).to.be.above(1000);
  });

  it('is never written into an install', async () => {
    expect(await copyTo(join(tempDir(), 'lib/runner'))()).to.eql([]);
  });
});
