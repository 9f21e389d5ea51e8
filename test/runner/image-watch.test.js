import { mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import { ImageWatch } from '#lib/runner/apptainer/image-watch.js';
import { CannotCreate } from '#lib/runner/process/launcher.js';
import { tempDir } from '../support/index.js';

describe('an image that the compute node does not find whole', () => {
  let clock;
  let watch;
  beforeEach(() => {
    clock = install({ toFake: ['Date'] });
    watch = new ImageWatch();
  });
  afterEach(() => clock.uninstall());
  const problemWith = (image) => watch.check(image).catch((error) => error);

  it('is waited for, but not for ever', async () => {
    const image = { path: join(tempDir(), 'absent') };
    for (const minutes of [0, 29]) {
      clock.tick(minutes * 60_000);
      const problem = await problemWith(image);
      expect(problem).to.be.instanceOf(CannotCreate);
      expect(problem.message).to.include('waits up to 30 minutes');
    }
    clock.tick(2 * 60_000);
    const problem = await problemWith(image);
    expect(problem).not.to.be.instanceOf(CannotCreate);
    expect(problem.message).to.include('finds no image');
  });

  it('is not taken from where a link in its place leads', async () => {
    const path = join(tempDir(), 'swapped');
    symlinkSync(tempDir(), path);
    expect((await problemWith({ path })).message).to.include('leads through a symbolic link');
  });

  it('has its files counted after an hour, and from then on until they are all there', async () => {
    const path = tempDir();
    const justCounted = () => ({ path, content: { files: 2, countedMs: Date.now() } });
    const image = justCounted();
    mkdirSync(join(path, 'lib'));
    writeFileSync(join(path, 'a'), '');
    expect(await problemWith(image)).to.equal(undefined);

    clock.tick(61 * 60_000);
    for (const each of [image, justCounted()]) expect((await problemWith(each)).message).to.include('1 of its 2 files');
    writeFileSync(join(path, 'lib/b'), '');
    expect(await problemWith(image)).to.equal(undefined);
    rmSync(join(path, 'a'));
    expect(await problemWith(image)).to.equal(undefined);
  });
});
