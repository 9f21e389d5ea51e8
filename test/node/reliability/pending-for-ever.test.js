import { expect } from 'chai';
import { ProviderError } from 'podferry';
import { neededPermissions } from '#lib/node/kube/permissions.js';
import {
  api,
  ended,
  IDLE,
  inNamespace,
  main,
  mount,
  ready,
  sh,
  together,
  until,
  waitingFor,
} from '../../support/index.js';
import { asNodeIdentity, fromSecret, IDLER, never, withNode } from './harness.js';

const RBAC = '/apis/rbac.authorization.k8s.io/v1';

/** Gives the node's user the rights, each in a Role or ClusterRole of its own. */
async function grant({ cluster, name }, permissions) {
  for (const { group, resource, verbs, namespace, name: object } of permissions) {
    const [base, kind] = namespace ? [`${RBAC}/namespaces/${namespace}/`, 'Role'] : [`${RBAC}/cluster`, 'ClusterRole'];
    const rules = [{ apiGroups: [group], resources: [resource], verbs, resourceNames: object && [object] }];
    const { metadata } = await api(cluster, 'POST', `${base}roles`, { metadata: { generateName: `${name}-` }, rules });
    await api(cluster, 'POST', `${base}rolebindings`, {
      metadata: { name: metadata.name },
      roleRef: { kind, name: metadata.name },
      subjects: [{ kind: 'User', name }],
    });
  }
}

/** A user who has all the rights that the node needs but those on `withheld`. */
const userWithout =
  (withheld, isConfined = false) =>
  async (rig) => {
    const needed = neededPermissions({ name: rig.name, namespaces: isConfined ? [rig.t.name] : undefined });
    await grant(
      rig,
      needed.filter(({ resource }) => !withheld.includes(resource)),
    );
    const { group, resource: last, verbs, namespace } = needed.findLast(({ resource }) => !withheld.includes(resource));
    const spec = { user: rig.name, resourceAttributes: { group, resource: last, verb: verbs[0], namespace } };
    await until(
      'the rights to apply',
      async () =>
        (await api(rig.cluster, 'POST', '/apis/authorization.k8s.io/v1/subjectaccessreviews', { spec })).status.allowed,
    );
    return rig.cluster.kubeconfigFor({ user: rig.name });
  };

