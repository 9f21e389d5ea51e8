import { expect } from 'chai';
import { silentLogger } from '#lib/common/logger.js';
import { ClaimReader } from '#lib/node/claims/claim-reader.js';
import { provisionVolumes } from '#lib/node/claims/provisioner.js';
import { KubeClient } from '#lib/node/kube/client.js';
import { EventRecorder } from '#lib/node/kube/events.js';
import { inNamespace, sh, sharedCluster, together, uniqueName, until } from '../../support/index.js';

const VOLUMES = '/api/v1/persistentvolumes';
const SPEC = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Ki' } } };

/** A StorageClass and provisioners for it on the real API server, before a provider that keeps volumes in a set. */
class Rig {
  stored = new Set();
  /** Called before and after each change, and may stop the provisioner there. */
  onStep = () => undefined;
  #running = [];

  constructor(cluster, t) {
    this.cluster = cluster;
    this.t = t;
  }

  makeClass(more) {
    const provisioner = `podferry/${this.t.node}`;
    const body = { metadata: { name: this.t.name }, provisioner, volumeBindingMode: 'WaitForFirstConsumer', ...more };
    return this.t.api('POST', '/apis/storage.k8s.io/v1/storageclasses', body);
  }

  start() {
    const stop = new AbortController();
    const around = async (name, change) => {
      for (const step of [`before ${name}`, change, `after ${name}`]) {
        if (step === change) await change();
        else this.onStep(step, stop);
        stop.signal.throwIfAborted();
      }
    };
    const real = this.cluster.client;
    const client = { get: real.get.bind(real), stream: real.stream.bind(real), dropIdleSockets() {} };
    for (const verb of ['create', 'patch', 'delete'])
      client[verb] = (...args) => around(verb, () => real[verb](...args));
    const provider = {
      createVolume: ({ uid }) => around('createVolume', () => this.stored.add(uid)).then(() => ({ handle: uid })),
      deleteVolume: ({ uid }) => around('deleteVolume', () => this.stored.delete(uid)),
    };
    const events = new EventRecorder(real, this.t.node, silentLogger);
    events.start();
    const call = (_method, signal, work) => work({ signal });
    const node = { nodeName: this.t.node, namespaces: [this.t.name], logger: silentLogger };
    const done = provisionVolumes({ ...node, client, events, provider, call }, stop.signal).then(() => events.stop());
    this.#running.push({ stop, done });
    return done;
  }

