import { CoreV1Api, KubeConfig } from '@kubernetes/client-node';
import { expect } from 'chai';
import { KubeClient, LeaseController, NodeController, ProviderError, VirtualNode } from 'podferry';
import { ended, main, ready, sh, together, until, waitingFor } from '../../support/index.js';
import { exited, running } from '../reliability/backend.js';
import { IDLER, outage, withNode } from '../reliability/harness.js';

const withState = (state, rest) => ({ containers: [{ name: 'main', state, ...rest }] });
const linesWith = ({ logger }, text) => logger.lines.filter((line) => line.includes(text));

describe("a plugin's mistakes", () => {
  const it = together();

  for (const [how, hooks] of [
    ['listed', ['features']],
    ['pushed', undefined],
  ]) {
    it(
      `in reports that are ${how} give one warning on that pod, and hold up no other`,
      withNode({ hooks }, async (rig) => {
        const { t, backend } = rig;
        const mistakes = {
          text: [withState('running'), /containers\[0\]\.state: expected exactly one of waiting, running/],
          code: [withState({ terminated: { exitCode: '0' } }), /terminated\.exitCode: expected number/],
          empty: [withState({ terminated: {} }), /terminated\.exitCode: is required/],
          count: [withState({ running: {} }, { restartCount: '2' }), /restartCount: expected number/],
          name: [{ containers: [running('mian')] }, /"mian" is not a container of the pod; did you mean "main"/],
          init: [{ containers: [exited(0)] }, /expected the init container "first" too/],
        };
        const nulls = { ...withState({ running: {}, terminated: null, waiting: null }), failure: null, done: null };
        backend.firstReport = ({ name }) => mistakes[name]?.[0] ?? nulls;
        for (const name of Object.keys(mistakes)) {
          await t.pod({ ...IDLER, initContainers: name === 'init' ? [sh('true', { name: 'first' })] : [] }, { name });
        }
        await rig.runPod();
        const warnings = async () => (await t.events()).filter(({ reason }) => reason === 'InvalidReport');
        await until('the warnings', async () => (await warnings()).length >= 6);
        await rig.settle();
        for (const { involvedObject, message, count } of await warnings()) {
          expect(message).to.match(mistakes[involvedObject.name][1]);
          expect(count).to.equal(1);
        }
        expect([(await warnings()).length, outage(await rig.node()).status]).to.deep.equal([6, 'False']);
      }),
    );
  }

  it(
    'in the list of features, or in a report without a pod, are named on the Node',
    withNode(async (rig) => {
      rig.backend.honoured.push('file');
      rig.backend.say('none', { containers: [] });
      await rig.restart();
      expect((await rig.nodeEvent('InvalidFeature')).message).to.contain('"file" is unknown; did you mean "files"?');
      expect((await rig.nodeEvent('InvalidReport')).message).to.contain('uid: is required');
      await rig.runPod();
    }),
  );

  it(
    'that a hook throws are logged once, with stack and causes, whatever their type',
    withNode(async (rig) => {
      const { t, backend } = rig;
      const thrown = {
        p: new TypeError('fetch failed', { cause: new Error('connect ECONNREFUSED') }),
        object: { status: 400, token: 'hunter2' },
      };
      backend.before.createPod = ({ name }) => Promise.reject(thrown[name]);
      await Promise.all(Object.keys(thrown).map((name) => t.pod(IDLER, { name })));
      const messageOn = async (name) => main(await t.wait(waitingFor('ProviderError'), name)).state.waiting.message;
      expect(await messageOn('p')).to.equal('fetch failed: connect ECONNREFUSED');
      expect(await messageOn('object')).to.contain('"status":400');
      await until('retries', () => backend.asked('createPod').length >= 6);
      const lines = linesWith(rig, 'a call to the provider failed');
      expect(lines).to.have.length(2);
      expect(lines.find((line) => line.includes('TypeError'))).to.match(
        /mistakes\.test\.js.*Caused by: Error: connect/,
      );
      expect(rig.logger.lines.join()).to.not.contain('hunter2');
    }),
  );

  it(
    'do not make a Deployment start pod after pod',
    withNode({ hooks: [] }, async (rig) => {
      const { t, backend } = rig;
      const matchLabels = { app: 'failing' };
      const sets = `/apis/apps/v1/namespaces/${t.name}/replicasets`;
      const template = { metadata: { labels: matchLabels }, spec: t.spec({ ...IDLER, restartPolicy: 'Always' }) };
      backend.firstReport = () => ({ containers: [exited(1)] });
      await t.api('POST', sets, { metadata: { name: 'failing' }, spec: { selector: { matchLabels }, template } });
      const { involvedObject, message } = await t.event('CrashLoopBackOff');
      expect(message).to.match(/^back-off \d+s/);
      await t.wait(waitingFor('CrashLoopBackOff'), involvedObject.name);
      expect(backend.started.length).to.be.at.most(2);
      await t.api('DELETE', `${sets}/failing`);
    }),
  );

  it('in settings are refused with the likely meaning', () => {
    const provider = { createPod() {}, deletePod() {}, listPods() {} };
    const node = (settings) => () => new VirtualNode({ name: 'n', provider, ...settings });
    expect(node({ namespaces: null })).to.throw('namespaces: expected a list of at least one namespace');
    expect(node({ labels: { site: 'North Campus' } })).to.throw('did you mean North-Campus?');
    expect(node({ labels: { 'my site': 'a' } })).to.throw(/labels\.my site: expected a key/);
    expect(node({ taints: [{ key: 'a b', effect: 'NoSchedule' }] })).to.throw('taints[0].key: expected a key');
    expect(node({ capacity: { memory: 64 } })).to.throw('did you mean 64Mi or 64Gi?');
    expect(node({ podApiServer: { host: '127.0.0.1:6443' } })).to.throw('set the port to 6443');
    expect(node({ address: 'https://node' })).to.throw('address: expected a host name');
    expect(node({ loger: console })).to.throw('did you mean "logger"?');
    expect(node({ amendPod: true })).to.throw('amendPod: expected a function');
    expect(node({ kubeconfig: 'users:\n- token: hunter2' })).to.throw(/^(?![^]*hunter2).*not its text/);
    const client = new KubeClient();
    expect(() => new LeaseController({ client, name: 'n', durationSecond: 5 })).to.throw(
      'did you mean "durationSeconds"?',
    );
    expect(() => new NodeController({ client, name: 'n', lables: {} })).to.throw('did you mean "labels"?');
    expect(() => new NodeController({ client: {}, name: 'n' })).to.throw(/client: expected a KubeClient/);
  });
});

