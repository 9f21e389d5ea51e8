import { ended, IDLE, main, ready, sh, summary, waitingFor } from '../../support/index.js';
import { scratch, withScratch } from '../parts.js';

export default {
  'termination-message': async (t) => {
    await t.pod({
      containers: [
        sh('printf result > /dev/termination-log'),
        sh('echo why; exit 1', { name: 'other', terminationMessagePolicy: 'FallbackToLogsOnError' }),
      ],
    });
    return (await t.wait(ended)).status.containerStatuses.map((c) => [c.name, c.state.terminated.message]);
  },

  'on-failure-restarts': (t) =>
    t.run({
      restartPolicy: 'OnFailure',
      volumes: [scratch],
      containers: [
        sh('[ -f /scratch/ran ] && { echo second; exit 0; }; touch /scratch/ran; echo first; exit 1', withScratch),
      ],
    }),

  'crash-loop-and-previous-log': async (t) => {
    await t.pod({ restartPolicy: 'Always', containers: [sh('echo crashed; exit 7')] });
    const pod = await t.wait(waitingFor('CrashLoopBackOff'));
    return {
      phase: pod.status.phase,
      last: main(pod).lastState.terminated.exitCode,
      previous: await t.logs('main', ['--previous']),
    };
  },

  'sidecar-stops-after-main': (t) =>
    t.run({
      volumes: [scratch],
      initContainers: [
        sh('trap "cat /scratch/done; exit 0" TERM; touch /scratch/up; while :; do sleep 0.2; done', {
          name: 'side',
          restartPolicy: 'Always',
          startupProbe: { exec: { command: ['ls', '/scratch/up'] }, periodSeconds: 1, failureThreshold: 30 },
          ...withScratch,
        }),
      ],
      containers: [sh('ls /scratch; echo main ended > /scratch/done', withScratch)],
    }),

  'active-deadline': async (t) => {
    await t.pod({ activeDeadlineSeconds: 5, containers: [sh(IDLE)] });
    const { phase, reason } = (await t.wait(ended)).status;
    return { phase, reason };
  },

  'delete-runs-pre-stop-then-term': async (t) => {
    await t.pod(
      {
        containers: [
          sh('trap "cat /tmp/hook > /dev/termination-log; exit 0" TERM; echo up; while :; do sleep 0.2; done', {
            lifecycle: { preStop: { exec: { command: ['sh', '-c', 'sleep 1; printf hooked > /tmp/hook'] } } },
          }),
        ],
      },
      { finalizers: ['example.com/hold'] },
    );
    await t.logged(/up/);
    await t.remove('pods', 'p');
    const pod = await t.wait(ended);
    await t.patch('pods', 'p', { metadata: { finalizers: null } });
    await t.gone();
    return { ...summary(pod), message: main(pod).state.terminated.message };
  },

  'delete-kills-after-grace': async (t) => {
    await t.pod(
      { terminationGracePeriodSeconds: 3, containers: [sh('trap "" TERM; echo up; while :; do sleep 0.2; done')] },
      { finalizers: ['example.com/hold'] },
    );
    await t.logged(/up/);
    const asked = Date.now();
    await t.remove('pods', 'p');
    const pod = await t.wait(ended);
    const waited = Date.now() - asked >= 2000;
    await t.patch('pods', 'p', { metadata: { finalizers: null } });
    return { ...summary(pod), waited };
  },

  'post-start-runs-inside-the-container': (t) =>
    t.output({
      containers: [
        sh('until [ -f /tmp/hook ]; do sleep 0.1; done; sleep 1; cat /tmp/hook', {
          env: [{ name: 'V', value: 'seen' }],
          lifecycle: { postStart: { exec: { command: ['sh', '-c', 'echo $V > /tmp/hook'] } } },
        }),
      ],
    }),

  'readiness-gate': async (t) => {
    await t.pod({ readinessGates: [{ conditionType: 'example.com/go' }], containers: [sh(IDLE)] });
    const before = summary(await t.wait((pod) => main(pod)?.ready));
    await t.patch('pods', 'p/status', { status: { conditions: [{ type: 'example.com/go', status: 'True' }] } });
    const after = await t.wait(ready);
    return { before, kept: after.status.conditions.some((c) => c.type === 'example.com/go') };
  },
};
