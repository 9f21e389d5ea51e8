import { expect } from 'chai';
import fc from 'fast-check';
import { statusPatch } from '#lib/node/pods/status-patch.js';
import { deriveStatus } from '#lib/node/pods/status.js';
import { exited, running } from '../reliability/backend.js';
import { summary } from '../../support/index.js';

const waiting = (name, rest) => ({ name, state: { waiting: { reason: 'CrashLoopBackOff' } }, ...rest });
const crashed = (name) => waiting(name, { lastTermination: { exitCode: 1 } });
const SPEC = {
  initContainers: [{ name: 'side', restartPolicy: 'Always' }, { name: 'init' }],
  containers: [{ name: 'b' }, { name: 'a' }],
};
const INITIALIZED = [running('side'), exited(0, 'init')];
const STOPPED = [exited(143, 'side'), exited(0, 'init')];

function derive(containers, { status, report, spec = SPEC, ...facts } = {}) {
  const pod = { metadata: { uid: 'u', generation: 1 }, spec, status };
  return deriveStatus({
    pod,
    report: { containers, ...report },
    handedOver: true,
    restartPolicy: 'Never',
    followsRestartRules: true,
    hostIP: '::1',
    startTime: 0,
    now: 0,
    ...facts,
  });
}

describe("a pod's status", () => {
  for (const [situation, containers, ...phases] of [
    ['an init container failed', [exited(0, 'side'), exited(1, 'init')], 'Pending', 'Pending', 'Failed'],
    [
      'an init container failed beside a running sidecar',
      [running('side'), exited(1, 'init')],
      'Pending',
      'Pending',
      'Pending',
    ],
    ['one app container never ran', [...INITIALIZED, running('a')], 'Pending', 'Pending', 'Pending'],
    [
      'one app container failed and one runs',
      [...INITIALIZED, exited(1, 'a'), running('b')],
      'Running',
      'Running',
      'Running',
    ],
    ['only a sidecar runs', [...INITIALIZED, exited(0, 'a'), exited(0, 'b')], 'Running', 'Running', 'Running'],
    ['all app containers succeeded', [...STOPPED, exited(0, 'a'), exited(0, 'b')], 'Running', 'Succeeded', 'Succeeded'],
    [
      'one app container failed and one succeeded',
      [...STOPPED, exited(1, 'a'), exited(0, 'b')],
      'Running',
      'Running',
      'Failed',
    ],
  ]) {
    it(`has the kubelet's phase under each restart policy when ${situation}`, () => {
      expect(
        ['Always', 'OnFailure', 'Never'].map((restartPolicy) => derive(containers, { restartPolicy }).phase),
      ).to.deep.equal(phases);
    });
  }

  it("follows a container's own rules, then its own policy, then the pod's", () => {
    const rule = (operator) => [{ action: 'Restart', exitCodes: { operator, values: [42] } }];
    const phaseAfter = (exitCode, own, facts) =>
      derive([exited(exitCode, 'a')], { spec: { containers: [{ name: 'a', ...own }] }, ...facts }).phase;
    const onCode = { restartPolicy: 'Never', restartPolicyRules: rule('In') };
    const onOthers = { restartPolicy: 'Never', restartPolicyRules: rule('NotIn') };
    expect([phaseAfter(42, onCode), phaseAfter(1, onCode)]).to.deep.equal(['Running', 'Failed']);
    expect([phaseAfter(42, onOthers), phaseAfter(0, onOthers)]).to.deep.equal(['Failed', 'Running']);
    expect(phaseAfter(1, { restartPolicy: 'Never' }, { restartPolicy: 'Always' })).to.equal('Failed');
    expect(phaseAfter(1, { restartPolicy: 'OnFailure' })).to.equal('Running');
    expect(phaseAfter(42, onCode, { followsRestartRules: false })).to.equal('Failed');
  });

  it('says which mounts are recursively read-only', () => {
    const mount = (recursiveReadOnly) => ({ name: 'v', mountPath: '/v', readOnly: true, recursiveReadOnly });
    const spec = { containers: [{ name: 'a', volumeMounts: [mount('IfPossible'), mount(undefined)] }] };
    const modesWith = (features) =>
      derive([running('a')], { spec, features }).containerStatuses[0].volumeMounts.map(
        (each) => each.recursiveReadOnly,
      );
    expect(modesWith(['recursiveReadOnly'])).to.deep.equal(['Enabled', 'Disabled']);
    expect(modesWith([])).to.deep.equal(['Disabled', 'Disabled']);
  });

  it('is not Ready until every container and sidecar has started and is ready', () => {
    const containers = [
      { ...running('side'), ready: false },
      exited(0, 'init'),
      { ...running('a'), started: false },
      running('b'),
    ];
    const status = derive(containers);
    expect(status.conditions.find(({ type }) => type === 'Ready').message).to.equal(
      'containers with unready status: [side a]',
    );
    expect(status.containerStatuses.map(({ name }) => name)).to.deep.equal(['a', 'b']);
  });

  it('shows the last exit of a container that was waiting to restart when the pod ended', () => {
    const { containers } = summary({
      status: derive([...STOPPED, crashed('a')], { restartPolicy: 'Always', report: { done: true } }),
    });
    expect([containers.a.exitCode, containers.b.reason]).to.deep.equal([1, 'ContainerStatusUnknown']);
  });

  it('is not taken back by an older report', () => {
    const status = derive([...INITIALIZED, exited(0, 'a'), { ...running('b'), restartCount: 2 }]);
    expect(derive([running('a'), crashed('b')], { status })).to.deep.equal(status);
  });

  it('needs no second write, whenever it is derived again from the same report', () => {
    const time = fc.option(fc.constantFrom('2030-01-01T01:00:00.123+01:00', 'yesterday'), { nil: undefined });
    const end = fc.record({
      exitCode: fc.constantFrom(0, 1),
      message: fc.constantFrom('', 'why'),
      startedAt: time,
      finishedAt: time,
    });
    const state = fc.oneof(
      fc.record({ terminated: end }),
      fc.record({ running: fc.record({ startedAt: time }) }),
      fc.constant({ waiting: {} }),
    );
    const lastTermination = fc.option(end, { nil: undefined });
    const container = (name) => fc.record({ name: fc.constant(name), state, restartCount: fc.nat(2), lastTermination });
    fc.assert(
      fc.property(fc.tuple(...['side', 'init', 'a', 'b'].map(container)), (containers) => {
        const facts = { restartPolicy: 'Always' };
        const status = JSON.parse(JSON.stringify(derive(containers, facts)));
        expect(statusPatch({ metadata: {}, status }, derive(containers, { ...facts, status, now: 5000 }))).to.equal(
          undefined,
        );
      }),
      { seed: 1, numRuns: 500 },
    );
  });
});
