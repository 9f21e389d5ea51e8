import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { inRepo } from '../package/paths.js';
import { tempDir, until } from '../support/index.js';

const MAIN = inRepo('dist/lib/cli/main.js');

/** Inside a `describe`: a folder, and a way to run the command in it. What still runs after the suite is killed. */
export function workbench() {
  const children = [];
  const bench = {
    /** Writes text, bytes, or an object as JSON, and gives the path. */
    write(name, content) {
      const file = join(bench.dir, name);
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, typeof content === 'string' || Buffer.isBuffer(content) ? content : JSON.stringify(content));
      return file;
    },

    start(args, env = {}) {
      const child = spawn(process.execPath, [MAIN, ...args], {
        cwd: bench.dir,
        env: { PATH: process.env.PATH, HOME: bench.dir, ...env },
      });
      children.push(child);
      const output = { stdout: '', stderr: '' };
      for (const name of Object.keys(output))
        child[name].setEncoding('utf8').on('data', (text) => {
          output[name] += text;
        });
      const ended = once(child, 'close').then(([code]) => ({ code, ...output }));
      const logged = (pattern) =>
        until(
          () => `${pattern} in: ${output.stderr}`,
          () => {
            const match = pattern.exec(output.stderr);
            if (!match && child.stderr.closed) throw new Error(`it ended without ${pattern}: ${output.stderr}`);
            return match;
          },
        );
      return { child, ended, logged, stop: (signal = 'SIGTERM') => (child.kill(signal), ended) };
    },

    run: (args, env) => bench.start(args, env).ended,
  };
  before(() => {
    bench.dir = tempDir();
  });
  after(() => {
    for (const child of children) child.kill('SIGKILL');
  });
  return bench;
}
