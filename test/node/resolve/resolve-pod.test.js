import { CoreV1Api, KubeConfig, PatchStrategy, setHeaderOptions } from '@kubernetes/client-node';
import { expect } from 'chai';
import { KubeClient, PodGoneError, resolvePod } from 'podferry';
import { failureOf } from '../../link/link.js';
import { launch, mount, openNamespace, ROOT, sh, sharedCluster } from '../../support/index.js';

const fromSecret = (name, key = 'password') => ({ name: 'PASSWORD', valueFrom: { secretKeyRef: { name, key } } });

describe('without a node,', () => {
  let cluster, t, client, core;
  let count = 0;
  const podOf = (container, spec) => {
    count += 1;
    return t.pod({ containers: [sh('true', container)], ...spec }, { name: `p${count}` });
  };

  before(async () => {
    cluster = await sharedCluster();
    t = await openNamespace(cluster, 'nowhere');
    const kubeconfig = new KubeConfig();
    kubeconfig.loadFromFile(cluster.kubeconfig);
    client = new KubeClient({ kubeconfig });
    core = await client.api(CoreV1Api);
    await Promise.all([t.secret('db', { password: 'hunter2' }), t.configMap('conf', { mode: 'fast' })]);
  });
  after(async () => {
    client.close();
    await t.api('DELETE', `${t.base}/pods`, { gracePeriodSeconds: 0 });
  });

  it('the typed APIs create, patch, delete and fail as their package does', async () => {
    const place = { namespace: t.name, name: 'typed' };
    await core.createNamespacedConfigMap({
      namespace: t.name,
      body: { metadata: { name: 'typed' }, data: { a: 'é' } },
    });
    const merge = setHeaderOptions('Content-Type', PatchStrategy.MergePatch);
    const patched = await core.patchNamespacedConfigMap({ ...place, body: { data: { b: '2' } } }, merge);
    expect(patched.data).to.deep.equal({ a: 'é', b: '2' });
    expect(patched.metadata.creationTimestamp).to.be.a('date');
    await core.deleteNamespacedConfigMap(place);
    expect((await failureOf(core.readNamespacedConfigMap(place))).code).to.equal(404);
  });

  it('resolvePod gives the env, files and token of a pod that the typed API read', async () => {
    await t.create('services', 'web', { spec: { ports: [{ port: 80 }] } });
    const env = [fromSecret('db'), { name: 'MODE', valueFrom: { configMapKeyRef: { name: 'conf', key: 'mode' } } }];
    const volumes = [{ name: 'db', secret: { secretName: 'db' } }];
    const { metadata } = await podOf({ env, volumeMounts: [mount('db', '/db')] }, { volumes });
    const resolved = await resolvePod(await core.readNamespacedPod(metadata), { client });
    expect(resolved).to.include({ uid: metadata.uid, restartPolicy: 'Never' });
    expect(resolved.pod.metadata.creationTimestamp).to.be.a('string');
    expect(resolved.containers[0].env)
      .to.include({ PASSWORD: 'hunter2', MODE: 'fast', WEB_SERVICE_PORT: '80' })
      .and.have.property('KUBERNETES_SERVICE_HOST');
    const files = resolved.volumes.flatMap((volume) => volume.files);
    const textOf = (path) => String(files.find((file) => file.path === path).data);
    expect(textOf('password')).to.equal('hunter2');
    expect(await t.review(textOf('token'))).to.include({ authenticated: true, boundTo: metadata.name });
  });

  it('resolvePod throws what a node would show', async () => {
    const failure = async (...parts) => failureOf(resolvePod(await podOf(...parts), { client }));
    expect(await failure({ env: [fromSecret('absent')] })).to.include({
      code: 'Waiting',
      reason: 'CreateContainerConfigError',
      message: 'Error: secret "absent" not found',
    });
    expect((await failure({ env: [fromSecret('db', 'user')] })).message).to.include("couldn't find key user in Secret");
    const mounting = (source) => [{ volumeMounts: [mount('v', '/v')] }, { volumes: [{ name: 'v', ...source }] }];
    expect(await failure(...mounting({ configMap: { name: 'absent' } }))).to.include({
      reason: 'FailedMount',
      message: 'MountVolume.SetUp failed for volume "v" : configmap "absent" not found',
    });
    expect(await failure(...mounting({ nfs: { server: 's', path: '/' } }))).to.include({ code: 'Rejected' });
    const gone = await podOf({});
    await t.remove('pods', gone.metadata.name, { gracePeriodSeconds: 0 });
    expect(await failureOf(resolvePod(gone, { client }))).to.be.instanceOf(PodGoneError);
  });

  it('resolvePod warns of a Secret that reaches the command line, by any way, without its value', async () => {
    const warningsOf = async (container) => {
      const warnings = [];
      await resolvePod(await podOf(container), { client, onWarning: (warning) => warnings.push(warning) });
      return warnings.map(({ reason, message }) => `${reason} ${message}`).join('\n');
    };
    const url = { name: 'URL', value: 'db://me:$(PASSWORD)@host' };
    expect(await warningsOf({ env: [fromSecret('db'), url], args: ['--url=$(URL)'] }))
      .to.match(/^SecretOnCommandLine \$\(URL\) puts a Secret's value/)
      .and.not.include('hunter2');
    const envFrom = [{ prefix: 'DB_', secretRef: { name: 'db' } }, { configMapRef: { name: 'conf' } }];
    expect(await warningsOf({ envFrom, args: ['$(DB_password)'] })).to.include('$(DB_password) puts');
    expect(await warningsOf({ envFrom, args: ['$$(DB_password)', '$DB_password', '$(mode)'] })).to.equal('');
  });

  it('resolvePod resolves ephemeral containers, and lets none of them hold the pod back', async () => {
    const { metadata } = await podOf({}, { volumes: [{ name: 'unused', emptyDir: {} }] });
    const ephemeralContainers = [
      sh('true', { name: 'debug', env: [fromSecret('db')], targetContainerName: 'main' }),
      sh('true', { name: 'greedy', volumeMounts: [mount('unused', '/v')] }),
    ];
    const pod = await t.patch('pods', `${metadata.name}/ephemeralcontainers`, { spec: { ephemeralContainers } });
    const warnings = [];
    const resolved = await resolvePod(pod, { client, onWarning: (warning) => warnings.push(warning) });
    expect(resolved.ephemeralContainers).to.have.length(1);
    expect(resolved.ephemeralContainers[0]).to.nested.include({ targetContainer: 'main', 'env.PASSWORD': 'hunter2' });
    expect(warnings).to.have.length(1);
    expect(warnings[0]).to.include({ container: 'greedy' }).and.have.property('message').that.includes('"unused"');
  });

  it('resolvePod leaves nothing that keeps a program alive', async () => {
    const script = `import { KubeClient, resolvePod } from 'podferry';
      await resolvePod(JSON.parse(process.argv[1]), { client: new KubeClient({ kubeconfig: process.argv[2] }) });
      setTimeout(() => process.exit(3), 1500).unref();`;
    const pod = JSON.stringify(await podOf({ env: [fromSecret('db')] }));
    const child = launch(process.execPath, ['--input-type=module', '-e', script, pod, cluster.kubeconfig], {
      cwd: ROOT,
    });
    expect(await child.exited, child.output).to.equal(0);
  });
});
