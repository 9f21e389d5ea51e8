import { expect } from 'chai';
import { IDLE, main, mount, ready, sh, together, until } from '../../support/index.js';
import { exited, fileIn, running } from '../reliability/backend.js';
import { fromSecret, withNode } from '../reliability/harness.js';

const updates = ({ backend }) => backend.asked('updatePod').map(([, update]) => update);
const setImage = (t, image) => t.patch('pods', 'p', { spec: { containers: [{ name: 'main', image }] } });
const complaintsOn = async (t) => (await t.events()).filter(({ reason }) => reason === 'UnsupportedPodField');

/** A rig whose provider has these features too. */
const withFeatures = (features, work) =>
  withNode({ started: false }, async (rig) => {
    rig.backend.honoured.push(...features);
    await rig.start();
    await work(rig);
  });

describe('edits to a pod that the provider has', () => {
  const it = together();

  it(
    'bring a new image to the provider, and the status shows the one that runs',
    withFeatures(['imageChanges'], async (rig) => {
      const { t, backend } = rig;
      const { metadata, spec } = await rig.runPod();
      const oldImage = spec.containers[0].image;
      backend.set(metadata, { containers: [{ ...running(), image: oldImage }] });
      await setImage(t, 'new');
      const update = await until('the image', () =>
        updates(rig).find(({ containers }) => containers[0]?.image === 'new'),
      );
      expect(update.pod.spec.containers[0].image).to.equal('new');
      expect(main(await t.wait(({ status }) => status.observedGeneration === 2)).image).to.equal(oldImage);
      backend.set(metadata, { containers: [{ ...running(), image: 'new', restartCount: 1 }] });
      expect(main(await t.wait((pod) => main(pod).restartCount === 1)).image).to.equal('new');
      expect(await complaintsOn(t)).to.be.empty;
    }),
  );

  it(
    'reach it when they were made while the node was down',
    withFeatures(['imageChanges'], async (rig) => {
      await rig.runPod();
      await rig.stop();
      await setImage(rig.t, 'new');
      await rig.start();
      await until('the image', () => updates(rig).some(({ pod, containers }) => pod && containers[0].image === 'new'));
    }),
  );

  it(
    'start an ephemeral container once its Secret is there, which has no part in phase or readiness',
    withFeatures(['ephemeralContainers'], async (rig) => {
      const { t, backend } = rig;
      const { metadata } = await rig.runPod();
      const debug = sh('id', { name: 'debug', targetContainerName: 'main', ...fromSecret('late') });
      const stateOf = ({ status }) => status.ephemeralContainerStatuses?.[0].state;
      await t.patch('pods', 'p/ephemeralcontainers', { spec: { ephemeralContainers: [debug] } });
      expect((await t.event('Failed')).involvedObject.fieldPath).to.equal('spec.ephemeralContainers{debug}');
      await t.wait((pod) => stateOf(pod)?.waiting);
      await t.secret('late', { k: 'v' });
      const update = await until('the container', () => updates(rig).find((each) => each.ephemeralContainers));
      expect(update.ephemeralContainers[0]).to.nested.include({ name: 'debug', targetContainer: 'main', 'env.V': 'v' });
      expect(update.pod.spec.ephemeralContainers).to.have.length(1);
      backend.set(metadata, { containers: [running(), exited(3, 'debug')] });
      const pod = await t.wait((each) => stateOf(each).terminated);
      expect([stateOf(pod).terminated.exitCode, pod.status.phase, ready(pod)]).to.deep.equal([3, 'Running', true]);
    }),
  );

  it(
    "give a warning for a provider's annotation, and none for others or the node's own",
    withNode(async (rig) => {
      const { t, backend } = rig;
      const { metadata } = await rig.runPod();
      backend.set(metadata, { details: { 'job-id': '7' } });
      await t.wait((pod) => pod.metadata.annotations?.['podferry/job-id'] === '7');
      const annotations = { 'example.org/note': 'x', 'slurm-job.vk.io/flags': '-p short' };
      await t.patch('pods', 'p', { metadata: { annotations } });
      expect((await t.event('UnsupportedPodField')).message).to.contain('slurm-job.vk.io/flags has no effect');
      await rig.settle();
      expect(await complaintsOn(t)).to.have.length(1);
    }),
  );

  it(
    'to a small volume arrive although the provider refuses a large one',
    withNode(async (rig) => {
      const { t, backend } = rig;
      await Promise.all([t.configMap('large', { big: '' }), t.secret('small', { k: 'old' })]);
      await rig.runPod({
        volumes: [
          { name: 'large', configMap: { name: 'large' } },
          { name: 'small', secret: { secretName: 'small' } },
        ],
        containers: [sh(IDLE, { volumeMounts: [mount('large', '/l'), mount('small', '/s')] })],
      });
      const taken = [];
      backend.before.updatePod = (_, update) => fileIn(update, 'big') && Promise.reject(new Error('413 too large'));
      backend.updatePod = (_, update) => taken.push(update);
      await t.patch('configmaps', 'large', { data: { big: 'x'.repeat(900_000) } });
      await t.event('FailedUpdatePod');
      await t.patch('secrets', 'small', { stringData: { k: 'new' } });
      await until('the small volume', () => taken.some((update) => fileIn(update, 'k') === 'new'));
      await rig.restart();
      await until('a new token', () => taken.some((update) => fileIn(update, 'token')));
    }),
  );
});
