// The provider contract, and the kubelet cases, with every pod in a pool.
// Of the latter only those run that a step could change, unless ALL_KUBELET_CASES is set.
import { readdirSync, readFileSync } from 'node:fs';
import { expect } from 'chai';
import { silentLogger } from '#lib/common/logger.js';
import { startSandbox } from '#lib/testing/sandbox/assembly.js';
import slurmProvider from 'podferry/slurm';
import { behavesLikeAProvider } from 'podferry/testing';
import { IMAGE, inNamespace, mount, ORDINARY_ACCOUNT, sh, tempDir, together } from '../support/index.js';

const CASES = new URL('../kubelet-cases/', import.meta.url);
const POOL = { pools: { warm: { cpu: 32, memory: '32Gi', idleSeconds: 10 } }, defaultPool: 'warm' };
const nodeOptions = { podApiServer: undefined };
const ALL_GROUPS = readdirSync(new URL('recorded', CASES)).map((file) => file.replace('.json', ''));

const A_STEP_COULD_CHANGE =
  /^(exit\/code|stream\/(exec-o|port)|token\/default|lifecycle\/delete-runs|logs\/follow|update)/;
const isChosen = (title) => process.env.ALL_KUBELET_CASES || A_STEP_COULD_CHANGE.test(title);

const groups = await Promise.all(
  ALL_GROUPS.map(async (group) => ({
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
    sandbox = await startSandbox({ provider: 'slurm', as: ORDINARY_ACCOUNT, providerOptions: POOL, nodeOptions });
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
      if (!isChosen(`${group}/${name}`)) continue;
      it(`kubelet: ${group}/${name}`, async () => {
        const seen = await inNamespace(sandbox, sandbox.node, run);
        expect(JSON.parse(JSON.stringify(seen))).to.deep.equal(recorded[name]);
      });
    }
  }

  it('a claim keeps its files from one pod to the next', () =>
    inNamespace(sandbox, sandbox.node, async (t) => {
      const claim = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
      await t.create('persistentvolumeclaims', 'c', { spec: claim });
      const using = (script) => ({
        // Only the scheduler's choice of a node has a claim bound.
        nodeName: undefined,
        containers: [sh(script, { volumeMounts: [mount('data', '/data')] })],
        volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'c' } }],
      });
      await t.run(using('echo "step $SLURM_STEP_ID" > /data/file'), { name: 'write' });
      expect((await t.output(using('cat /data/file'))).log).to.match(/^step \d+\n$/);
    }));

  it('a pod reaches the API server through its relay', () =>
    inNamespace(sandbox, sandbox.node, async (t) => {
      // The API server answers plain HTTP with a complaint, which shows that it was reached.
      const script = 'echo $KUBERNETES_SERVICE_HOST; wget -qO- 127.0.0.1:$KUBERNETES_SERVICE_PORT 2>&1';
      expect((await t.output({ containers: [sh(script)] })).log).to.match(/^kubernetes.default.svc\n.*400 Bad/);
    }));

  it('a pod names its job and its step', () =>
    inNamespace(sandbox, sandbox.node, async (t) => {
      await t.run({ containers: [{ name: 'main', image: IMAGE, command: ['true'] }] });
      const { annotations } = (await t.wait(({ metadata }) => metadata.annotations?.['podferry/step'])).metadata;
      const id = annotations['podferry/job-id'];
      expect(annotations['podferry/step']).to.match(new RegExp(`^${id}\\.\\d+$`));
      expect(await sandbox.slurm.run('squeue', ['-h', '-tall', `-j${id}`, '-o%j'])).to.equal('podferry-pool-warm\n');
    }));
});
