import { readFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { expect } from 'chai';
import { join as shellWords } from 'shlex';
import { CLI } from '#lib/testing/host/package.js';
import { run } from '#lib/testing/host/run.js';
import { Workspace } from '#lib/testing/host/workspace.js';
import { ADDRESSES } from '#lib/testing/network/addresses.js';
import { podferryImage } from '#lib/testing/network/node-images.js';
import { CHART, helm, objectsIn } from '../deploy/chart.js';
import { findTool, together, until } from '../support/index.js';
import { expectPage, inNetwork, startServer } from './site.js';

const NETWORK = { mode: 'cluster', ranges: [ADDRESSES.all] };
/** No other test's pods tolerate it. */
const TAINTS = [{ key: 'set-up', effect: 'NoSchedule' }];

/** Starts a pod on the virtual node and one on the real node, and gives a check that they reach each other. */
async function startPair(t, { clusterNode }, nodeName) {
  const [remote, real] = await Promise.all([
    startServer(t, 'remote', { nodeName }),
    startServer(t, 'real', { nodeName: clusterNode }),
  ]);
  return () => Promise.all([expectPage(t, 'real', remote, 'remote'), expectPage(t, 'remote', real, 'real')]);
}

/** The `ssh` options for an executor of the sandbox's site. Its sshd has no port: ssh starts one for each login. */
async function sshToSite(workspace, { account, providerOptions }) {
  const [hostKey, identityFile] = ['host', 'id'].map((name) => join(workspace.dir, name));
  for (const file of [hostKey, identityFile])
    await run(await findTool('ssh-keygen'), ['-q', '-t', 'ed25519', '-N', '', '-f', file]);
  const settings = [`HostKey ${hostKey}`, `AuthorizedKeysFile ${identityFile}.pub`, 'StrictModes no', 'UsePAM no'];
  const sshdConfig = await workspace.write('sshd_config', settings.join('\n'));
  const options = { ...providerOptions, directory: `${providerOptions.directory}-over-ssh`, pools: undefined };
  const config = JSON.stringify({ provider: { module: 'podferry/slurm', options } });
  const executorConfig = await workspace.write('executor.json', config);
  // Only this sshd sees the name, which has the account's ids and, unlike it, a shell.
  const entries = `root:*:0:0::/:/bin/sh\nvisitor:*:${account.uid}:${account.gid}::${account.home}:/bin/sh\n`;
  const passwd = await workspace.write('passwd', entries);
  await account.own(workspace.dir);
  const sshd = shellWords(account.command([await findTool('sshd'), '-i', '-f', sshdConfig]));
  const script = await workspace.write('sshd.sh', `mount --bind ${passwd} /etc/passwd\nexec ${sshd}`);
  const executor = [process.execPath, CLI, 'executor', '--stdio', '--config', executorConfig];
  const ownIdentity = await workspace.write('own-id', readFileSync(identityFile));
  return {
    host: 'site',
    user: 'visitor',
    identityFile: ownIdentity,
    knownHostsFile: await workspace.write('known_hosts', `site ${readFileSync(`${hostKey}.pub`, 'utf8')}`),
    configFile: '/dev/null',
    options: { ProxyCommand: `nsenter --net=/proc/${process.pid}/ns/net unshare --mount sh -e ${script}` },
    command: shellWords(['env', `PATH=${process.env.PATH}`, `TMPDIR=${workspace.dir}`, ...executor]),
  };
}

describe('a node with the cluster network', () => {
  const it = together();

  it(
    "runs as the chart's own pod on a real kubelet, also once that pod is replaced",
    inNetwork(async (t, sandbox) => {
      const values = {
        token: readFileSync(sandbox.executorTokenFile, 'utf8'),
        network: { enabled: true },
        networkPolicy: { enabled: true, from: [{ ipBlock: { cidr: `${ADDRESSES.host}/32` } }] },
        config: {
          provider: { options: { url: sandbox.executorUrl.replace('127.0.0.1', ADDRESSES.host) } },
          node: { name: 'from-chart', namespaces: [t.name], taints: TAINTS, network: NETWORK },
        },
      };
      const items = objectsIn(await helm(['template', 'second', CHART, '--namespace', t.name], values));
      await sandbox.cluster.runKubectl(['apply', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
      await until('its Node', () => t.api('GET', '/api/v1/nodes/from-chart'));
      const expectBothWays = await startPair(t, sandbox, 'from-chart');
      await expectBothWays();
      const deleted = await t.kubectl(['delete', 'pod', '--selector=app.kubernetes.io/instance=second']);
      expect(deleted.stdout).to.include('deleted');
      await expectBothWays();
    }),
  );

  it(
    'needs nothing but SSH to the site',
    inNetwork(async (t, sandbox) => {
      const workspace = await Workspace.open('ssh', sandbox.logDir);
      try {
        const node = {
          name: 'over-ssh',
          kubeconfig: sandbox.kubeconfig,
          address: ADDRESSES.host,
          server: { port: await workspace.port(), healthPort: await workspace.port() },
          taints: TAINTS,
          network: { ...NETWORK, standInImage: await podferryImage(), port: 0 },
        };
        const provider = { module: 'remote', options: { ssh: await sshToSite(workspace, sandbox) } };
        const config = await workspace.write('node.json', JSON.stringify({ node, provider }));
        const inCluster = [`--net=/proc/${sandbox.nodePid}/ns/net`, process.execPath, CLI, 'node', '--config', config];
        const PATH = dirname(await findTool('ssh')) + delimiter + process.env.PATH;
        const daemon = workspace.start('node-over-ssh', 'nsenter', inCluster, { PATH });
        await daemon.until(() => t.api('GET', '/api/v1/nodes/over-ssh'));
        const expectBothWays = await startPair(t, sandbox, 'over-ssh');
        await expectBothWays();
      } finally {
        await workspace.close();
      }
    }),
  );
});
