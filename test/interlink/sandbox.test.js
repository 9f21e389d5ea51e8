import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect } from 'chai';
import { call } from '../link/link.js';
import { IMAGE, sharedSandbox, until } from '../support/index.js';
import { captured } from './fixtures.js';

describe('the Slurm sandbox as an interLink backend', () => {
  it('runs the captured pod of each hop as a job', async () => {
    const { executorUrl, executorTokenFile } = await sharedSandbox();
    const token = readFileSync(executorTokenFile, 'utf8').trim();
    await Promise.all(
      ['from-node', 'from-api-server'].map(async (source) => {
        const original = captured(source);
        const text = JSON.stringify(original)
          .replaceAll(original.logs.request.PodUID, randomUUID())
          .replaceAll('/images/busybox', IMAGE);
        const send = (name) => {
          const { method, path, request } = JSON.parse(text)[name];
          return call(executorUrl, method, path, request, { token });
        };
        for (const name of ['ping', 'create', 'create']) expect((await send(name)).status, name).to.equal(200);
        const { exitCode } = await until(
          'the job to end',
          async () => (await send('status')).json()[0].containers[0].state.terminated,
        );
        expect(exitCode).to.equal(3);
        const secret = "made-up $(X) it's";
        expect((await send('logs')).text).to.equal(
          `${secret}|files\n${secret}\nhello\n 00 ff 0a\n${secret}\nfiles\ntoken\n`,
        );
        expect((await send('delete')).status).to.equal(200);
        expect((await send('logs')).status).to.equal(404);
      }),
    );
  });
});
