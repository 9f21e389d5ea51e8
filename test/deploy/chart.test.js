import { manifest } from '#lib/cli/manifest.js';
import { neededPermissions } from '#lib/node/kube/permissions.js';
import { expect } from 'chai';
import { parse } from 'yaml';
import { readRepo } from '../package/paths.js';
import { CHART, helm, plainManifests, render } from './chart.js';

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

describe('the Helm chart', () => {
  it("passes helm lint, and carries the package's version", async () => {
    expect(await helm(['lint', '--strict', CHART])).to.include('0 chart(s) failed');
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
      expect(rightsIn(grantedBy(objects))).to.deep.equal(rightsIn(needed));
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

  it('refuses a value that it does not know', async () => {
    expect(await render({ tokn: 'x' }).catch((error) => error.message)).to.include('tokn');
  });
});
