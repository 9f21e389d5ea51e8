import { join } from 'node:path';
import { expect } from 'chai';
import { RemoteProvider, VirtualNode } from 'podferry';
import {
  DEBIAN_IMAGE,
  ended,
  inNamespace,
  launch,
  ROOT,
  sh,
  sharedSandbox,
  together,
  uniqueName,
} from '../support/index.js';

const RUNNER = join(ROOT, 'dist/lib/runner/runner.cjs');

const ASK_AND_STAY = `
import os, ssl, time, urllib.request
folder = '/var/run/secrets/kubernetes.io/serviceaccount/'
url = 'https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}/api'.format(**os.environ)
request = urllib.request.Request(url, headers={'Authorization': 'Bearer ' + open(folder + 'token').read()})
print(urllib.request.urlopen(request, context=ssl.create_default_context(cafile=folder + 'ca.crt')).status, url)
time.sleep(600)`;

describe('a node without podApiServer or the cluster network', function () {
  this.timeout(240_000);
  const name = uniqueName('relay');
  let sandbox, provider, node;
  before(async () => {
    sandbox = await sharedSandbox();
    provider = new RemoteProvider({ url: sandbox.executorUrl, tokenFile: sandbox.executorTokenFile });
    const taints = [{ key: name, effect: 'NoSchedule' }];
    node = new VirtualNode({
      name,
      provider,
      taints,
      kubeconfig: sandbox.kubeconfig,
      address: '127.0.0.1',
      server: { port: 0 },
    });
    await node.start();
  });
  const it = together();
  after(async () => {
    await node.stop();
    await provider.close();
    await sandbox.cluster.client.delete(`/api/v1/nodes/${name}`);
  });

  it('relays the API server to a pod with TLS intact, and to no other pod', () =>
    inNamespace(sandbox, name, async (t) => {
      await t.pod({
        terminationGracePeriodSeconds: 1,
        containers: [{ name: 'main', image: DEBIAN_IMAGE, command: ['python3', '-uc', ASK_AND_STAY] }],
      });
      const log = await t.logged(/\n/);
      expect(log).to.match(/^200 https:\/\/kubernetes\.default\.svc:\d+\/api\n$/);
      const [, port] = /:(\d+)\/api/.exec(log);
      // The API server answers plain HTTP with a complaint, which shows that it was reached.
      const script = `for port in ${port} $KUBERNETES_SERVICE_PORT; do
        wget -qO- 127.0.0.1:$port 2>&1 | grep -c '400 Bad'
      done`;
      expect(await t.output({ containers: [sh(script)] }, { name: 'neighbour' })).to.deep.equal({
        phase: 'Succeeded',
        log: '0\n1\n',
      });
      await t.remove('pods', 'p');
      await t.remove('pods', 'neighbour');
      await Promise.all([t.gone(), t.gone('neighbour')]);
    }));

  it('refuses a pod that asks for the cluster network, or for none that exists', () =>
    inNamespace(sandbox, name, async (t) => {
      for (const [mode, reason, message] of [
        ['cluster', 'NetworkUnavailable', 'network.standInImage'],
        ['bridge', 'InvalidAnnotation', 'must be "host" or "cluster"'],
      ]) {
        await t.pod({ containers: [sh('true')] }, { name: mode, annotations: { 'podferry/network': mode } });
        const { status } = await t.wait(ended, mode);
        expect(status).to.include({ phase: 'Failed', reason });
        expect(status.message).to.include(message);
      }
    }));
});

describe("the check of a compute node's network", () => {
  const check = async (before) => {
    const child = launch('unshare', [
      '--map-root-user',
      'sh',
      '-c',
      `${before}; exec "$@"`,
      'sh',
      process.execPath,
      RUNNER,
      '--network-check',
    ]);
    return { code: await child.exited, output: child.output };
  };

  it('takes a connection through a gateway, without privilege', async () => {
    expect(await check(':')).to.deep.equal({ code: 0, output: 'the compute node can give pods the cluster network\n' });
  });

  it('names the limit on network namespaces', async () => {
    // The limit is that of the test's own user namespace.
    const { code, output } = await check('echo 0 > /proc/sys/user/max_net_namespaces');
    expect(code).to.equal(1);
    expect(output).to.include('user.max_net_namespaces');
  });
});
