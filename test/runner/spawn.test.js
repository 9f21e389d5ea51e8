import { setImmediate } from 'node:timers/promises';
import { expect } from 'chai';
import { HelperShell } from '#lib/runner/process/helper-shell.js';
import { outcomeOf } from '#lib/runner/process/output.js';
import { startProcess } from '#lib/runner/process/spawn.js';
import { tempDir } from '../support/index.js';

describe('a process that has ended before its output is read', () => {
  for (const sockets of [true, false]) {
    it(`keeps it, on ${sockets ? 'sockets' : 'pipes'}`, async () => {
      const helperShell = new HelperShell(tempDir());
      try {
        const command = { argv: ['/bin/sh', '-c', 'echo why >&2; exit 3'], env: {}, sockets };
        const started = await startProcess(helperShell, command, false);
        await started.exited;
        await setImmediate();
        expect(await outcomeOf(started)).to.deep.equal({ code: 3, output: 'why' });
      } finally {
        await helperShell.close();
      }
    });
  }
});
