// The cases of Kubernetes' own node conformance tests that concern a pod's life, probes and security context.
import { expect } from 'chai';
import {
  IDLE,
  ended,
  inNamespace,
  main,
  mount,
  ready,
  sh,
  sharedSandbox,
  together,
  until,
  waitingFor,
} from '../support/index.js';
import { exec } from './harness.js';

const statusOf = (pod, name) =>
  [...(pod.status.initContainerStatuses ?? []), ...(pod.status.containerStatuses ?? [])].find(
    (status) => status.name === name,
  );
const conditionOf = (pod, wanted) => pod.status.conditions.find(({ type }) => type === wanted);
const WORK = { volumes: [{ name: 'work', emptyDir: {} }] };
const working = (script, rest) => sh(script, { volumeMounts: [mount('work', '/work')], ...rest });

describe("upstream cases on Slurm: a pod's life", () => {
  let sandbox;
  const concurrently = together(8);
  const it = (title, body) => concurrently(title, () => inNamespace(sandbox, sandbox.node, body));
  before(async () => {
    sandbox = await sharedSandbox();
  });

  for (const [restartPolicy, last, finished] of [
    ['Never', 'true', ended],
    ['Always', IDLE, ready],
  ]) {
    it(`init containers run in order under ${restartPolicy}`, async (t) => {
      const initContainers = ['a', 'b'].map((name) => working(`echo ${name} >> /work/order`, { name }));
      await t.pod({ ...WORK, restartPolicy, initContainers, containers: [working(`cat /work/order; ${last}`)] });
      const pod = await t.wait(finished);
      expect(await t.logged(/b/)).to.equal('a\nb\n');
      expect([
        conditionOf(pod, 'Initialized').status,
        ...pod.status.initContainerStatuses.map((status) => [status.ready, status.restartCount]),
      ]).to.eql(['True', [true, 0], [true, 0]]);
    });
  }

  const failingInit = {
    initContainers: [sh('exit 1', { name: 'a' }), sh('true', { name: 'b' })],
    containers: [sh('true')],
  };
  it('a failing init container blocks the app under Always', async (t) => {
    await t.pod({ ...failingInit, restartPolicy: 'Always' });
    const pod = await t.wait((seen) => statusOf(seen, 'a')?.state.waiting?.reason === 'CrashLoopBackOff');
    expect([pod.status.phase, statusOf(pod, 'b').state.waiting.reason, main(pod).state.waiting.reason]).to.eql([
      'Pending',
      'PodInitializing',
      'PodInitializing',
    ]);
    expect(conditionOf(pod, 'Initialized').message).to.equal('containers with incomplete status: [a b]');
    expect((await t.event('BackOff')).type).to.equal('Warning');
  });

  it('a failing init container fails the pod under Never', async (t) => {
    expect(await t.run(failingInit)).to.nested.include({
      phase: 'Failed',
      'containers.a.exitCode': 1,
      'containers.main.state': 'waiting',
    });
  });

  it('a pod is created, updated, patched in its status and removed', async (t) => {
    await t.pod({ restartPolicy: 'Always', containers: [sh(`echo up; ${IDLE}`)] });
    const { status } = await t.wait(ready);
    expect([status.hostIP, status.podIP]).to.eql(['127.0.0.1', '127.0.0.1']);
    await t.patch('pods', 'p', { metadata: { labels: { time: 'later' } } });
    await t.patch('pods', 'p/status', {
      status: {
        conditions: [
          { type: 'Ready', status: 'False' },
          { type: 'example.com/mine', status: 'True' },
        ],
      },
    });
    const pod = await t.wait(ready);
    expect([pod.metadata.labels.time, main(pod).restartCount, conditionOf(pod, 'example.com/mine').status]).to.eql([
      'later',
      0,
      'True',
    ]);
    await t.remove('pods', 'p');
    await t.gone();
    expect((await t.event('Killing')).message).to.equal('Stopping container main');
  });

  it('a collection of pods is deleted, a crashing one among them', async (t) => {
    await t.pod({ restartPolicy: 'Always', containers: [sh('exit 1')] });
    await t.pod({ containers: [sh(IDLE)] }, { name: 'idle' });
    await Promise.all([t.wait(waitingFor('CrashLoopBackOff')), t.wait(ready, 'idle')]);
    await t.api('DELETE', `${t.base}/pods`);
    await Promise.all([t.gone(), t.gone('idle')]);
  });

  it('a deadline that is shortened ends the pod', async (t) => {
    await t.pod({ activeDeadlineSeconds: 3600, containers: [sh(IDLE)] });
    await t.wait(ready);
    await t.patch('pods', 'p', { spec: { activeDeadlineSeconds: 1 } });
    expect((await t.wait(ended)).status).to.include({ phase: 'Failed', reason: 'DeadlineExceeded' });
  });

  it('readiness gates turn a pod ready and unready', async (t) => {
    const gate = (name, status) =>
      t.patch('pods', 'p/status', { status: { conditions: [{ type: `example.com/${name}`, status }] } });
    await t.pod({
      readinessGates: ['a', 'b'].map((name) => ({ conditionType: `example.com/${name}` })),
      containers: [sh(IDLE)],
    });
    await gate('a', 'True');
    expect(conditionOf(await t.wait((pod) => main(pod)?.ready), 'Ready').reason).to.equal('ReadinessGatesNotReady');
    await gate('b', 'True').then(() => t.wait(ready));
    await gate('a', 'False').then(() => t.wait((pod) => !ready(pod)));
  });

  for (const [restartPolicy, phase, restarts, state] of [
    ['Always', 'Running', 2, 'running'],
    ['OnFailure', 'Succeeded', 1, 'terminated'],
    ['Never', 'Failed', 0, 'terminated'],
  ]) {
    it(`exits of 1 and then 0 give ${phase} under ${restartPolicy}`, async (t) => {
      await t.pod({
        ...WORK,
        restartPolicy,
        containers: [
          working(`echo >> /work/runs; case $(wc -l < /work/runs) in 1) exit 1;; 2) exit 0;; esac; ${IDLE}`),
        ],
      });
      const pod = await t.wait(
        (seen) => seen.status.phase === phase && main(seen).restartCount === restarts && main(seen).state[state],
      );
      expect([main(pod).ready, main(pod).lastState.terminated?.exitCode]).to.eql([
        state === 'running',
        [undefined, 1, 0][restarts],
      ]);
    });
  }

  it('termination messages and reasons', async (t) => {
    const fallback = { terminationMessagePolicy: 'FallbackToLogsOnError' };
    await t.pod({
      containers: [
        sh('printf DONE > /dev/termination-custom-log', {
          name: 'a-custom',
          terminationMessagePath: '/dev/termination-custom-log',
          securityContext: { runAsUser: 10000 },
        }),
        sh('printf DONE; exit 1', { name: 'b-logs', ...fallback }),
        sh('echo OK', { name: 'c-empty', ...fallback }),
        sh('printf OK > /dev/termination-log; echo log', { name: 'd-file', ...fallback }),
        sh('printf THERE > /out/end', {
          name: 'e-elsewhere',
          terminationMessagePath: '/out/end',
          securityContext: { readOnlyRootFilesystem: true },
        }),
      ],
    });
    const ends = (await t.wait(ended)).status.containerStatuses.map(({ state: { terminated } }) => [
      terminated.reason,
      terminated.message,
    ]);
    expect(ends).to.eql([
      ['Completed', 'DONE'],
      ['Error', 'DONE'],
      ['Completed', undefined],
      ['Completed', 'OK'],
      ['Completed', 'THERE'],
    ]);
  });

  for (const hostNetwork of [false, true]) {
    it(`the managed hosts file has hostAliases${hostNetwork ? ', with hostNetwork' : ''}`, async (t) => {
      const { log } = await t.output({
        hostNetwork,
        hostAliases: [{ ip: '123.45.67.89', hostnames: ['foo', 'bar'] }],
        containers: [sh('cat /etc/hosts')],
      });
      expect(log).to.match(
        hostNetwork ? /^# Kubernetes-managed hosts file \(host network\)\.\n/ : /^# Kubernetes-managed hosts file\.\n/,
      );
      expect(log).to.match(/\n123\.45\.67\.89\tfoo\tbar\n$/);
    });
  }

  it('a hosts file that the pod mounts is left alone', async (t) => {
    await t.configMap('c', { hosts: 'mine' });
    const volumeMounts = [mount('c', '/etc/hosts', { subPath: 'hosts' })];
    expect(
      (
        await t.output({
          volumes: [{ name: 'c', configMap: { name: 'c' } }],
          containers: [sh('cat /etc/hosts', { volumeMounts })],
        })
      ).log,
    ).to.equal('mine');
  });

  it("the security context gives the user, the root's mode and no escalation", async (t) => {
    const script =
      'echo $(id -u) $(touch /file 2>/dev/null && echo writable || echo read-only) ' +
      '$(grep NoNewPrivs /proc/1/status | cut -f2)';
    const contexts = {
      nobody: { runAsUser: 65534, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true },
      root: { runAsUser: 0, privileged: false, readOnlyRootFilesystem: false },
      locked: { readOnlyRootFilesystem: true },
    };
    const { logs } = await t.run({
      containers: Object.entries(contexts).map(([name, securityContext]) => sh(script, { name, securityContext })),
    });
    expect(logs).to.eql({ nobody: '65534 read-only 1\n', root: '0 writable 0\n', locked: '0 read-only 0\n' });
  });

  it('an unprivileged container cannot administer even its own host name', async (t) => {
    expect(await t.output({ containers: [sh('hostname other')] }))
      .to.include({ phase: 'Failed' })
      .and.have.property('log')
      .that.includes('not permitted');
  });

  it('exec probes: failures and timeouts count, and a startup probe has its own grace', async (t) => {
    const probe = (script, rest) => ({
      ...exec(script),
      periodSeconds: 1,
      timeoutSeconds: 30,
      failureThreshold: 1,
      ...rest,
    });
    const once = (name, probes) =>
      working(`[ -f /work/${name} ] && touch /again; touch /work/${name}; ${IDLE}`, { name, ...probes });
    await t.pod({
      ...WORK,
      restartPolicy: 'Always',
      terminationGracePeriodSeconds: 500,
      containers: [
        once('failing', { livenessProbe: probe('test -f /again', { failureThreshold: 2 }) }),
        once('slow', { livenessProbe: probe('sleep 600', { timeoutSeconds: 1, periodSeconds: 3 }) }),
        once('passing', { livenessProbe: probe('true', { periodSeconds: 2 }) }),
        once('unready', { readinessProbe: probe('sleep 600', { timeoutSeconds: 1, periodSeconds: 5 }) }),
        sh('sleep 1000', { name: 'deaf', startupProbe: probe('false', { terminationGracePeriodSeconds: 1 }) }),
      ],
    });
    const pod = await t.wait((seen) =>
      ['failing', 'slow', 'deaf'].every((name) => statusOf(seen, name)?.restartCount > 0),
    );
    expect([
      statusOf(pod, 'passing').restartCount,
      statusOf(pod, 'unready').ready,
      statusOf(pod, 'deaf').lastState.terminated.exitCode,
    ]).to.eql([0, false, 137]);
    await until("the timeout's event", async () =>
      (await t.events()).some(({ message }) => message === 'Readiness probe failed: command timed out after 1s'),
    );
  });

  it('a pod for another OS, and a privileged one, are rejected', async (t) => {
    await t.pod({ os: { name: 'windows' }, containers: [sh('true')] });
    await t.pod({ containers: [sh('true', { securityContext: { privileged: true } })] }, { name: 'privileged' });
    expect((await t.wait(ended)).status).to.include({ phase: 'Failed', reason: 'PodOSNotSupported' });
    expect((await t.wait(ended, 'privileged')).status.message).to.include('privileged');
  });
});
