import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { isAlive, launch, ROOT, tempDir, until } from '../support/index.js';

describe('npm run sandbox', () => {
  let npm;
  after(() => npm.hasExited || process.kill(-npm.pid, 'SIGKILL'));

  it('takes a relative folder from where the user stands, and stops when npm is signalled', async () => {
    const cwd = tempDir();
    const file = join(cwd, 'here/sandbox.json');
    npm = launch('npm', ['--prefix', ROOT, 'run', 'sandbox', '--', '--provider', 'memory', '--dir', 'here'], { cwd });
    await until(
      () => `sandbox.json: ${npm.output}`,
      () => existsSync(file),
    );
    const { nodePid } = JSON.parse(readFileSync(file, 'utf8'));
    npm.kill('SIGTERM');
    expect(await npm.exited, npm.output).to.equal(0);
    expect(isAlive(nodePid)).to.equal(false);
  });
});