  async stop() {
    for (const { stop } of this.#running) stop.abort();
    await Promise.all(this.#running.map(({ done }) => done));
  }

  /** With the annotation that the scheduler sets when it places the claim's first pod. */
  async claim(name = 'c', spec = {}, node = this.t.node) {
    const metadata = { annotations: { 'volume.kubernetes.io/selected-node': node } };
    const body = { metadata, spec: { ...SPEC, storageClassName: this.t.name, ...spec } };
    return (await this.t.create('persistentvolumeclaims', name, body)).metadata.uid;
  }

  bound(name = 'c') {
    const path = `${this.t.base}/persistentvolumeclaims/${name}`;
    return until('the binding', async () => (await this.t.api('GET', path)).status.phase === 'Bound');
  }

  volume(uid) {
    return this.t.api('GET', `${VOLUMES}/pvc-${uid}`);
  }

  volumeGone(uid) {
    return until('the volume to go', async () => !(await this.volume(uid)));
  }
}

const withRig = (work, storageClass) => async () => {
  const cluster = await sharedCluster();
  await inNamespace(cluster, uniqueName('node'), async (t) => {
    const rig = new Rig(cluster, t);
    await rig.makeClass(storageClass);
    await work(rig, t).finally(() => rig.stop());
  });
};

const usingClaim = (volume = { persistentVolumeClaim: { claimName: 'c' } }) => ({
  containers: [sh('true')],
  volumes: [{ name: 'v', ...volume }],
});

describe('the provisioner', () => {
  const it = together(8);

  it(
    'gives a claim one volume, tied to the node, though a twin runs, and removes it with the claim',
    withRig(async (rig, t) => {
      void rig.start();
      void rig.start();
      const uid = await rig.claim();
      await rig.bound();
      const { spec } = await rig.volume(uid);
      expect(spec).to.deep.include({ capacity: { storage: '1Ki' }, csi: { driver: 'podferry', volumeHandle: uid } });
      expect(spec.nodeAffinity.required.nodeSelectorTerms[0].matchExpressions[0].values).to.eql([t.node]);
      expect((await t.event('ProvisioningSucceeded')).involvedObject.uid).to.equal(uid);
      expect([...rig.stored]).to.eql([uid]);
      await t.remove('persistentvolumeclaims', 'c');
      await rig.volumeGone(uid);
      expect([...rig.stored]).to.eql([]);
    }),
  );

  for (const step of ['createVolume', 'create', 'deleteVolume', 'delete'].flatMap((s) => [
    `before ${s}`,
    `after ${s}`,
  ])) {
    it(
      `carries on after it was stopped ${step}`,
      withRig(async (rig, t) => {
        let wasStopped = false;
        rig.onStep = (reached, stop) => {
          if (reached !== step || wasStopped) return;
          wasStopped = true;
          stop.abort();
        };
        let isOver = false;
        const restarted = rig.start().then(() => isOver || rig.start());
        try {
          const uid = await rig.claim();
          await rig.bound();
          expect([...rig.stored]).to.eql([uid]);
          await t.remove('persistentvolumeclaims', 'c');
          await rig.volumeGone(uid);
          expect([wasStopped, ...rig.stored]).to.eql([true]);
        } finally {
          isOver = true;
          await rig.stop();
          await restarted;
        }
      }),
    );
  }

  it(
    'keeps the data under Retain, also when the policy is changed to it later and the volume is deleted',
    withRig(async (rig, t) => {
      void rig.start();
      const uid = await rig.claim();
      await rig.bound();
      await t.api('PATCH', `${VOLUMES}/pvc-${uid}`, { spec: { persistentVolumeReclaimPolicy: 'Retain' } });
      await t.remove('persistentvolumeclaims', 'c');
      await until('the release', async () => (await rig.volume(uid)).status.phase === 'Released');
      await t.api('DELETE', `${VOLUMES}/pvc-${uid}`);
      await rig.volumeGone(uid);
      expect([...rig.stored]).to.eql([uid]);
    }),
  );

  it(
    'removes the data of a volume that was deleted before its claim, but only after the claim',
    withRig(async (rig, t) => {
      void rig.start();
      const uid = await rig.claim();
      await rig.bound();
      await t.api('DELETE', `${VOLUMES}/pvc-${uid}`);
      const later = await rig.claim('later');
      await rig.bound('later');
      expect([...rig.stored]).to.eql([uid, later]);
      await t.remove('persistentvolumeclaims', 'c');
      await rig.volumeGone(uid);
      expect([...rig.stored]).to.eql([later]);
    }),
  );

  it(
    'removes nothing while a pod uses a claim that was forced out',
    withRig(async (rig, t) => {
      void rig.start();
      const uid = await rig.claim();
      await rig.bound();
      await t.pod(usingClaim());
      await t.remove('persistentvolumeclaims', 'c');
      await t.patch('persistentvolumeclaims', 'c', { metadata: { finalizers: null } });
      const path = `/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=pvc-${uid}`;
      const told = async () => (await t.api('GET', path)).items.some(({ message }) => /still uses it/.test(message));
      await until('the reason to wait', told);
      expect([...rig.stored]).to.eql([uid]);
      await t.remove('pods', 'p', { gracePeriodSeconds: 0 });
      await rig.volumeGone(uid);
    }),
  );

  it(
    'says on the claim why it cannot be served',
    withRig(async (rig, t) => {
      void rig.start();
      await rig.claim('block', { volumeMode: 'Block' });
      await rig.claim('clone', { dataSource: { kind: 'PersistentVolumeClaim', name: 'block' } });
      await rig.claim('selector', { selector: { matchLabels: { a: 'b' } } });
      await rig.claim('elsewhere', {}, 'other');
      const causes = { block: 'Block', clone: 'dataSource', selector: 'selector', elsewhere: 'placed on other' };
      for (const [name, cause] of Object.entries(causes)) {
        const isIt = ({ reason, involvedObject }) => reason === 'ProvisioningFailed' && involvedObject.name === name;
        expect((await until(`the event on ${name}`, async () => (await t.events()).find(isIt))).message).to.include(
          cause,
        );
      }
      expect([...rig.stored]).to.eql([]);
    }),
  );

  it(
    "tells a pod's provider what its claim is bound to, and that it is not yet",
    withRig(async (rig, t) => {
      const reader = new ClaimReader(rig.cluster.client, { isRequired: true });
      const pod = await t.pod(usingClaim());
      const volume = { kind: 'claim', name: 'v', claimName: 'c' };
      const sourceOf = async () => (await reader.resolve(pod, volume, AbortSignal.timeout(60_000))).source;
      expect(await sourceOf()).to.eql({ kind: 'unbound', message: 'persistentvolumeclaim "c" not found' });
      const uid = await rig.claim();
      expect((await sourceOf()).message).to.include('is not bound');
      void rig.start();
      await rig.bound();
      expect(await sourceOf()).to.eql({ kind: 'created', handle: uid });
    }),
  );

  it(
    "refuses another's claim as an ephemeral volume, and goes by name where it has no need and no right to read",
    withRig(async (rig, t) => {
      const outcome = (reader, pod, claimName) =>
        reader
          .resolve(pod, { kind: 'claim', name: 'v', claimName }, AbortSignal.timeout(60_000))
          .catch((error) => error.message);
      await rig.claim('p-v');
      const ephemeral = await t.pod(usingClaim({ ephemeral: { volumeClaimTemplate: { spec: SPEC } } }));
      const reader = new ClaimReader(rig.cluster.client, { isRequired: true });
      expect(await outcome(reader, ephemeral, 'p-v')).to.include('was not created for this pod');

      const client = new KubeClient({ kubeconfig: await rig.cluster.kubeconfigFor({ user: 'no-rights' }) });
      const pod = await t.pod(usingClaim(), { name: 'plain' });
      const [optional, required] = await Promise.all(
        [false, true].map((isRequired) => outcome(new ClaimReader(client, { isRequired }), pod, 'c')),
      );
      client.close();
      expect(optional).to.eql({ kind: 'claim', name: 'v', claimName: 'c' });
      expect(required).to.include('add the rule');
    }),
  );
});
