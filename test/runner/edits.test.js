import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { IDLE, sh, together } from '../support/index.js';
import { at, emptyDir, inApptainer, onHost, resolvedPod, trials } from './harness.js';

const MIB = 1024 * 1024;
const UP = `trap "exit 0" TERM; echo up; ${IDLE}`;

/** Hands over an edited container, as the node does. */
function setImage({ directory, pod }, name, image) {
  const container = [...pod.initContainers, ...pod.containers].find((each) => each.name === name);
  return directory.update({ volumes: [], containers: [{ ...container, image }] });
}

/** Changes one container's image in the plan, as the executor does after a pull. */
async function finishPull({ directory }, name, image) {
  const plan = JSON.parse(readFileSync(join(directory.path, 'plan.json'), 'utf8'));
  plan.launcher.images[name] = { ...plan.launcher.images.main, ...image };
  await directory.writePlan(plan);
}

describe("the runner, with a pod's edits, rules and limits", () => {
  const { start, run } = trials(onHost);
  const it = together(6);
  const pulled = { launcher: inApptainer, settings: { image: { reference: sh('').image } } };

  it('stops a container whose image is changed, and runs it anew once that is pulled, even under Never', async () => {
    const trial = await start({ containers: [sh(`[ -z "$BUILD" ] || exec echo $BUILD; ${UP}`)] }, pulled);
    await trial.logged(/up/);
    await setImage(trial, 'main', 'next');
    expect(await trial.container(({ state }) => state.waiting)).to.nested.include({ 'lastTermination.exitCode': 0 });
    await finishPull(trial, 'main', { reference: 'next', id: 'sha256:2', env: ['PATH=/bin', 'BUILD=2'] });
    const { containers, logs } = await trial.done();
    expect(containers[0]).to.include({ image: 'next', imageID: 'sha256:2', restartCount: 1 });
    expect(logs.main).to.equal('2\n');
  });

  it('ends a back-off for a new image, and warns of one for a container that has finished', async () => {
    const containers = [sh('exit 1'), sh('true', { name: 'once' })];
    const trial = await start({ restartPolicy: 'OnFailure', containers });
    await trial.container(({ state }) => state.waiting?.reason === 'CrashLoopBackOff');
    await trial.container(({ state }) => state.terminated, 'once');
    await Promise.all(['main', 'once'].map((name) => setImage(trial, name, 'next')));
    const { state } = await trial.container(({ image, state }) => image === 'next' && state.waiting);
    expect(state.waiting.message).to.match(/^back-off 10s/);
    expect((await trial.event('ImageChangeIgnored')).container).to.equal('once');
  });

  it('runs each ephemeral container once, and ends without waiting for one', async () => {
    const trial = await start({ restartPolicy: 'Always', containers: [sh(UP)] });
    await trial.logged(/up/);
    const added = resolvedPod({ containers: [sh('echo seen; exit 4', { name: 'brief' }), sh(UP, { name: 'shell' })] });
    const pod = { ...trial.pod.pod, spec: { ...trial.pod.pod.spec, ephemeralContainers: added.pod.spec.containers } };
    await trial.directory.update({ volumes: [], containers: [], ephemeralContainers: added.containers, pod });
    await trial.container(({ state }) => state.terminated, 'brief');
    await Promise.all([trial.logged(/up/, 'shell'), trial.running('shell')]);
    expect((await trial.exec(['echo', 'inside'], { name: 'shell' })).stdout).to.equal('inside\n');
    await trial.directory.stop(30);
    const { containers, ends, logs } = await trial.done();
    expect([ends.brief.exitCode, logs.brief, ends.shell.exitCode]).to.eql([4, 'seen\n', 0]);
    expect(containers.map(({ restartCount }) => restartCount)).to.eql([0, 0, 0]);
  });

  it("restarts by a container's own rules and policy, before the pod's", async () => {
    const restartOn = (operator, ...values) => ({
      restartPolicy: 'Never',
      restartPolicyRules: [{ action: 'Restart', exitCodes: { operator, values } }],
    });
    const twice = (name, first, second, rest) =>
      sh(`[ -e ../${name} ] && exit ${second}; touch ../${name}; exit ${first}`, { name, ...rest });
    const { containers } = await run({
      restartPolicy: 'Always',
      initContainers: [twice('init', 42, 0, restartOn('In', 42))],
      containers: [
        twice('never', 1, 9, { restartPolicy: 'Never' }),
        twice('on-failure', 1, 0, { restartPolicy: 'OnFailure' }),
        twice('in', 42, 5, restartOn('In', 42)),
        twice('not-in', 0, 7, restartOn('NotIn', 7)),
      ],
    });
    const seen = containers.map(({ name, state, restartCount }) => [name, [restartCount, state.terminated.exitCode]]);
    expect(Object.fromEntries(seen)).to.eql({
      init: [1, 0],
      never: [0, 1],
      'on-failure': [1, 0],
      in: [1, 5],
      'not-in': [1, 7],
    });
  });

  it("stops a container with its own signal, or else its image's", async () => {
    const script = 'trap "exit 3" QUIT; trap "exit 10" USR1; echo up; while :; do sleep 0.1; done';
    const containers = [sh(script), sh(script, { name: 'own', lifecycle: { stopSignal: 'SIGUSR1' } })];
    const trial = await start({ containers }, { launcher: inApptainer, settings: { image: { stopSignal: 'quit' } } });
    await Promise.all(['main', 'own'].map((name) => trial.logged(/up/, name)));
    await trial.directory.stop(60);
    expect((await trial.done()).ends).to.nested.include({ 'main.exitCode': 3, 'own.exitCode': 10 });
  });

  const fill = (path) => `head -c ${3 * MIB} /dev/zero > ${path}`;
  const limit = (amount) => ({ resources: { limits: { 'ephemeral-storage': amount } } });
  const scratch = { mounts: [at('s', '/s')] };
  for (const [what, container, volume, message] of [
    ['its root', sh(`${fill('/f')}; ${IDLE}`, limit('1Mi')), {}, /^Container main exceeded .* limit "1Mi"/],
    ['its root and volumes', sh(`${fill('/f')}; ${fill('/s/f')}; ${IDLE}`, limit('5Mi')), {}, /^Pod ephemeral/],
    ['its log', sh(`${fill('/dev/stdout')}; ${IDLE}`, limit('1Mi')), {}, /^Container main exceeded/],
    ['an emptyDir', sh(`${fill('/s/f')}; ${IDLE}`), { sizeLimitBytes: MIB }, /^Usage of EmptyDir volume "s"/],
  ]) {
    it(`evicts a pod that writes too much to ${what}`, async () => {
      const spec = { volumes: [{ ...emptyDir('s'), ...volume }], containers: [{ ...container, ...scratch }] };
      const { failure } = await run({ ...spec, restartPolicy: 'Always' }, { launcher: inApptainer });
      expect(failure).to.include({ reason: 'Evicted' }).and.not.have.property('disruption');
      expect(failure.message).to.match(message);
    });
  }

  it('never lets a pod end over its storage limit in silence, and leaves one within it alone', async () => {
    const notices = async (amount) => {
      const { failure, events } = await run({ containers: [sh(fill('/f'), limit(amount))] }, { launcher: inApptainer });
      return [failure, ...events].filter((notice) => /ephemeral storage/.test(notice?.message));
    };
    const [over, within] = await Promise.all(['1Mi', '10Mi'].map(notices));
    expect([over.length, within.length]).to.eql([1, 0]);
  });
});
