import { expect } from 'chai';
import { VirtualNode } from 'podferry';
import { parse } from 'yaml';
import { silentLogger } from '#lib/common/logger.js';
import createProvider from '#lib/interlink/module.js';
import { fromInterlinkNodeConfig } from '#lib/interlink/node-config.js';
import { closer } from '../link/link.js';
import { api, ended, inNamespace, sh, sharedCluster, uniqueName, until } from '../support/index.js';
import { startBackend } from './backend.js';

const convert = (yaml, env = {}) => fromInterlinkNodeConfig(parse(yaml), env, 'vk.yaml');
const keysOf = ({ warnings }) => warnings.map((warning) => /^vk\.yaml: (\S+) has no effect/.exec(warning)[1]);

describe("an interLink node's configuration", () => {
  const later = closer();

  it('is translated, with each key that has no effect named', () => {
    const config = convert(
      `
      InterlinkURL: https://hpc.example.org
      InterlinkPort: 30443
      VKTokenFile: /opt/interlink/token
      HTTP: { Insecure: true, CaCert: }
      TLS: { Enabled: true, CertFile: /c, KeyFile: /k, CACertFile: /ca }
      KubernetesApiAddr: api.example.org
      KubernetesApiPort: "6443"
      KubernetesApiCaCrt: PEM
      DisableProjectedVolumes: true
      ExportPodData: true
      Network: { EnableTunnel: false, WildcardDNS: x }
      Resources:
        CPU: 8
        Accelerators:
          - { ResourceType: nvidia.com/gpu, Model: a100, Available: 2, Colour: red }
          - { ResourceType: nvidia.com/gpu, Available: "1" }
      NodeLabels: [site=a=b, kubernetes.io/role=worker]
      NodeTaints: [{ Key: gpu, Value: true, Effect: Odd }]
      VerboseLogging: true`,
      { NODENAME: 'hpc', KUBELET_PORT: '10250' },
    );
    expect(config.provider.options).to.deep.equal({
      url: 'https://hpc.example.org:30443',
      tokenFile: '/opt/interlink/token',
      tls: { caFile: '/ca', certFile: '/c', keyFile: '/k' },
      capacity: { cpu: '8', memory: '3000G', pods: '10000', 'nvidia.com/gpu': '3' },
    });
    expect(config.node).to.deep.include({
      name: 'hpc',
      taints: [
        { key: 'virtual-node.interlink/no-schedule', value: 'true', effect: 'NoSchedule' },
        { key: 'gpu', value: 'true', effect: 'NoSchedule' },
      ],
      podApiServer: { host: 'api.example.org', port: 6443, ca: 'PEM' },
      server: { port: 10250, requestCertificate: true },
    });
    expect(config.node.labels).to.include({ site: 'a=b', 'kubernetes.io/role': 'worker', 'nvidia-gpu-type': 'a100' });
    expect(config.log.level).to.equal('debug');
    expect(keysOf(config)).to.have.members([
      'DisableProjectedVolumes',
      'ExportPodData',
      'Network.EnableTunnel',
      'Network.WildcardDNS',
      'Resources.Accelerators.0.Colour',
      'HTTP.Insecure',
    ]);
  });

  it('ignores the port and TLS of a unix socket, and half of a pair', () => {
    const config = convert(
      '{ InterlinkURL: "unix:///run/il.sock", InterlinkPort: 0, HTTP: { Insecure: true }, KubernetesApiAddr: x }',
    );
    expect(config.provider.options).to.have.keys('url', 'capacity').and.include({ url: 'unix:///run/il.sock' });
    expect(keysOf(config)).to.deep.equal(['HTTP.Insecure', 'KubernetesApiAddr']);
  });

  it('names a value that cannot be used', () => {
    expect(() => convert('InterlinkPort: 1')).to.throw(/vk\.yaml: InterlinkURL/);
    expect(() => convert('{ InterlinkURL: "http://a", Resources: { Memory: lots } }')).to.throw(
      /Resources\.Memory: expected a quantity/,
    );
  });

  it('gives a node on which an existing manifest is scheduled, runs once, and is deleted', async () => {
    const [cluster, name, backend] = [
      await sharedCluster(),
      uniqueName('interlink'),
      later(await startBackend({ kind: 'slurm', relay: true })),
    ];
    const env = { NODENAME: name, KUBELET_PORT: '0' };
    const config = convert(
      `{ InterlinkURL: "http://127.0.0.1", InterlinkPort: ${new URL(backend.url).port}, DisableCSR: true }`,
      env,
    );
    const provider = later(
      createProvider({ ...config.provider.options, pollSeconds: 0.1, statusCacheSeconds: 0.2 }, silentLogger),
    );
    const node = new VirtualNode({
      ...config.node,
      provider,
      kubeconfig: cluster.kubeconfig,
      address: '127.0.0.1',
      pollSeconds: 0.1,
    });
    later({ close: () => node.stop().then(() => api(cluster, 'DELETE', `/api/v1/nodes/${name}`)) });
    await node.start();
    await inNamespace(cluster, undefined, async (t) => {
      const tolerations = [{ key: 'virtual-node.interlink/no-schedule', operator: 'Exists' }];
      const {
        metadata: { uid },
      } = await t.pod({
        containers: [sh('true')],
        restartPolicy: 'Always',
        nodeSelector: { 'kubernetes.io/hostname': name },
        tolerations,
      });
      await t.wait((pod) => pod.status.phase === 'Running');
      backend.jobs.set(uid, { terminated: { exitCode: 0 } });
      expect((await t.wait(ended)).status.phase).to.equal('Succeeded');
      expect(await t.logged(/log/)).to.equal('"log"');
      await t.remove('pods', 'p');
      await until('the job to be deleted', () => backend.jobs.size === 0);
      expect(backend.created).to.deep.equal([uid]);
    });
  });
});
