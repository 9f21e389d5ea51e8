import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect } from 'chai';
import { ended, IDLE, inNamespace, mount, ready, sh, sharedSandbox, together, until } from '../../support/index.js';

const VOLUMES = '/api/v1/persistentvolumes';
const SPEC = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
const SCHEDULED = { nodeName: undefined, nodeSelector: { type: 'virtual-kubelet' } };

const claim = (t, spec, name = 'c') => t.create('persistentvolumeclaims', name, { spec: { ...SPEC, ...spec } });
const using = (script, options = {}, volume = { persistentVolumeClaim: { claimName: 'c' } }) => ({
  ...SCHEDULED,
  containers: [sh(script, { volumeMounts: [mount('d', '/d', options)] })],
  volumes: [{ name: 'd', ...volume }],
});
const printed = (log) => ({ phase: 'Succeeded', log });

async function volumeOf(t, name = 'c') {
  const { spec } = await t.api('GET', `${t.base}/persistentvolumeclaims/${name}`);
  const path = `${VOLUMES}/${spec.volumeName}`;
  return { name: spec.volumeName, path, folder: (await t.api('GET', path)).spec.csi.volumeAttributes.location };
}

const reclaimed = (t, { path }) => until('the volume to go', async () => !(await t.api('GET', path)));

const inSandbox = (work) => async () => {
  const sandbox = await sharedSandbox();
  await inNamespace(sandbox, undefined, (t) => work(t, sandbox));
};