describe('no pod waits without a reason', () => {
  const it = together();

  it(
    'names the RBAC rule that a pod is waiting for, and starts it once that is added',
    withNode({ identity: userWithout(['secrets']) }, async (rig) => {
      const { t } = rig;
      const rule = '{apiGroups: [""], resources: ["secrets"], verbs: ["get"]}';
      expect((await rig.nodeEvent('MissingPermissions')).message).to.contain(
        'resources: ["secrets"], verbs: ["get", "list", "watch"]',
      );
      await t.secret('s', { k: 'hunter2' });
      await t.pod({
        containers: [
          sh(IDLE, { env: [{ name: 'V', valueFrom: { secretKeyRef: { name: 's', key: 'k', optional: true } } }] }),
        ],
      });
      expect(main(await t.wait(waitingFor('CreateContainerConfigError'))).state.waiting.message).to.contain(rule);
      await t.event('Failed');
      expect((await t.kubectl(['describe', 'pod', 'p'])).stdout).to.contain(rule);
      await grant(rig, [{ group: '', resource: 'secrets', verbs: ['get', 'list', 'watch'] }]);
      await t.wait(ready);
      expect(rig.starts()[0].containers[0].env.V).to.equal('hunter2');
      expect(rig.logger.lines.join() + JSON.stringify(await t.events())).to.not.contain('hunter2');
    }),
  );

  it(
    'reports all missing permissions at once',
    withNode({ identity: userWithout(['leases', 'pods/status', 'configmaps']), started: false }, async (rig) => {
      const message = await rig.start().catch((error) => error.message);
      expect(message)
        .to.contain('["leases"]')
        .and.contain('["pods/status"]')
        .and.contain('["configmaps"]')
        .and.not.contain('["secrets"]');
      expect(await rig.node()).to.equal(undefined);
    }),
  );

  it(
    'works with namespaced Roles when it is confined',
    withNode({ identity: userWithout([], true), started: false }, async (rig) => {
      await rig.start({ namespaces: [rig.t.name] });
      await inNamespace(rig.cluster, rig.name, async (other) => {
        await other.pod(IDLER, { name: 'outside' });
        await rig.t.secret('s', { k: 'v' });
        await rig.runPod({ containers: [sh(IDLE, fromSecret('s'))] });
        await rig.settle();
      });
      expect(rig.starts('outside')).to.be.empty;
      const isOptional = (url) => url.includes('extension-apiserver-authentication');
      expect(rig.proxy.calls.filter(({ status, url }) => status === 403 && !isOptional(url))).to.be.empty;
      expect(rig.complaints()).to.be.empty;
    }),
  );

  it(
    'waits for a Secret as a node identity, and never lists Secrets in bulk',
    withNode({ identity: asNodeIdentity }, async (rig) => {
      const { t, proxy } = rig;
      await t.pod({ containers: [sh(IDLE, fromSecret('late'))] });
      await t.wait((pod) => main(pod)?.state.waiting?.message === 'secret "late" not found');
      await t.secret('late', { k: 'v' });
      await t.wait(ready);
      expect(proxy.seen(/(secrets|configmaps)(\?|$)/).filter(({ url }) => !url.includes('metadata.name='))).to.be.empty;
    }),
  );

  it(
    'confirms with the API server that a source is missing',
    withNode(async (rig) => {
      const { t, proxy } = rig;
      const optional = { containers: [sh(IDLE, { envFrom: [{ secretRef: { name: 's', optional: true } }] })] };
      await rig.runPod(optional, { name: 'first' });
      (await until('the watch', () => proxy.watches(/secrets/)[0])).stall();
      await t.secret('s', { V: 'fresh' });
      await rig.runPod(optional);
      expect(rig.starts()[0].containers[0].env.V).to.equal('fresh');
    }),
  );

  it(
    "shows and retries a provider's errors until it recovers",
    withNode(async (rig) => {
      const { t, backend } = rig;
      backend.before.createPod = () => Promise.reject(new Error('503 from the site'));
      await t.pod(IDLER);
      expect(main(await t.wait(waitingFor('ProviderError'))).state.waiting.message).to.equal('503 from the site');
      await t.event('ProviderError');
      backend.before.createPod = () =>
        Promise.reject(new Error('wrapped', { cause: new ProviderError('Waiting', 'no', { reason: 'ErrImagePull' }) }));
      await t.wait(waitingFor('ErrImagePull'));
      backend.before.createPod = undefined;
      await t.wait(ready);
    }),
  );

  it(
    'fails a pod that the provider rejects, with its message',
    withNode(async (rig) => {
      rig.backend.before.createPod = ({ name }) =>
        name === 'p' && Promise.reject(new ProviderError('Rejected', 'invalid partition', { reason: 'BadPartition' }));
      await rig.t.pod(IDLER);
      expect((await rig.t.wait(ended)).status).to.include({
        phase: 'Failed',
        reason: 'BadPartition',
        message: 'Pod was rejected: invalid partition',
      });
      expect((await rig.t.event('BadPartition')).type).to.equal('Warning');
      await rig.settle();
      expect(rig.backend.asked('createPod').filter(([{ name }]) => name === 'p')).to.have.length(1);
    }),
  );

  it(
    'says so when the provider is slow, and when its call times out',
    withNode({ providerTimeoutSeconds: 4 }, async ({ t, backend }) => {
      backend.before.createPod = never;
      await t.pod(IDLER);
      await t.wait(
        (pod) =>
          pod.status.message === 'Waiting for the provider to accept the pod' ||
          pod.status.message === 'no answer within 4 s',
      );
      expect((await t.event('ProviderError')).message).to.equal('no answer within 4 s');
    }),
  );

  it(
    "shows a queued pod as Pending with the backend's reason",
    withNode(async ({ t, backend }) => {
      backend.firstReport = () => ({ id: 'job 7', waiting: { reason: 'Queued', message: 'behind 3 others' } });
      await t.pod(IDLER);
      const pod = await t.wait(waitingFor('Queued'));
      expect([pod.status.phase, ready(pod), pod.status.message]).to.deep.equal(['Pending', false, 'behind 3 others']);
      expect(pod.status.conditions.find(({ type }) => type === 'podferry/HandedOver').message).to.equal('job 7');
      await t.event('Queued');
    }),
  );

  it(
    'holds the pods of a DaemonSet that tolerates everything',
    withNode(async (rig) => {
      const { t } = rig;
      const selector = { matchLabels: { app: 'agent' } };
      const spec = {
        ...IDLER,
        hostNetwork: true,
        tolerations: [{ operator: 'Exists' }],
        nodeSelector: { 'kubernetes.io/hostname': rig.name },
      };
      const sets = `/apis/apps/v1/namespaces/${t.name}/daemonsets`;
      await t.api('POST', sets, {
        metadata: { name: 'agent' },
        spec: { selector, template: { metadata: { labels: selector.matchLabels }, spec } },
      });
      const { involvedObject } = await t.event('DaemonSetPodHeld');
      expect((await t.wait(waitingFor('DaemonSetPodHeld'), involvedObject.name)).status.phase).to.equal('Pending');
      await t.api('DELETE', `${sets}/agent`);
      await t.gone(involvedObject.name);
      expect(rig.backend.started).to.be.empty;
    }),
  );

  it(
    'refuses by name what would be wrong to run, and warns once of the rest',
    withNode({ hooks: [] }, async (rig) => {
      const { t } = rig;
      await t.pod(
        {
          volumes: [{ name: 'data', nfs: { server: 's', path: '/' } }],
          containers: [sh(IDLE, { volumeMounts: [mount('data', '/d')] })],
        },
        { name: 'nfs' },
      );
      await t.pod({ ...IDLER, os: { name: 'windows' } }, { name: 'windows' });
      expect((await t.wait(ended, 'nfs')).status.message).to.contain('the nfs volume "data"');
      expect((await t.wait(ended, 'windows')).status.reason).to.equal('PodOSNotSupported');
      await rig.runPod({ containers: [sh(IDLE, { livenessProbe: { exec: { command: ['true'] } } })] });
      await t.patch('pods', 'p', { spec: { containers: [{ name: 'main', image: 'other' }] } });
      await t.patch('pods', 'p/ephemeralcontainers', {
        spec: { ephemeralContainers: [{ name: 'debug', image: 'x' }] },
      });
      const warnings = async () => (await t.events()).filter(({ reason }) => reason === 'UnsupportedPodField');
      await until('three warnings', async () => (await warnings()).length === 3);
      expect(
        (await warnings()).map(({ message, count }) => [
          /livenessProbe|image|ephemeralContainers/.exec(message)?.[0],
          count,
        ]),
      ).to.have.deep.members([
        ['livenessProbe', 1],
        ['image', 1],
        ['ephemeralContainers', 1],
      ]);
      const debugged = await t.wait((pod) => pod.status.ephemeralContainerStatuses);
      expect(debugged.status.ephemeralContainerStatuses[0].state.terminated.reason).to.equal('StartError');
      expect(main(debugged).image).to.equal(IDLER.containers[0].image);
      expect(rig.backend.started.map(({ name }) => name)).to.deep.equal(['p']);
    }),
  );
});
