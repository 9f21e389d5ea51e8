// The provider contract, and the kubelet cases, with every pod in a pool.
// Of the latter only those run that a step could change, unless ALL_KUBELET_CASES is set.
import { readdirSync, readFileSync } from 'node:fs';
import { expect } from 'chai';
import { silentLogger } from '#lib/common/logger.js';
import { startSandbox } from '#lib/testing/sandbox/assembly.js';
import slurmProvider from 'podferry/slurm';
import { behavesLikeAProvider } from 'podferry/testing';
import { IMAGE, inNamespace, ORDINARY_ACCOUNT, tempDir, together } from '../support/index.js';

const CASES = new URL('../kubelet-cases/', import.meta.url);
const POOL = { pools: { warm: { cpu: 32, memory: '32Gi', idleSeconds: 10 } }, defaultPool: 'warm' };
const ALL_GROUPS = readdirSync(new URL('recorded', CASES)).map((file) => file.replace('.json', ''));

const groups = await Promise.all(
  (process.env.ALL_KUBELET_CASES ? ALL_GROUPS : ['exit', 'stream']).map(async (group) => ({
    group,
    cases: (await import(new URL(`groups/${group}.js`, CASES))).default,
    recorded: JSON.parse(readFileSync(new URL(`recorded/${group}.json`, CASES), 'utf8')),
  })),
);

describe('in a pool', () => {
  const it = together(10);
  const [directory, sharedDir] = [tempDir(), tempDir()];
  let sandbox;
  before(async () => {
    sandbox = await startSandbox({ provider: 'slurm', as: ORDINARY_ACCOUNT, providerOptions: POOL });
  });
  after(() => sandbox?.stop());

  function makeProvider() {
    const { providerOptions } = sandbox;
    const allowedFolders = [...providerOptions.allowedFolders, sharedDir];
    return slurmProvider({ ...providerOptions, directory, volumesDirectory: undefined, allowedFolders }, silentLogger);
  }
  behavesLikeAProvider(makeProvider, { sharedDir, image: IMAGE, it: (title, body) => it(`contract: ${title}`, body) });

  for (const { group, cases, recorded } of groups) {
    for (const [name, run] of Object.entries(cases)) {
      it(`kubelet: ${group}/${name}`, async () => {
        const seen = await inNamespace(sandbox, sandbox.node, run);
        expect(JSON.parse(JSON.stringify(seen))).to.deep.equal(recorded[name]);
      });
    }
  }

  it('a pod names its job and its step', () =>
    inNamespace(sandbox, sandbox.node, async (t) => {
      await t.run({ containers: [{ name: 'main', image: IMAGE, command: ['true'] }] });
      const { annotations } = (await t.wait(({ metadata }) => metadata.annotations?.['podferry/step'])).metadata;
      const id = annotations['podferry/job-id'];
      expect(annotations['podferry/step']).to.match(new RegExp(`^${id}\\.\\d+$`));
      expect(await sandbox.slurm.run('squeue', ['-h', '-tall', `-j${id}`, '-o%j'])).to.equal('podferry-pool-warm\n');
    }));
});
