import { expect } from 'chai';
import { freePort, sharedCluster, sharedSandbox, tempDir, together, uniqueName } from '../support/index.js';
import { workbench } from './podferry.js';

const WITH_DOCTOR = `
export default () => ({});
export const doctor = async (options, logger, { apiServer }) => [
  { check: 'route', ok: true, detail: apiServer },
  { check: 'queue', ok: false, detail: options.queue + ' is closed', fix: 'open it' },
];`;
const WITHOUT_DOCTOR =
  'export default () => ({ createPod() {}, deletePod() {}, ' +
  'listPods: () => Promise.reject(new Error("backend is down")) });';

describe('podferry doctor', () => {
  const bench = workbench();
  const it = together(3);
  let cluster;
  before(async () => {
    cluster = await sharedCluster();
    bench.write('with.mjs', WITH_DOCTOR);
    bench.write('without.mjs', WITHOUT_DOCTOR);
  });

  const doctor = (config, ...flags) =>
    bench.run([
      'doctor',
      '--config',
      bench.write(uniqueName('config'), { provider: { module: 'memory' }, ...config }),
      ...flags,
    ]);

  async function failure(config, ...flags) {
    const { code, stdout } = await doctor(config, ...flags);
    expect(code, stdout).to.equal(1);
    expect(stdout.match(/^ +fix: /gm)).to.have.length(stdout.match(/^FAIL/gm).length);
    return stdout;
  }

  it('passes an administrator', async () => {
    const { code, stdout, stderr } = await doctor({ node: { name: 'hpc', kubeconfig: cluster.kubeconfig } });
    expect({ code, stderr }).to.deep.equal({ code: 0, stderr: '' });
    expect(stdout)
      .to.include(`API server: ${cluster.url}`)
      .and.include('permission pods/status')
      .and.include('checks passed');
  });

  it('passes a working Slurm site, compute node included', async () => {
    const {
      providerOptions,
      cluster: { url },
    } = await sharedSandbox();
    // The sandbox's own folders may belong to another account.
    const options = { ...providerOptions, directory: tempDir(), volumesDirectory: tempDir() };
    const { code, stdout } = await doctor({ provider: { module: 'podferry/slurm', options } }, '--api-server', url);
    expect(code, stdout).to.equal(0);
    expect(stdout)
      .to.match(/^ok .*user namespaces/im)
      .and.match(/^ok .*API server/m);
  });

  it('gives the rule for each missing right', async () => {
    const stdout = await failure({
      node: { name: 'hpc', namespaces: ['team'], kubeconfig: await cluster.kubeconfigFor({ user: 'nobody' }) },
    });
    expect(stdout).to.match(
      /FAIL +permission secrets in team: may not get.*\n +fix: .*"secrets".*Role in the namespace team.*nobody/,
    );
  });

  it('notices a node identity with another name', async () => {
    const kubeconfig = await cluster.kubeconfigFor({ user: 'system:node:other', groups: ['system:nodes'] });
    expect(await failure({ node: { name: 'hpc', kubeconfig } })).to.include('set node.name to other');
  });

  it('goes on to the link when the API server is out of reach', async () => {
    const server = `https://127.0.0.1:${await freePort()}`;
    const kubeconfig = bench.write('unreachable', {
      clusters: [{ name: 'c', cluster: { server } }],
      users: [{ name: 'u', user: { token: 's3cret' } }],
      contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
      'current-context': 'x',
    });
    const stdout = await failure({
      node: { name: 'hpc', kubeconfig },
      provider: { module: 'remote', options: { url: server, token: 's3cret' } },
    });
    expect(stdout)
      .to.match(/FAIL +API server: .*ECONNREFUSED[^]*FAIL +the executor answers/)
      .and.not.include('s3cret');
  });

  it("checks an executor's files and its guard, without a cluster", async () => {
    const stdout = await failure({ executor: { host: 'login.example.org', tokenFile: 'absent' } });
    expect(stdout)
      .to.match(/FAIL +executor.tokenFile: ENOENT/)
      .and.include('need TLS')
      .and.match(/skip +API server/);
  });

  it("shows a module's own findings, and tells it where pods reach the API server", async () => {
    const node = { name: 'hpc', kubeconfig: cluster.kubeconfig, podApiServer: { host: '::1' } };
    const stdout = await failure({ node, provider: { module: './with.mjs', options: { queue: 'gpu' } } });
    expect(stdout)
      .to.include('route: https://[::1]:443')
      .and.match(/FAIL +queue: gpu is closed\n +fix: open it/);
  });

  it('asks a module without findings for its pods', async () => {
    expect(await failure({}, '--provider', './without.mjs')).to.include('provider: backend is down');
  });
});