describe('claims on Slurm', () => {
  const it = together(7);

  it(
    'provisions a claim, keeps its data between pods, and gives a new claim of that name an empty folder',
    inSandbox(async (t) => {
      await claim(t);
      expect(await t.output(using('echo kept > /d/f', { subPath: 'sub' }), { name: 'write' })).to.eql(printed(''));
      const read = using('cat /d/sub/f; touch /d/g 2>/dev/null || echo read-only', { readOnly: true });
      expect(await t.output(read, { name: 'read' })).to.eql(printed('kept\nread-only\n'));
      const volume = await volumeOf(t);
      for (const name of ['write', 'read']) await t.remove('pods', name);
      await t.remove('persistentvolumeclaims', 'c');
      await reclaimed(t, volume);
      expect(existsSync(volume.folder)).to.equal(false);
      await claim(t);
      expect(await t.output(using('ls -A /d'))).to.eql(printed(''));
    }),
  );

  it(
    'mounts the folder of a bound hostPath or local volume, and none outside the allowed folders',
    inSandbox(async (t, { providerOptions }) => {
      const path = join(providerOptions.allowedFolders[0], t.name);
      mkdirSync(path);
      writeFileSync(join(path, 'f'), 'already here');
      const onNode = { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values: [t.node] }] };
      const run = async (name, source) => {
        const volumeName = `${t.name}-${name}`;
        const spec = { accessModes: SPEC.accessModes, capacity: { storage: '1Gi' }, ...source };
        await t.api('POST', VOLUMES, { metadata: { name: volumeName }, spec });
        await claim(t, { storageClassName: '', volumeName }, name);
        await t.pod(using('cat /d/f', {}, { persistentVolumeClaim: { claimName: name } }), { name });
        return (await t.wait(ended, name)).status;
      };
      const [, , outside] = await Promise.all([
        run('host', { hostPath: { path } }),
        run('local', { local: { path }, nodeAffinity: { required: { nodeSelectorTerms: [onNode] } } }),
        run('outside', { hostPath: { path: '/nonexistent' } }),
      ]);
      expect(await t.logs('main', [], 'host')).to.equal('already here');
      expect(await t.logs('main', [], 'local')).to.equal('already here');
      expect(outside).to.include({ phase: 'Failed', reason: 'PathNotAllowed' });
    }),
  );

  it(
    'gives each pod of a StatefulSet its own volume, which outlives the pod',
    inSandbox(async (t) => {
      const labels = { app: 'db' };
      const script = `echo start $(hostname) >> /d/f; cat /d/f; ${IDLE}`;
      const template = {
        metadata: { labels },
        spec: t.spec({ ...using(script), volumes: [], restartPolicy: 'Always' }),
      };
      const sets = `/apis/apps/v1/namespaces/${t.name}/statefulsets`;
      const volumeClaimTemplates = [{ metadata: { name: 'd' }, spec: SPEC }];
      const spec = { replicas: 2, podManagementPolicy: 'Parallel', selector: { matchLabels: labels } };
      await t.api('POST', sets, { metadata: { name: 'db' }, spec: { ...spec, template, volumeClaimTemplates } });
      try {
        expect(await t.logged(/start/, 'main', 'db-1')).to.equal('start db-1\n');
        await t.logged(/start/, 'main', 'db-0');
        await t.remove('pods', 'db-0');
        expect(await t.logged(/start.*\nstart/, 'main', 'db-0')).to.equal('start db-0\nstart db-0\n');
      } finally {
        await t.api('DELETE', `${sets}/db`);
      }
    }),
  );

  it(
    'makes a generic ephemeral volume for its pod, and removes it with the pod',
    inSandbox(async (t) => {
      const ephemeral = { volumeClaimTemplate: { spec: SPEC } };
      expect(await t.output(using('echo scratch > /d/f', {}, { ephemeral }))).to.eql(printed(''));
      const volume = await volumeOf(t, 'p-d');
      expect(readFileSync(join(volume.folder, 'f'), 'utf8')).to.equal('scratch\n');
      await t.remove('pods', 'p');
      await reclaimed(t, volume);
      expect(existsSync(volume.folder)).to.equal(false);
    }),
  );

  it(
    'keeps the data of a class that retains, for a later claim',
    inSandbox(async (t) => {
      const provisioner = `podferry/${t.node}`;
      const retaining = { metadata: { name: t.name }, provisioner, reclaimPolicy: 'Retain' };
      await t.api('POST', '/apis/storage.k8s.io/v1/storageclasses', retaining);
      await claim(t, { storageClassName: t.name });
      await t.output(using('echo retained > /d/f'), { name: 'write' });
      const volume = await volumeOf(t);
      await t.remove('pods', 'write');
      await t.remove('persistentvolumeclaims', 'c');
      await until('the release', async () => (await t.api('GET', volume.path)).status.phase === 'Released');
      await t.api('PATCH', volume.path, { spec: { claimRef: null } });
      await claim(t, { storageClassName: t.name, volumeName: volume.name });
      expect(await t.output(using('cat /d/f'))).to.eql(printed('retained\n'));
    }),
  );

  it(
    'tells a pod that bypassed the scheduler why it waits, and runs it once the claim is bound',
    inSandbox(async (t) => {
      await claim(t);
      await t.pod({ ...using('until cat /d/f 2>/dev/null; do sleep 0.2; done'), nodeName: t.node });
      expect((await t.event('FailedMount')).message).to.include('nodeSelector instead of nodeName');
      await t.pod(using('echo shared > /d/g; mv /d/g /d/f'), { name: 'scheduled' });
      expect((await t.outcome()).logs.main).to.equal('shared\n');
    }),
  );

  it(
    'runs the example, whose result is fetched with kubectl cp',
    inSandbox(async (t, { providerOptions }) => {
      const example = fileURLToPath(new URL('../../../examples/storage/results.yaml', import.meta.url));
      expect(await t.kubectl(['apply', '-f', example])).to.include({ code: 0 });
      const job = `/apis/batch/v1/namespaces/${t.name}/jobs/compute`;
      await until('the Job', async () => (await t.api('GET', job)).status.succeeded);
      await t.wait(ready, 'shelf');
      const copy = join(providerOptions.allowedFolders[0], `${t.name}.txt`);
      expect(await t.kubectl(['cp', 'shelf:/data/squares.txt', copy])).to.include({ code: 0 });
      expect(readFileSync(copy, 'utf8')).to.equal('1\n4\n9\n');
    }),
  );
});
