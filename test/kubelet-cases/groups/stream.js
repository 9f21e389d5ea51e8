import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort, IDLE, ready, sh, WAIT_MS } from '../../support/index.js';
import { EVERY_BYTE, idlePod, sha } from '../parts.js';

export default {
  'exec-output-and-exit-code': async (t) => {
    await idlePod(t, sh(`echo state > /tmp/f; echo up; ${IDLE}`, { env: [{ name: 'V', value: 'env' }] }));
    await t.logged(/up/);
    const { code, stdout, stderr } = await t.kubectl([
      'exec',
      'p',
      '--',
      'sh',
      '-c',
      'cat /tmp/f; echo $V; echo oops >&2; exit 9',
    ]);
    return { code, stdout, stderr };
  },

  'exec-stdin-is-binary-safe': async (t) => {
    await idlePod(t);
    const input = Buffer.concat(Array(16384).fill(EVERY_BYTE));
    const { code, bytes } = await t.kubectl(['exec', '-i', 'p', '--', 'cat'], input);
    return { code, same: bytes.equals(input) };
  },

  'copy-both-ways': async (t) => {
    await idlePod(t);
    const dir = mkdtempSync(join(tmpdir(), 'case-'));
    try {
      writeFileSync(join(dir, 'up'), EVERY_BYTE);
      await t.kubectl(['cp', join(dir, 'up'), 'p:/tmp/file']);
      await t.kubectl(['cp', 'p:/tmp/file', join(dir, 'down')]);
      return sha(readFileSync(join(dir, 'down')));
    } finally {
      rmSync(dir, { recursive: true });
    }
  },

  'attach-with-stdin': async (t) => {
    await idlePod(t, sh('read line; echo "got $line"; sleep 1', { stdin: true }));
    const attach = t.spawn(['attach', '-i', '-q', 'p']);
    attach.stdin.write('hello\n');
    return {
      said: String((await once(attach.stdout, 'data', { signal: AbortSignal.timeout(WAIT_MS) }))[0]),
      phase: (await t.outcome()).phase,
    };
  },

  'port-forward': async (t) => {
    const port = await freePort();
    await t.pod({
      containers: [
        sh(
          `mkdir /tmp/www; echo served > /tmp/www/index.html; httpd -p 127.0.0.1:${port} -h /tmp/www; echo up; ${IDLE}`,
        ),
      ],
    });
    await t.wait(ready);
    await t.logged(/up/);
    const forward = t.spawn(['port-forward', '--address=127.0.0.1', 'p', `:${port}`]);
    const [address] = /127\.0\.0\.1:\d+/.exec(
      (await once(forward.stdout, 'data', { signal: AbortSignal.timeout(WAIT_MS) }))[0],
    );
    return Promise.all(
      [1, 2, 3].map(async () => (await fetch(`http://${address}/`, { signal: AbortSignal.timeout(WAIT_MS) })).text()),
    );
  },
};
