import { expect } from 'chai';
import { IDLE, IMAGE } from '../support/index.js';
import { isDone, isRunning, mainOf, onSite, podOf } from '../slurm/site.js';

const WRONG_IMAGE = '127.0.0.1:1/nothing:here';
const OTHER_NAME = 'localhost/other:1';

const withOtherName = ({ aliases }) => ({ aliases: { ...aliases, [OTHER_NAME]: aliases[IMAGE] } });
const cannotPull = (report) => /^(ErrImagePull|ImagePullBackOff)$/.test(mainOf(report).waiting?.reason);

function setImage(site, pod, image) {
  const spec = { ...pod.pod.spec, containers: [{ ...pod.pod.spec.containers[0], image }] };
  const update = { volumes: [], containers: [{ ...pod.containers[0], image }], pod: { ...pod.pod, spec } };
  return site.provider.updatePod(pod, update, site.ctx());
}

async function restart(site) {
  await site.provider.close();
  site.options.images = { ...site.options.images, ...withOtherName(site.options.images) };
  site.start();
}

export function editCases(it) {
  it(
    'mends a pod whose image cannot be pulled',
    onSite({}, async (site) => {
      const pod = await site.create(podOf({ image: WRONG_IMAGE }));
      await site.wait(pod, cannotPull);
      await setImage(site, pod, IMAGE);
      expect(mainOf(await site.wait(pod, isDone)).terminated.exitCode).to.equal(0);
    }),
  );

  it(
    'reaches a running pod, shows a failed pull there, and goes on after a restart of the executor',
    onSite({}, async (site) => {
      const pod = await site.create(podOf({ script: IDLE, restartPolicy: 'Always' }));
      await site.wait(pod, isRunning);
      await setImage(site, pod, WRONG_IMAGE);
      await site.wait(pod, cannotPull);
      await restart(site);
      await site.wait(pod, cannotPull);
      await setImage(site, pod, OTHER_NAME);
      expect((await site.wait(pod, isRunning)).containers[0]).to.include({ image: OTHER_NAME, restartCount: 1 });
    }),
  );

  it(
    'starts an ephemeral container, though the image of another cannot be pulled',
    onSite({}, async (site) => {
      const pod = await site.create(podOf({ script: IDLE }));
      await site.wait(pod, isRunning);
      const specs = [
        { name: 'stuck', image: WRONG_IMAGE },
        { name: 'debug', image: IMAGE },
      ];
      const resolve = (spec) => ({ ...pod.containers[0], ...spec, command: ['sh', '-c', 'exit 4'] });
      const edited = { ...pod.pod, spec: { ...pod.pod.spec, ephemeralContainers: specs } };
      const update = { volumes: [], containers: [], ephemeralContainers: specs.map(resolve), pod: edited };
      await site.provider.updatePod(pod, update, site.ctx());
      const debugOf = ({ containers }) => containers.find(({ name }) => name === 'debug')?.state.terminated;
      const report = await site.wait(pod, debugOf);
      expect([debugOf(report).exitCode, report.done]).to.eql([4, false]);
    }),
  );
}
