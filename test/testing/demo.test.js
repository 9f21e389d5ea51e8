import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { launchCli, tempDir, together } from '../support/index.js';

async function demo(env) {
  const child = launchCli(['demo'], env);
  expect(await child.exited, child.output).to.equal(0);
  expect(child.output).to.match(
    /Phase: Pending[^]*Phase: Succeeded[^]*, ada\. Your password has 13 characters\.[^]*pod "hello" deleted/,
  );
  return child.output;
}

describe('the demo', () => {
  const it = together(2);

  it('runs a pod with a Secret and a token as a Slurm job, and leaves the kubeconfig of the user alone', async () => {
    const kube = tempDir();
    const output = await demo({ KUBECONFIG: join(kube, 'config'), KUBECACHEDIR: kube });
    expect(output)
      .to.match(/Slurm job \d+/)
      .and.include('My token is for system:serviceaccount:default:default.');
    expect(readdirSync(kube)).to.deep.equal([]);
  });

  it('says so and uses the process provider where Apptainer does not work', async () => {
    const bin = join(tempDir(), 'bin');
    mkdirSync(bin);
    writeFileSync(join(bin, 'apptainer'), '#!/bin/sh\necho no user namespaces >&2\nexit 1\n', { mode: 0o755 });
    const output = await demo({ PATH: `${bin}:${process.env.PATH}` });
    expect(output).to.match(/cannot run here: .*no user namespaces\nUsing the process provider/);
  });
});
