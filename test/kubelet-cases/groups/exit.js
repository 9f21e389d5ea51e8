import { IDLE, main, ready, sh, summary, until } from '../../support/index.js';
import { idlePod, scratch, withScratch } from '../parts.js';

export default {
  'code-of-each-container': (t) =>
    t.run({ containers: [sh('echo fine'), sh('sleep 1; echo broken >&2; exit 42', { name: 'other' })] }),

  'init-containers-run-in-order': (t) =>
    t.run({
      volumes: [scratch],
      initContainers: ['a', 'b'].map((name) =>
        sh(`sleep 0.5; echo ${name} >> /scratch/order`, { name, ...withScratch }),
      ),
      containers: [sh('cat /scratch/order', withScratch)],
    }),

  'failed-init-stops-the-pod': (t) =>
    t.run({ initContainers: [sh('exit 3', { name: 'a' }), sh('true', { name: 'b' })], containers: [sh('true')] }),

  'running-status-and-events': async (t) => {
    await t.pod({ containers: [sh(IDLE)] });
    const pod = await t.wait(ready);
    const { started, image, containerID, state } = main(pod);
    const filled = [pod.status.startTime, pod.status.hostIP, containerID, state.running.startedAt].map(Boolean);
    return {
      ...summary(pod),
      started,
      image,
      qos: pod.status.qosClass,
      filled,
      event: (await t.event('Started')).type,
    };
  },

  'name-reused-at-once': async (t) => {
    await idlePod(t, sh(`echo first; ${IDLE}`));
    await t.remove('pods', 'p', { gracePeriodSeconds: 0 });
    return t.output({ containers: [sh('echo second')] });
  },

  'indexed-job-completes': async (t) => {
    const jobs = `/apis/batch/v1/namespaces/${t.name}/jobs`;
    await t.api('POST', jobs, {
      metadata: { name: 'j' },
      spec: {
        completions: 3,
        parallelism: 3,
        completionMode: 'Indexed',
        template: { spec: t.spec({ containers: [sh('echo $JOB_COMPLETION_INDEX')] }) },
      },
    });
    await until(
      () => 'the job',
      async () => (await t.api('GET', `${jobs}/j`)).status.completionTime,
    );
    const pods = (await t.api('GET', `${t.base}/pods`)).items;
    return (await Promise.all(pods.map((pod) => t.logs('main', [], pod.metadata.name)))).sort();
  },
};
