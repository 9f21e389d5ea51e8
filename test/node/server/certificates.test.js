import { webcrypto } from 'node:crypto';
import { once } from 'node:events';
import { Agent } from 'node:https';
import { connect } from 'node:tls';
import * as x509 from '@peculiar/x509';
import axios from 'axios';
import { expect } from 'chai';
import { VirtualNode } from 'podferry';
import { MemoryProvider } from 'podferry/testing';
import { silentLogger } from '#lib/common/logger.js';
import { requestCertificate } from '#lib/node/server/certificate-request.js';
import { ALGORITHM, newKey } from '#lib/node/server/x509.js';
import { createAuthority } from '#lib/testing/cluster/authority.js';
import { Workspace } from '#lib/testing/host/workspace.js';
import {
  api,
  freePort,
  openNamespace,
  ready,
  sh,
  sharedCluster,
  startControlPlane,
  together,
  until,
} from '../../support/index.js';
import { ADMIN, startBench, withBench } from './harness.js';

const CSRS = '/apis/certificates.k8s.io/v1/certificatesigningrequests';

/** The certificate that the node serves, and whether a client that checks it against the cluster's CA accepts it. */
async function served({ port, cluster }) {
  const socket = connect({ host: '127.0.0.1', port, ca: cluster.authority.cert, rejectUnauthorized: false });
  await once(socket, 'secureConnect');
  const { subject, subjectaltname } = socket.getPeerCertificate();
  socket.destroy();
  return { name: subject.CN, hosts: subjectaltname, trusted: socket.authorized };
}

const serves = (bench, name) => until(`a certificate for ${name}`, async () => (await served(bench)).name === name);
const requested = (bench, index) => until('a CSR', () => bench.logged.filter(({ csr }) => csr)[index]?.csr);

