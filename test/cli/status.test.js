import { expect } from 'chai';
import { VirtualNode } from 'podferry';
import { MemoryProvider } from 'podferry/testing';
import { parse } from 'yaml';
import { api, openNamespace, ready, sh, sharedCluster, together, uniqueName } from '../support/index.js';
import { workbench } from './podferry.js';

const hoursAgo = (hours) => new Date(Date.now() - hours * 3_600_000).toISOString();

describe('podferry status', () => {
  const bench = workbench();
  const it = together();

  it('lists what a provider holds, and points out what no node asks about', async () => {
    const common = { namespace: 'physics', createdAt: hoursAgo(72) };
    const held = [
      { ...common, uid: '2', name: 'old', node: 'renamed', state: 'running', job: 'job 7', lastAskedAt: hoursAgo(5) },
      { ...common, uid: '1', name: 'fit', node: 'hpc', state: 'queued', reason: 'A\x1bB', lastAskedAt: hoursAgo(0) },
    ];
    const methods = 'createPod() {}, deletePod() {}, listPods() {}';
    const module = bench.write(
      'held.mjs',
      `export default () => ({ ${methods}, inventory: () => (${JSON.stringify(held)}) });`,
    );

    const { stdout } = await bench.run(['status', '--provider', module]);
    expect(stdout.split('\n').slice(0, 3)).to.eql([
      'NAMESPACE   NAME   JOB     STATE      REASON   AGE',
      'physics     fit    -       queued     A B      3d',
      'physics     old    job 7   running!   -        3d',
    ]);
    expect(stdout)
      .to.include('The node renamed has not asked about 1 of these pods for 5h')
      .and.not.include('node hpc');

    const json = JSON.parse((await bench.run(['status', '--provider', module, '-o', 'json'])).stdout);
    expect(json).to.eql([
      { ...held[1], unattended: false },
      { ...held[0], unattended: true },
    ]);
  });

  it('says what to do for a provider without an inventory', async () => {
    const { code, stderr } = await bench.run(['status', '--provider', 'memory']);
    expect(code).to.equal(2);
    expect(stderr).to.match(/keeps no inventory.*--name NODE/);
  });

  it("lists the node's pods from the cluster", async () => {
    const cluster = await sharedCluster();
    const t = await openNamespace(cluster, uniqueName('status'));
    const settings = { name: t.node, kubeconfig: cluster.kubeconfig, address: '127.0.0.1', server: { port: 0 } };
    const node = new VirtualNode({ ...settings, provider: new MemoryProvider() });
    await node.start();
    try {
      await t.pod({ containers: [sh('true')] });
      await t.pod({ containers: [sh('true', { envFrom: [{ secretRef: { name: 'absent' } }] })] }, { name: 'q' });
      await t.wait(ready);
      await t.wait(({ status }) => status.containerStatuses, 'q');
      const config = bench.write('node.json', { provider: { module: 'memory' }, node: settings });
      const rows = JSON.parse((await bench.run(['status', '--config', config, '-o', 'json'])).stdout);
      expect(rows.map(({ name, state, reason, unattended }) => [name, state, reason, unattended])).to.eql([
        ['p', 'Running', undefined, false],
        ['q', 'Pending', 'CreateContainerConfigError', false],
      ]);
    } finally {
      await node.stop();
      await api(cluster, 'DELETE', `/api/v1/nodes/${t.node}`);
    }
  });
});

describe('podferry config', () => {
  const bench = workbench();
  const it = together();

  it('prints the file, the variables and the flags as one, with the defaults', async () => {
    const file = bench.write('site.yaml', 'provider: {module: memory}\nnode: {name: a}\nexecutor: {token: s3cret}');
    const { stdout } = await bench.run(['config', '-c', file, '--name', 'b'], { PODFERRY_LOG_LEVEL: 'debug' });
    const { node, executor, log } = parse(stdout);
    expect(node).to.nested.include({ name: 'b', 'server.port': 10250 });
    expect(executor.token).to.equal('(hidden)');
    expect(log).to.eql({ level: 'debug', format: 'text' });
  });

  it("hides the secrets among a plugin's options", async () => {
    const module = bench.write('plugin.mjs', 'export default () => ({});');
    const options = {
      apiKey: 's3cret',
      pin: { password: 123456 },
      env: { LICENCE: 's3cret' },
      urls: ['https://me:s3cret@jobs/a?sig=s3cret'],
      tokenFile: '/etc/token',
    };
    const { stdout } = await bench.run(['config', '-c', bench.write('p.json', { provider: { module, options } })]);
    expect(parse(stdout).provider.options).to.eql({
      apiKey: '(hidden)',
      pin: { password: '(hidden)' },
      env: { LICENCE: '(hidden)' },
      urls: ['https://(hidden)@jobs/a?(hidden)'],
      tokenFile: '/etc/token',
    });
  });

  it('never takes an empty list of namespaces for all', async () => {
    const file = bench.write(
      'empty.yaml',
      'provider: {module: memory}\nnode:\n  name: a\n  namespaces:\n  # - physics\n',
    );
    const emptied = ['--provider', 'memory', '--name', 'a', '--set', 'node.namespaces='];
    for (const args of [['-c', file], emptied]) {
      const { code, stderr } = await bench.run(['config', ...args]);
      expect(code).to.equal(2);
      expect(stderr).to.include('node.namespaces');
    }
  });
});
