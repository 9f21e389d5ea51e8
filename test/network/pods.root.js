import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect } from 'chai';
import { standInFor } from '#lib/node/network/stand-in-pod.js';
import { podferryImage } from '#lib/testing/network/node-images.js';
import { KubeClient } from '#lib/node/kube/client.js';
import { ended, freePort, IDLE, ready, ROOT, sh, together, until } from '../support/index.js';
import {
  createService,
  exec,
  expectPage,
  expectRefusal,
  fetchFrom,
  inNetwork,
  networkSandbox,
  python,
  serve,
  SERVE_AND_ECHO,
  SITE_ADDRESS,
  standIns,
  startServer,
} from './site.js';

const ON_ONE_HOST = { annotations: { 'slurm-job.vk.io/flags': '--nodelist=c1' } };

const ASK_API_SERVER = `
import os, ssl, urllib.request
folder = '/var/run/secrets/kubernetes.io/serviceaccount/'
url = 'https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}/api'.format(**os.environ)
request = urllib.request.Request(url, headers={'Authorization': 'Bearer ' + open(folder + 'token').read()})
print(urllib.request.urlopen(request, context=ssl.create_default_context(cafile=folder + 'ca.crt')).status)`;

/** Sends 8 MB, ends its own direction, and only then reads the answer. */
const HALF_CLOSE = (address) => `
import hashlib, os, socket
data = os.urandom(8 << 20)
peer = socket.create_connection(('${address}', 7000))
peer.sendall(data)
peer.shutdown(socket.SHUT_WR)
print(peer.makefile().read().split()[0] == hashlib.md5(data).hexdigest())`;

/** Answers each question for an IPv4 address of `web.site.test` with the site's, and knows no other name. */
async function startSiteDns() {
  const server = createSocket('udp4', (query, { address, port }) => {
    const questionEnd = query.indexOf(0, 12) + 5;
    const isKnown = query.toString('latin1', 12, questionEnd - 5) === '\x03web\x04site\x04test';
    const hasRecord = isKnown && query.readUInt16BE(questionEnd - 4) === 1;
    const header = [query[0], query[1], 0x81, isKnown ? 0x80 : 0x83, 0, 1, 0, Number(hasRecord), 0, 0, 0, 0];
    const record = hasRecord ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 5, 0, 4, ...SITE_ADDRESS.split('.').map(Number)] : [];
    server.send(Buffer.from([...header, ...query.subarray(12, questionEnd), ...record]), port, address);
  });
  await once(server.bind(53, '127.0.0.1'), 'listening');
  return server;
}

