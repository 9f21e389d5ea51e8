import { manifest } from '#lib/cli/manifest.js';
import { claimPermissions } from '#lib/node/claims/permissions.js';
import { neededPermissions } from '#lib/node/kube/permissions.js';
import { expect } from 'chai';
import { parse } from 'yaml';
import { readRepo } from '../package/paths.js';
import { CHART, helm, plainManifests, render, renderAsGiven } from './chart.js';
import { VALUES_SCHEMA_FILE, valuesSchemaText } from './values-schema.js';

const ofKind = (objects, kind) => objects.find((object) => object.kind === kind);
const podOf = (objects) => ofKind(objects, 'Deployment').spec.template;
const configOf = (objects) => parse(ofKind(objects, 'ConfigMap').data['podferry.yaml']);

const rightsIn = (permissions) =>
  [
    ...new Set(
      permissions.flatMap(({ group, resource, verbs, namespace, name }) =>
        verbs.map((verb) => `${verb} ${group}/${resource} ${name ?? '*'} in ${namespace ?? '*'}`),
      ),
    ),
  ].sort();

const grantedBy = (objects) =>
  objects.flatMap(({ metadata: { namespace }, rules = [] }) =>
    rules.flatMap((rule) =>
      rule.apiGroups.flatMap((group) =>
        rule.resources.flatMap((resource) =>
          (rule.resourceNames ?? [undefined]).map((name) => ({ group, resource, verbs: rule.verbs, namespace, name })),
        ),
      ),
    ),
  );

/** Rights without which the node still starts. */
function optionalRights({ namespaces }) {
  const toLiftTolerations = (namespaces ?? [undefined]).map((namespace) => ({
    group: '',
    resource: 'pods',
    verbs: ['patch'],
    namespace,
  }));
  const clientCa = {
    group: '',
    resource: 'configmaps',
    verbs: ['get'],
    namespace: 'kube-system',
    name: 'extension-apiserver-authentication',
  };
  return namespaces ? [...toLiftTolerations, clientCa] : toLiftTolerations;
}

const refusalOf = (values) =>
  renderAsGiven(values).then(
    () => 'it was rendered',
    (error) => error.message,
  );

