// Each case in groups/ acts as a user and returns what it saw.
// recorded/ holds what it saw on a real kubelet 1.34.3 with containerd.
import { readFileSync } from 'node:fs';
import { expect } from 'chai';
import { inNamespace, sharedSandbox, together } from '../support/index.js';

/** Those that wait longest come first, so that the others run meanwhile. */
const GROUPS = ['probe', 'lifecycle', 'logs', 'update', 'token', 'exit', 'stream', 'env', 'command', 'volume'];

const groups = await Promise.all(
  GROUPS.map(async (group) => ({
    group,
    cases: (await import(`./groups/${group}.js`)).default,
    recorded: JSON.parse(readFileSync(new URL(`recorded/${group}.json`, import.meta.url), 'utf8')),
  })),
);

describe('on Slurm, a pod behaves as on a kubelet:', () => {
  const it = together(10);
  let sandbox;
  before(async () => {
    sandbox = await sharedSandbox();
  });

  for (const { group, cases, recorded } of groups) {
    for (const name of Object.keys({ ...cases, ...recorded })) {
      it(`${group}/${name}`, async () => {
        const seen = await inNamespace(sandbox, sandbox.node, cases[name]);
        expect(JSON.parse(JSON.stringify(seen))).to.deep.equal(recorded[name]);
      });
    }
  }
});