describe('a plugin in the same process', () => {
  const it = together();

  it(
    "gives its node a KubeConfig, and reaches the node's typed APIs",
    withNode({ started: false }, async (rig) => {
      const kubeconfig = new KubeConfig();
      kubeconfig.loadFromFile(rig.cluster.kubeconfig);
      await rig.t.configMap('site', { queue: 'short' });
      let read;
      rig.backend.before.createPod = async ({ namespace }, { client }) => {
        const core = await client.api(CoreV1Api);
        read = await core.readNamespacedConfigMap({ namespace, name: 'site' });
      };
      await rig.start({ kubeconfig });
      await rig.runPod();
      expect(read.data).to.deep.equal({ queue: 'short' });
    }),
  );

  it(
    "finds each pod's milestones and each refusal in the log, at info",
    withNode(async (rig) => {
      const { t, backend } = rig;
      backend.before.createPod = ({ name }) =>
        name === 'refused' && Promise.reject(new ProviderError('Rejected', 'no'));
      await Promise.all([t.pod(IDLER), t.pod(IDLER, { name: 'refused' })]);
      await Promise.all([t.wait(ready), t.wait(ended, 'refused')]);
      await t.remove('pods', 'p');
      await t.gone();
      const messagesOn = (name) => linesWith(rig, `"${t.name}/${name}"`).map((line) => line.replace(/ \{.*/, ''));
      expect(messagesOn('refused')).to.deep.equal(['info: a pod was refused']);
      expect(messagesOn('p')).to.have.members(
        ['was handed over', 'is running', 'is being stopped', 'ended', 'was removed from the backend'].map(
          (what) => `info: a pod ${what}`,
        ),
      );
    }),
  );
});
