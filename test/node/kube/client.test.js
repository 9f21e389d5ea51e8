import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect } from 'chai';
import { KubeClient } from 'podferry';
import { stringify } from 'yaml';
import { Slots } from '#lib/node/kube/slots.js';
import { openNamespace, ROOT, sharedCluster, tempDir } from '../../support/index.js';

const whoAmI = async (client) =>
  (await client.create('/apis/authentication.k8s.io/v1/selfsubjectreviews', {})).status.userInfo.username;
const failureOf = (work) =>
  work.then(
    () => 'no failure',
    (error) => error.message,
  );

describe('KubeClient', () => {
  let cluster, t, dir;
  const clients = [];
  const open = (options) => clients[clients.push(new KubeClient(options)) - 1];
  const tokenOf = async (account) => {
    await t.create('serviceaccounts', account);
    return (await t.api('POST', `${t.base}/serviceaccounts/${account}/token`, { spec: {} })).status.token;
  };

  async function kubeconfig(name, user, server = cluster.url) {
    const file = join(dir, name);
    await writeFile(
      file,
      stringify({
        clusters: [{ name: 'c', cluster: { server, 'certificate-authority': cluster.caFile } }],
        users: [{ name: 'u', user }],
        contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
        'current-context': 'x',
      }),
    );
    return file;
  }

  before(async () => {
    cluster = await sharedCluster();
    t = await openNamespace(cluster, 'nowhere');
    dir = await tempDir();
  });

  after(() => clients.forEach((client) => client.close()));

  it('picks up a rotated token file after one 401', async () => {
    await writeFile(join(dir, 'token'), 'expired\n');
    const client = open({ kubeconfig: await kubeconfig('by-file', { tokenFile: 'token' }) });
    expect(await failureOf(whoAmI(client))).to.equal('Unauthorized');
    await writeFile(join(dir, 'token'), `${await tokenOf('rotated')}\n`);
    expect(await whoAmI(client)).to.equal(`system:serviceaccount:${t.name}:rotated`);
  });

  it('picks up a kubeconfig that was replaced by one with a client certificate', async () => {
    const file = await kubeconfig('replaced', { token: 'expired' });
    const client = open({ kubeconfig: file });
    expect(await failureOf(whoAmI(client))).to.equal('Unauthorized');
    await writeFile(file, await readFile(await cluster.kubeconfigFor({ user: 'ada' })));
    expect(await whoAmI(client)).to.equal('ada');
  });

  it('reads a kubeconfig that was saved as UTF-16, with paths relative to it', async () => {
    const file = await kubeconfig('utf-16', { token: await tokenOf('windows') });
    await writeFile(join(dir, 'beside.crt'), await readFile(cluster.caFile));
    const text = (await readFile(file, 'utf8')).replace(cluster.caFile, 'beside.crt');
    await writeFile(file, `\uFEFF${text}`, 'utf16le');
    expect(await whoAmI(open({ kubeconfig: file }))).to.equal(`system:serviceaccount:${t.name}:windows`);
  });

  it('uses the service account of its pod', async () => {
    await writeFile(join(dir, 'token'), await tokenOf('inside'));
    await writeFile(join(dir, 'ca.crt'), await readFile(cluster.caFile));
    const script = `import { KubeClient } from 'podferry'; const client = new KubeClient();
      console.log(await (${whoAmI})(client)); client.close();`;
    // A mount namespace of its own gives the script the folder that a pod has.
    const inPod =
      'mount -t tmpfs none /run && mkdir -p $0 && cp "$1/token" "$1/ca.crt" $0 && ' +
      'exec "$2" --input-type=module -e "$3"';
    const args = [
      '-rm',
      'sh',
      '-c',
      inPod,
      '/var/run/secrets/kubernetes.io/serviceaccount',
      dir,
      process.execPath,
      script,
    ];
    const env = {
      PATH: process.env.PATH,
      KUBERNETES_SERVICE_HOST: '127.0.0.1',
      KUBERNETES_SERVICE_PORT: new URL(cluster.url).port,
    };
    const { stdout } = await promisify(execFile)('unshare', args, { env, cwd: ROOT });
    expect(stdout).to.equal(`system:serviceaccount:${t.name}:inside\n`);
  });

  it('says what is wrong with a kubeconfig, without quoting it', async () => {
    await writeFile(join(dir, 'broken'), 'users: [{token: hunter2');
    const failures = await Promise.all(
      [
        { kubeconfig: join(dir, 'none') },
        { kubeconfig: join(dir, 'broken') },
        { kubeconfig: cluster.kubeconfig, context: 'no' },
      ].map((options) => failureOf(whoAmI(open(options)))),
    );
    expect(failures[0]).to.match(/cannot read "kubeconfig": ENOENT/);
    expect(failures[1]).to.contain('is not a valid kubeconfig').and.not.contain('hunter2');
    expect(failures[2]).to.contain('set "context" to one of: podferry-test');
  });

  it('keeps its connections, and gives each call a deadline', async () => {
    const sockets = [];
    const relay = createServer((socket) => {
      const upstream = connect(new URL(cluster.url).port, '127.0.0.1');
      sockets.push(socket);
      socket
        .on('error', () => undefined)
        .on('close', () => upstream.destroy())
        .pipe(upstream)
        .on('error', () => undefined)
        .pipe(socket);
    });
    await once(relay.listen(0, '127.0.0.1'), 'listening');
    const file = await kubeconfig(
      'relayed',
      { token: await tokenOf('relayed') },
      `https://127.0.0.1:${relay.address().port}`,
    );
    const client = open({ kubeconfig: file, maxRequests: 4 });
    try {
      await Promise.all(Array.from({ length: 200 }, () => whoAmI(client)));
      expect(sockets.length).to.be.at.most(8);
      for (const socket of sockets) socket.unpipe();
      expect(await failureOf(client.get('/version', { timeoutMs: 100 }))).to.equal('no answer within 0.1 s');
      expect(await whoAmI(client)).to.contain('relayed');
    } finally {
      relay.close();
      for (const socket of sockets) socket.destroy();
    }
  });
});

describe('the order of API calls', () => {
  it('is the lease at once, then finishing, new work and background; an aborted call never goes out', async () => {
    const slots = new Slots(1);
    const order = [];
    const aborted = new AbortController();
    const run = (priority, signal) =>
      slots.run(priority, signal, async () => order.push(priority)).catch(() => undefined);
    const calls = [
      run('work'),
      run('background'),
      run('work'),
      run('finish', aborted.signal),
      run('finish'),
      run('lease'),
    ];
    aborted.abort();
    await Promise.all(calls);
    expect(order).to.deep.equal(['work', 'lease', 'finish', 'work', 'background']);
  });
});