describe('a pod on the cluster network', function () {
  this.timeout(300_000);
  let siteDns;
  before(async () => {
    siteDns = await startSiteDns();
    await networkSandbox();
  });
  const it = together(4);
  after(() => siteDns.close());

  it(
    'talks both ways with a pod on a real node, by address, Service and name',
    inNetwork(async (t, { clusterNode }) => {
      const [remote, real] = await Promise.all([
        startServer(
          t,
          'remote',
          { hostname: 'r', subdomain: 'all' },
          { script: `${serve('0.0.0.0:80')}; ${serve(8123)}` },
        ),
        startServer(
          t,
          'real',
          { nodeName: clusterNode },
          { script: `${serve('0.0.0.0:80')}; nc -ll -p 7000 -e md5sum & :` },
        ),
        ...['remote', 'real'].map((app) => createService(t, app, [{ port: 81, targetPort: 80 }])),
        t.create('services', 'all', { spec: { selector: { app: 'remote' }, clusterIP: 'None' } }),
      ]);
      expect(await fetchFrom(t, 'real', `${remote}:8123`), 'an undeclared port').to.equal('r');
      expect(await fetchFrom(t, 'real', `${remote}/cgi-bin/from`)).to.equal(real);
      expect(await fetchFrom(t, 'remote', `${real}/cgi-bin/from`)).to.equal(remote);
      for (const url of ['remote:81', 'all', `r.all.${t.name}.svc.cluster.local`])
        await expectPage(t, 'real', url, 'r');
      await expectPage(t, 'remote', 'real:81', 'real');
      await expectPage(t, 'remote', 'remote:81', 'r');
      expect(await fetchFrom(t, 'real', `${remote}:9`)).to.include('Connection refused');
      expect(await fetchFrom(t, 'remote', `${real}:9`)).to.include('Connection refused');
      const { stdout } = await exec(t, 'remote', 'hostname -f; hostname -i');
      expect(stdout).to.equal(`r.all.${t.name}.svc.cluster.local\n${remote}\n`);
      const halfClosed = await t.output({ containers: [python(HALF_CLOSE(real))] });
      expect(halfClosed).to.deep.equal({ phase: 'Succeeded', log: 'True\n' });
    }),
  );

  it(
    'has its own ports and loopback beside another pod on the same compute node',
    inNetwork(async (t) => {
      const script = `${serve('0.0.0.0:80')}; ${serve('127.0.0.1:81')}`;
      const [a, b] = await Promise.all(['a', 'b'].map((name) => startServer(t, name, {}, { script, ...ON_ONE_HOST })));
      expect(await fetchFrom(t, 'a', b)).to.equal('b');
      expect(await fetchFrom(t, 'b', `${a}/cgi-bin/from`)).to.equal(b);
      expect(await fetchFrom(t, 'b', '127.0.0.1:81')).to.equal('b');
      expect(await fetchFrom(t, 'b', `${a}:81`)).to.include('Connection refused');
      const port = await freePort();
      await once(t.spawn(['port-forward', 'a', `${port}:81`]).stdout, 'data');
      expect(await (await fetch(`http://127.0.0.1:${port}`)).text()).to.equal('a\n');
    }),
  );

  it(
    'has them beside another pod in the same allocation of a pool',
    inNetwork(async (t, { clusterNode }) => {
      const inPool = { annotations: { 'slurm-job.vk.io/pool': 'warm' } };
      const names = ['a', 'b'];
      await Promise.all([
        startServer(t, 'real', { nodeName: clusterNode }),
        ...names.flatMap((name) => [startServer(t, name, {}, inPool), createService(t, name)]),
      ]);
      for (const name of names) await expectPage(t, 'real', name, name);
      await expectPage(t, 'a', 'b', 'b');
      const jobOf = async (name) => (await t.get(name)).metadata.annotations['podferry/job-id'];
      expect(await jobOf('a'))
        .to.match(/^\d+$/)
        .and.equal(await jobOf('b'));
    }),
  );

  it(
    'fails, and says why, on a compute node that cannot give it',
    inNetwork(async (t, { hostDir }) => {
      const bin = join(hostDir, t.name);
      mkdirSync(bin);
      writeFileSync(join(bin, 'tc'), '#!/bin/sh\necho Specified qdisc kind is unknown >&2\nexit 2\n', { mode: 0o755 });
      const annotations = { 'slurm-job.vk.io/pre-exec': `export PATH=${bin}:$PATH` };
      await t.pod({ containers: [sh('true')] }, { annotations });
      await expectRefusal(t, 'NetworkUnavailable', /needs the kernel modules sch_ingress.*kind is unknown/);
      await until('its stand-in to go', async () => (await standIns(t)).length === 0);
    }),
  );

  it(
    'finds rank 0 of an Indexed Job by name, and leaves no stand-in when it has ended',
    inNetwork(async (t) => {
      await t.kubectl(['apply', '-f', join(ROOT, 'examples/network/indexed-job.yaml')]);
      const job = () => t.api('GET', `/apis/batch/v1/namespaces/${t.name}/jobs/train`);
      await until('the Job to end', async () => (await job()).status.conditions?.length);
      expect((await job()).status.succeeded).to.equal(3);
      const { stdout } = await t.kubectl(['logs', '--selector=batch.kubernetes.io/job-completion-index=0']);
      expect(stdout).to.equal([1, 2].map((rank) => `train-${rank}.ranks.${t.name}.svc.cluster.local\n`).join(''));
      await until('the stand-ins to go', async () => (await standIns(t)).length === 0);
    }),
  );

  it(
    'counts once for its controller, under Pod Security, and takes its stand-in along',
    inNetwork(async (t) => {
      const enforced = { metadata: { labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } } };
      await t.api('PATCH', t.base, enforced);
      const securityContext = {
        runAsNonRoot: true,
        runAsUser: 1000,
        allowPrivilegeEscalation: false,
        capabilities: { drop: ['ALL'] },
        seccompProfile: { type: 'RuntimeDefault' },
      };
      const containers = [
        sh(`httpd -p 80 && ${IDLE}`, {
          securityContext,
          readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1 },
        }),
      ];
      const template = { metadata: { labels: { app: 'web' } }, spec: t.spec({ restartPolicy: 'Always', containers }) };
      await t.create('replicationcontrollers', 'web', { spec: { replicas: 1, template } });
      const status = async () => (await t.api('GET', `${t.base}/replicationcontrollers/web`)).status;
      await until('a ready replica', async () => (await status()).readyReplicas);
      const { items } = await t.api('GET', `${t.base}/pods?labelSelector=app`);
      expect(items).to.have.length(1);
      expect((await standIns(t)).map((standIn) => standIn.status.podIP)).to.deep.equal([items[0].status.podIP]);
      await t.remove('replicationcontrollers', 'web', { propagationPolicy: 'Background' });
      await until('all pods to go', async () => (await t.api('GET', `${t.base}/pods`)).items.length === 0);
    }),
  );

  it(
    "reaches the site by the site's names, but not the compute node's loopback",
    inNetwork(async (t) => {
      const server = createServer((_request, response) => response.end('site'));
      await once(server.listen(0), 'listening');
      const { port } = server.address();
      const script = `cat /etc/resolv.conf; for host in web 127.0.0.1; do wget -qO- $host:${port} 2>&1; echo; done`;
      const dnsConfig = { searches: ['more.test'], options: [{ name: 'ndots', value: '2' }] };
      const [first, plain, none] = await Promise.all([
        t.output({ containers: [sh(script)], dnsConfig }, { name: 'first' }),
        t.output({ containers: [sh(script)], dnsPolicy: 'Default' }, { name: 'default' }),
        t.output(
          {
            containers: [
              sh('cat /etc/resolv.conf; nslookup -type=a kubernetes.default.svc.cluster.local | grep 198.19.0.1$'),
            ],
            dnsPolicy: 'None',
            dnsConfig: { nameservers: ['198.19.0.10'] },
          },
          { name: 'none' },
        ),
      ]).finally(() => server.close());
      const search = `search ${t.name}.svc.cluster.local svc.cluster.local cluster.local site.test more.test`;
      expect(first.log)
        .to.include(`${search}\nnameserver 198.19.0.10\noptions ndots:2\nsite\n`)
        .and.include('Connection refused');
      expect(plain.log).to.match(/^search site.test\nnameserver \S+\nsite\n.*Connection refused/);
      expect(none.log).to.equal('nameserver 198.19.0.10\nAddress: 198.19.0.1\n');
    }),
  );

  it(
    'reaches the API server with TLS intact, as does one on the host network of a site without a route',
    inNetwork(async (t) => {
      const ask = (name) =>
        t.output({ containers: [python(ASK_API_SERVER)] }, { name, annotations: { 'podferry/network': name } });
      const answered = { phase: 'Succeeded', log: '200\n' };
      expect(await Promise.all(['cluster', 'host'].map(ask))).to.deep.equal([answered, answered]);
    }),
  );

  it(
    "keeps the host's network with ranks or hostNetwork",
    inNetwork(async (t) => {
      const containers = [sh(`ip address | grep -c ${SITE_ADDRESS}`)];
      const annotations = { 'slurm-job.vk.io/flags': '--ntasks=2', 'slurm-job.vk.io/mpi-flags': 'true' };
      const [ranks, host] = await Promise.all([
        t.output({ containers }, { name: 'ranks', annotations }),
        t.output({ containers, hostNetwork: true }, { name: 'host' }),
      ]);
      expect([ranks.log, host.log]).to.deep.equal(['1\n1\n', '1\n']);
      expect((await t.event('HostNetwork')).involvedObject.name).to.equal('ranks');
    }),
  );

  it(
    'is refused when a NetworkPolicy selects it, and cut off when one comes later',
    inNetwork(async (t, { clusterNode }) => {
      const policies = `/apis/networking.k8s.io/v1/namespaces/${t.name}/networkpolicies`;
      const [remote] = await Promise.all([
        startServer(t, 'remote', {}, { script: SERVE_AND_ECHO }),
        startServer(t, 'real', { nodeName: clusterNode }),
        startServer(t, 'peer'),
      ]);
      await expectPage(t, 'peer', remote, 'remote');
      await expectPage(t, 'real', remote, 'remote');
      const open = t.spawn(['exec', '-i', 'real', '--', 'nc', remote, '7000']);
      open.stdin.write('open\n');
      await once(open.stdout, 'data');
      await t.api('POST', policies, {
        metadata: { name: 'lock' },
        spec: { podSelector: { matchLabels: { app: 'remote' } } },
      });
      expect((await t.event('NetworkPolicy')).message).to.include(`${t.name}/lock`);
      await t.wait((pod) => !ready(pod), 'remote');
      await until('the open connection to be cut', () => open.exitCode !== null);
      for (const pod of ['real', 'peer']) expect(await fetchFrom(t, pod, remote)).to.include('Connection refused');
      expect(await fetchFrom(t, 'remote', '198.19.0.1:443')).to.include('Connection refused');
      await t.pod({ containers: [sh('true')] }, { labels: { app: 'remote' } });
      await expectRefusal(t, 'NetworkPolicy', new RegExp(`${t.name}/lock selects this pod`));
      const optingOut = { name: 'out', labels: { app: 'remote' }, annotations: { 'podferry/network': 'host' } };
      await t.pod({ containers: [sh('true')] }, optingOut);
      await expectRefusal(t, 'NetworkPolicy', /lock selects this pod/, 'out');
      await t.api('DELETE', `${policies}/lock`);
      await expectPage(t, 'real', remote, 'remote');
    }),
  );

  it(
    'says why it waits when a quota has no room for its stand-in',
    inNetwork(async (t) => {
      await t.create('resourcequotas', 'one', { spec: { hard: { pods: '1' } } });
      await until('the quota', async () => (await t.api('GET', `${t.base}/resourcequotas/one`)).status.hard);
      await t.pod({ containers: [sh('true')] });
      const { status } = await t.wait((pod) => JSON.stringify(pod.status).includes('exceeded quota'));
      expect(status).to.include({ phase: 'Pending' }).and.not.have.property('podIP');
      await t.remove('resourcequotas', 'one');
      expect((await t.wait(ended)).status.phase).to.equal('Succeeded');
    }),
  );

  it(
    'needs no right of the node to make any pod but a stand-in',
    inNetwork(async (t, { cluster, node, clusterNode }) => {
      const client = new KubeClient({
        kubeconfig: await cluster.kubeconfigFor({ serviceAccount: 'podferry', namespace: 'podferry' }),
      });
      const other = await t.pod({ containers: [sh(IDLE)], nodeName: clusterNode });
      const image = await podferryImage();
      const attempt = (change) => {
        const standIn = standInFor(other, { nodeName: node, image, endpoint: '' });
        change(standIn.spec, standIn.spec.containers[0], standIn.metadata);
        return client.create(`${t.base}/pods?dryRun=All`, standIn).then(
          () => 'allowed',
          (error) => error.message,
        );
      };
      const changes = [
        (_spec, container) => Object.assign(container, { image: 'busybox' }),
        (_spec, container) => Object.assign(container, { command: ['sh'] }),
        (_spec, container) => Object.assign(container, { env: [{ name: 'NODE_OPTIONS', value: '-r x' }] }),
        (_spec, container) => Object.assign(container.securityContext.capabilities, { add: ['NET_RAW'] }),
        (_spec, _container, metadata) => Object.assign(metadata.labels, { app: 'web' }),
        (spec) => Object.assign(spec, { hostPID: true }),
        (spec) => Object.assign(spec, { nodeName: clusterNode }),
        (spec) => Object.assign(spec.securityContext.seccompProfile, { type: 'Unconfined' }),
        (spec) => spec.volumes.push({ name: 'host', hostPath: { path: '/' } }),
        (spec) => spec.volumes[0].projected.sources.push({ secret: { name: 'login' } }),
        (spec) => Object.assign(spec.volumes[0].projected.sources[0].serviceAccountToken, { audience: '' }),
      ];
      try {
        expect(await attempt(() => undefined)).to.equal('allowed');
        for (const change of changes)
          expect(await attempt(change), String(change)).to.include('ValidatingAdmissionPolicy');
        const patched = await client
          .patch(`${t.base}/pods/p`, { metadata: { labels: { a: 'b' } } })
          .catch((error) => error.message);
        expect(patched).to.include('only stand-ins');
      } finally {
        client.close();
      }
    }),
  );
});
