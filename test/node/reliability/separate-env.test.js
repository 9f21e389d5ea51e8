import { expect } from 'chai';
import { inNamespace, sh, sharedSandbox } from '../../support/index.js';

describe('the containers of one pod on Slurm', () => {
  it('each get their own env', async () => {
    const sandbox = await sharedSandbox();
    const container = (name) =>
      sh('echo $ROLE $ONLY_first $ONLY_a $ONLY_b', {
        name,
        env: [
          { name: 'ROLE', value: name },
          { name: `ONLY_${name}`, value: '1' },
        ],
      });
    const spec = { initContainers: [container('first')], containers: [container('a'), container('b')] };
    const { logs } = await inNamespace(sandbox, sandbox.node, (t) => t.run(spec));
    expect(logs).to.deep.equal({ first: 'first 1\n', a: 'a 1\n', b: 'b 1\n' });
  });
});