describe('the Helm chart', () => {
  it("passes helm lint, and carries the package's version", async () => {
    expect(await helm(['lint', '--strict', CHART], { allNamespaces: true })).to.include('0 chart(s) failed');
    expect(parse(readRepo('examples/deploy/chart/Chart.yaml'))).to.include({
      version: manifest.version,
      appVersion: manifest.version,
    });
  });

  it('is what the plain manifests hold', async () => {
    for (const [file, text] of Object.entries(await plainManifests()))
      expect(readRepo(file), 'run "npm run refresh"').to.equal(text);
  });

  for (const node of [
    {},
    { namespaces: ['a', 'b'] },
    { namespaces: ['default'] },
    { server: { requestCertificate: true } },
  ]) {
    it(`grants the rights that the node uses and no more, with ${JSON.stringify(node)}`, async () => {
      const objects = await render({ config: { node: { name: 'hpc', ...node } } });
      const needed = neededPermissions({
        name: 'hpc',
        namespaces: node.namespaces,
        requestsCertificate: node.server?.requestCertificate,
      });
      expect(rightsIn(grantedBy(objects))).to.deep.equal(rightsIn([...needed, ...optionalRights(node)]));
    });
  }

  it('grants nothing with rbac off', async () => {
    expect((await render({ rbac: false })).map(({ kind }) => kind)).to.have.members([
      'ServiceAccount',
      'ConfigMap',
      'Deployment',
    ]);
  });

  it('replaces the pod when the configuration changes, and only then', async () => {
    const variants = [{}, { resources: { limits: { memory: '1Gi' } } }, { config: { log: { level: 'debug' } } }];
    const [plain, same, changed] = await Promise.all(
      variants.map(async (values) => podOf(await render(values)).metadata.annotations['checksum/config']),
    );
    expect(same).to.equal(plain).and.not.equal(changed);
  });

  it('keeps the token in a Secret alone', async () => {
    const objects = await render({ token: 's3cret\n' });
    expect(atob(ofKind(objects, 'Secret').data.token)).to.equal('s3cret');
    expect(JSON.stringify(objects)).not.to.include('s3cret');
    expect(configOf(objects).provider.options).to.deep.equal({ tokenFile: '/etc/podferry/secret/token' });
  });

  it("mounts a Secret of the user's, and adds no token beside another credential", async () => {
    const options = { ssh: { host: 'login', command: 'podferry executor --stdio' } };
    const objects = await render({ existingSecret: 'mine', config: { provider: { options } } });
    expect(podOf(objects).spec.volumes.at(-1).secret.secretName).to.equal('mine');
    expect(configOf(objects).provider.options).to.deep.equal(options);
  });

  it('grants rights in all namespaces only when told to', async () => {
    expect(await refusalOf({})).to.match(/set config.node.namespaces=.* or set allNamespaces=true/);
    expect(await refusalOf({ allNamespaces: true, config: { node: { namespaces: ['a'] } } })).to.include('not both');
    expect(await refusalOf({ allNamespaces: true, config: { node: { namespaces: [] } } })).to.include('namespaces');
    expect(await refusalOf({ rbac: false })).to.equal('it was rendered');
  });

  it('checks the keys of the configuration', async () => {
    expect(readRepo(VALUES_SCHEMA_FILE), 'run "npm run refresh"').to.equal(await valuesSchemaText());
    const misspelt = {
      namespace: { node: { namespace: ['a'] } },
      nod: { nod: {} },
      tokenfile: { provider: { options: { tokenfile: 'a' } } },
    };
    for (const [key, config] of Object.entries(misspelt)) {
      expect(await refusalOf({ allNamespaces: true, config })).to.match(
        new RegExp(`additional propert.*\\b${key}\\b`, 'i'),
      );
    }
  });

  it('keeps a configuration that may hold a credential in a Secret', async () => {
    for (const provider of [
      { options: { token: 's3cret' } },
      { options: { oidc: { clientSecret: 's3cret' } } },
      { options: { url: 'https://me:s3cret@login' } },
      { module: 'my-plugin', options: { anything: 's3cret' } },
    ]) {
      const objects = await render({ config: { provider } });
      expect(JSON.stringify(objects)).not.to.include('s3cret');
      const { metadata, data } = ofKind(objects, 'Secret');
      expect(parse(atob(data['podferry.yaml'])).provider.options).to.eql(provider.options);
      expect(podOf(objects).spec.volumes[0].secret.secretName).to.equal(metadata.name);
    }
  });

  it("takes an operator's labels, annotations, digest and replicas", async () => {
    const digest = `sha256:${'a'.repeat(64)}`;
    const objects = await render({
      replicas: 2,
      labels: { team: 'hpc' },
      podLabels: { tier: 'node' },
      serviceAccount: { annotations: { role: 'r' } },
      podSecurityContext: { runAsUser: 7 },
      image: { digest },
    });
    for (const { metadata } of objects) expect(metadata.labels).to.include({ team: 'hpc' });
    const { replicas, selector, template } = ofKind(objects, 'Deployment').spec;
    expect(replicas).to.equal(2);
    expect(selector.matchLabels).not.to.have.property('team');
    expect(template.metadata.labels).to.include({ ...selector.matchLabels, tier: 'node' });
    expect(template.spec.securityContext).to.include({ runAsUser: 7, runAsNonRoot: true });
    expect(template.spec.containers[0].image).to.equal(`localhost/podferry@${digest}`);
    expect(ofKind(objects, 'ServiceAccount').metadata.annotations).to.eql({ role: 'r' });
  });

  it('stays off virtual nodes under each term of an affinity', async () => {
    const inZone = (zone) => ({ matchExpressions: [{ key: 'zone', operator: 'In', values: [zone] }] });
    const required = 'requiredDuringSchedulingIgnoredDuringExecution';
    const affinity = { nodeAffinity: { [required]: { nodeSelectorTerms: [inZone('a'), inZone('b')] } } };
    const { nodeSelectorTerms } = podOf(await render({ affinity })).spec.affinity.nodeAffinity[required];
    const values = nodeSelectorTerms.map(({ matchExpressions }) => matchExpressions.flatMap(({ values }) => values));
    expect(values).to.eql([
      ['a', 'virtual-kubelet'],
      ['b', 'virtual-kubelet'],
    ]);
  });

  it('makes a StorageClass when asked, and the default one only when asked for that', async () => {
    expect(ofKind(await render({}), 'StorageClass')).to.equal(undefined);
    const objects = await render({ storage: { enabled: true } });
    const storageClass = ofKind(objects, 'StorageClass');
    expect(storageClass).to.include({ provisioner: 'podferry/podferry-1', volumeBindingMode: 'WaitForFirstConsumer' });
    expect(storageClass.metadata).not.to.have.property('annotations');
    expect(configOf(objects).node.provisionVolumes).to.equal(true);
    const asDefault = ofKind(await render({ storage: { enabled: true, defaultClass: true } }), 'StorageClass');
    expect(asDefault.metadata.annotations).to.eql({ 'storageclass.kubernetes.io/is-default-class': 'true' });
  });

  it('grants the rights for claims and for stand-ins only with those features', async () => {
    const node = { namespaces: ['a'], network: { ranges: ['10.0.0.0/8'] } };
    const plain = rightsIn(grantedBy(await render({ config: { node } })));
    const addedIn = (objects) => rightsIn(grantedBy(objects)).filter((right) => !plain.includes(right));
    expect(addedIn(await render({ config: { node }, storage: { enabled: true } }))).to.eql(
      rightsIn(claimPermissions(['a'])),
    );

    const objects = await render({ config: { node }, network: { enabled: true } });
    expect(addedIn(objects)).to.eql([
      'create /pods * in a',
      'list discovery.k8s.io/endpointslices * in a',
      'list networking.k8s.io/networkpolicies * in *',
      'watch discovery.k8s.io/endpointslices * in a',
      'watch networking.k8s.io/networkpolicies * in *',
    ]);
    const { image } = podOf(objects).spec.containers[0];
    expect(configOf(objects).node.network.standInImage).to.equal(image);
    expect(JSON.stringify(ofKind(objects, 'ValidatingAdmissionPolicy'))).to.include(`image == '${image}'`);
  });

  it('adds a NetworkPolicy for the peers that it is given', async () => {
    const from = [{ ipBlock: { cidr: '192.0.2.0/24' } }];
    const { ingress } = ofKind(await render({ networkPolicy: { enabled: true, from } }), 'NetworkPolicy').spec;
    expect(ingress[0]).to.eql({ from, ports: [{ port: 'kubelet' }] });
    expect(await refusalOf({ allNamespaces: true, networkPolicy: { enabled: true } })).to.include('networkPolicy.from');
  });

  it('refuses a value that it does not know', async () => {
    expect(await render({ tokn: 'x' }).catch((error) => error.message)).to.include('tokn');
  });
});
