import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import { ApptainerHost } from '#lib/runner/apptainer/host.js';
import { CannotCreate } from '#lib/runner/process/launcher.js';
import { sh, tempDir } from '../support/index.js';
import { resolvedPod } from './harness.js';

describe('an image that the compute node does not find', () => {
  const { pod, containers } = resolvedPod({ containers: [sh('true')] });
  const launchOf = (path) => ({ container: containers[0], spec: pod.spec.containers[0], image: { path } });
  let clock;
  beforeEach(() => {
    clock = install({ toFake: ['Date'] });
  });
  afterEach(() => clock.uninstall());

  it('is waited for, but not for ever', () => {
    const host = new ApptainerHost({ pod });
    const launch = launchOf(join(tempDir(), 'absent'));
    for (const minutes of [0, 29]) {
      clock.tick(minutes * 60_000);
      expect(() => host.imageOf(launch)).to.throw(CannotCreate, 'waits up to 30 minutes');
    }
    clock.tick(2 * 60_000);
    expect(() => host.imageOf(launch))
      .to.throw('finds no image')
      .that.is.not.instanceOf(CannotCreate);
  });

  it('is not taken from where a link in its place leads', () => {
    const path = join(tempDir(), 'swapped');
    symlinkSync(tempDir(), path);
    expect(() => new ApptainerHost({ pod }).imageOf(launchOf(path))).to.throw('leads through a symbolic link');
  });
});
