import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import createProvider from '#examples/process/index.js';
import { silentLogger } from '#lib/common/logger.js';
import { isAlive, launchScript, ROOT, tempDir, until } from '../support/index.js';
import { mainOf, OWNER, podOf } from '../slurm/site.js';

const ctx = { owner: OWNER, signal: new AbortController().signal, logger: silentLogger, event() {}, handedOver: [] };

describe('the process provider', () => {
  let directory, provider, pod;
  const reported = (test) => until('a report', async () => (await provider.listPods(ctx)).find(test));

  beforeEach(() => {
    directory = tempDir();
    provider = createProvider({ directory }, silentLogger);
  });
  afterEach(async () => {
    await provider.deletePod(pod, ctx);
    await provider.close();
  });

  it('takes over a pod whose node was killed, process group and all', async () => {
    pod = podOf({ script: `until [ -e ${directory}/go ]; do sleep 0.1; done; exit 9` });
    const node = launchScript(
      `
      import createProvider from '#examples/process/index.js';
      const [directory, pod, owner] = JSON.parse(process.env.INPUT);
      await createProvider({ directory }).createPod(pod, { owner, signal: new AbortController().signal });
      process.kill(0, 'SIGKILL');
    `,
      { INPUT: JSON.stringify([directory, pod, OWNER]) },
    );
    expect(await node.exited, node.output).to.equal('SIGKILL');
    await reported((report) => mainOf(report).running);
    writeFileSync(join(directory, 'go'), '');
    expect(mainOf(await reported(({ done }) => done)).terminated.exitCode).to.equal(9);
  });

  it('leaves no process of a deleted pod', async () => {
    pod = podOf({ script: `trap "" TERM; echo $$ > ${directory}/pid; exec sleep 600` });
    writeFileSync(join(directory, 'pid'), '');
    await provider.createPod(pod, ctx);
    const pid = await until('the command', () => Number(readFileSync(join(directory, 'pid'))));
    await provider.deletePod(pod, ctx);
    expect(isAlive(pid)).to.equal(false);
  });

  it('fits on one page', () => {
    expect(readFileSync(join(ROOT, 'examples/process/index.ts'), 'utf8').split('\n').length).to.be.below(100);
  });
});