describe('certificates', () => {
  const it = together(8);
  let cluster, files;
  before(async () => {
    [cluster, files] = await Promise.all([sharedCluster(), Workspace.open('certificates')]);
  });
  after(() => files.close());
  const issue = (user) => cluster.authority.issue({ user, hosts: ['127.0.0.1'] });

  it('signs its own by default', () =>
    withBench({}, async (bench) => {
      expect(await served(bench)).to.eql({ name: bench.name, hosts: 'IP Address:127.0.0.1', trusted: false });
    }));

  it('reloads its files, keeping the old pair while they do not match', async () => {
    const [first, second] = [await issue('first'), await issue('second')];
    await withBench(
      { certFile: await files.write('a.crt', first.cert), keyFile: await files.write('a.key', first.key) },
      async (bench) => {
        await files.write('a.crt', second.cert);
        await until('a warning', () => bench.logged.some(({ message }) => message === 'Keeping the old TLS settings'));
        expect(await served(bench)).to.include({ name: 'first', trusted: true });
        await files.write('a.key', second.key);
        await serves(bench, 'second');
      },
    );
  });

  it('trusts only the client CA that it is given, and follows that file', async () => {
    const other = await createAuthority();
    const as = await other.issue(ADMIN);
    await withBench({ clientCaFile: await files.write('clients.crt', other.cert) }, async (bench) => {
      expect([(await bench.get('/healthz', { as })).status, (await bench.get('/healthz')).status]).to.eql([200, 401]);
      await files.write('clients.crt', cluster.authority.cert);
      await until('the old CA to be refused', async () => (await bench.get('/healthz', { as })).status === 401);
      expect((await bench.get('/healthz')).status).to.equal(200);
    });
  });

  it('also trusts the client CA that the API server publishes', async () => {
    const { keys, key } = await newKey();
    const name = 'O=system:masters, CN=admin';
    const ownCa = await x509.X509CertificateGenerator.createSelfSigned(
      { name, keys, signingAlgorithm: ALGORITHM },
      webcrypto,
    );
    const cert = ownCa.toString('pem');
    const separate = await startControlPlane();
    const path = '/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication';
    const published = await until('the ConfigMap', () => api(separate, 'GET', path));
    await api(separate, 'PATCH', path, { data: { 'client-ca-file': published.data['client-ca-file'] + cert } });
    const server = { port: await freePort() };
    const node = new VirtualNode({
      name: 'hpc',
      kubeconfig: separate.kubeconfig,
      address: '127.0.0.1',
      server,
      provider: new MemoryProvider(),
    });
    const httpsAgent = new Agent({ cert, key, rejectUnauthorized: false });
    try {
      await node.start();
      const isLetIn = () =>
        axios.get(`https://127.0.0.1:${server.port}/healthz`, { httpsAgent, proxy: false, validateStatus: null });
      await until('a client of that CA to be let in', async () => (await isLetIn()).status === 200);
    } finally {
      await node.stop();
      await separate.stop();
    }
  });

  it('warns of a request that is approved and not signed', async () => {
    const events = [];
    const approved = { type: 'Approved', lastUpdateTime: new Date(Date.now() - 120_000).toISOString() };
    const statuses = [{ conditions: [approved] }, { conditions: [approved] }, { certificate: btoa('issued') }];
    const client = {
      create: async () => ({ metadata: { name: 'csr' } }),
      get: async () => ({ status: statuses.shift() }),
    };
    const context = (signal) => ({ signal, logger: silentLogger, event: (event) => events.push(event) });
    const { cert } = await requestCertificate(
      client,
      { name: 'hpc', address: '127.0.0.1', context },
      new AbortController().signal,
    );
    expect(cert).to.equal('issued');
    expect(events.map(({ reason }) => reason)).to.eql(['CertificateRequested', 'CertificateNotIssued']);
    expect(events[1].message).to.match(/approved, but .* EKS.* server.certFile/);
  });

  it('runs pods while its request waits, and once approved is trusted by an API server that checks', async () => {
    const strict = await startControlPlane({ apiServerArgs: ['--kubelet-certificate-authority=ca.crt'] });
    const kubeconfig = await strict.kubeconfigFor({ user: 'system:node:hpc', groups: ['system:nodes'] });
    const node = new VirtualNode({
      name: 'hpc',
      kubeconfig,
      provider: new MemoryProvider(),
      server: { port: 0, requestCertificate: true },
    });
    try {
      await node.start();
      const t = await openNamespace(strict, 'hpc');
      await t.pod({ containers: [sh('true')] });
      await t.wait(ready);
      expect((await t.kubectl(['logs', 'p'])).stderr).to.include('x509');
      const events = async () =>
        (await api(strict, 'GET', '/api/v1/events?fieldSelector=reason=CertificateRequested')).items[0];
      await strict.runKubectl((await until('the event', events)).message.split('kubectl ')[1].split(' '));
      await t.logged(/main started/);
    } finally {
      await node.stop();
      await strict.stop();
    }
  });

  it('asks again before an issued certificate expires', () =>
    withBench({ requestCertificate: true }, async (bench) => {
      const path = `${CSRS}/${await requested(bench, 0)}`;
      const { publicKey } = new x509.Pkcs10CertificateRequest(atob((await api(cluster, 'GET', path)).spec.request));
      const life = { notBefore: new Date(Date.now() - 9 * 3_600_000), notAfter: new Date(Date.now() + 3_600_000) };
      const signer = { signingKey: (await newKey()).keys.privateKey, signingAlgorithm: ALGORITHM };
      const certificate = await x509.X509CertificateGenerator.create(
        { subject: 'CN=old', issuer: 'CN=signer', publicKey, ...life, ...signer },
        webcrypto,
      );
      await api(cluster, 'PATCH', `${path}/status`, { status: { certificate: btoa(certificate.toString('pem')) } });
      const renewal = await requested(bench, 1);
      await serves(bench, 'old');
      await cluster.runKubectl(['certificate', 'approve', renewal]);
      await serves(bench, `system:node:${bench.name}`);
    }));

  it('asks again when its request is removed, and reports a denial', () =>
    withBench({ requestCertificate: true }, async (bench) => {
      await api(cluster, 'DELETE', `${CSRS}/${await requested(bench, 0)}`);
      await cluster.runKubectl(['certificate', 'deny', await requested(bench, 1)]);
      await until('an event', () =>
        bench.events.some(({ reason, message }) => reason === 'CertificateNotIssued' && message.includes('is Denied')),
      );
      expect((await bench.get('/healthz')).status).to.equal(200);
    }));

  it('does not start with settings that cannot work, and names the one to change', () =>
    withBench({}, async ({ port }) => {
      const [{ cert }, { key }] = [await issue('one'), await issue('another')];
      const [certFile, keyFile] = [await files.write('b.crt', cert), await files.write('b.key', key)];
      for (const [options, text] of [
        [{ certFile }, 'set both certFile and keyFile'],
        [{ certFile, keyFile, requestCertificate: true }, 'requestCertificate: the certificate comes either'],
        [{ certFile, keyFile }, 'the key belongs to another certificate'],
        [{ certFile, keyFile: `${keyFile}.absent` }, 'server.keyFile cannot be read'],
        [{ clientCaFile: keyFile }, 'server.clientCaFile holds no PEM certificate'],
        [{ port, healthPort: 0 }, 'set server.port to another port'],
      ]) {
        expect(await startBench(options).catch(String)).to.include(text);
      }
    }));
});
