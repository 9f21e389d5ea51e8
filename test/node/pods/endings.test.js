import { expect } from 'chai';
import { ended, main, sh, together, until } from '../../support/index.js';
import { exited, running } from '../reliability/backend.js';
import { asNodeIdentity, condition, IDLER, withNode } from '../reliability/harness.js';

const TIME_LIMIT = { reason: 'TimeLimit', message: 'the job reached its time limit', disruption: true };
const REJECTED = { reason: 'SubmissionRejected', message: 'invalid partition' };

async function statusColumn(t, name) {
  const { stdout } = await t.kubectl(['get', 'pod', name, '--no-headers']);
  return stdout.split(/\s+/)[2];
}

describe('clients understand how a pod ended', () => {
  const it = together();

  it(
    'from the STATUS column, with true exit codes and one event',
    withNode(async (rig) => {
      const { t, backend } = rig;
      const reports = {
        timed: { containers: [exited(0)], failure: TIME_LIMIT },
        rejected: { waiting: REJECTED, failure: REJECTED },
        init: { failure: REJECTED },
      };
      backend.firstReport = ({ name }) => reports[name] ?? { containers: [running()] };
      const seen = {};
      for (const name of Object.keys(reports)) {
        await t.pod({ ...IDLER, initContainers: name === 'init' ? [sh('true', { name: 'first' })] : [] }, { name });
        const pod = await t.wait(ended, name);
        const { exitCode } = main(pod).state.terminated ?? {};
        seen[name] = [await statusColumn(t, name), exitCode, condition(pod, 'DisruptionTarget')?.reason];
      }
      expect(seen).to.deep.equal({
        timed: ['TimeLimit', 0, 'TimeLimit'],
        rejected: ['SubmissionRejected', 128, undefined],
        init: ['Init:SubmissionRejected', undefined, undefined],
      });
      await rig.runPod();
      const eventsOn = async (name) => (await t.events()).filter(({ involvedObject }) => involvedObject.name === name);
      await until('the later events', async () => (await eventsOn('p')).length);
      const said = (await eventsOn('rejected')).map(({ type, reason, count }) => [type, reason, count]);
      expect(said).to.deep.equal([['Warning', 'SubmissionRejected', 1]]);
    }),
  );

  it(
    "so that a Job's podFailurePolicy resumes a disrupted pod",
    withNode(async ({ t, backend }) => {
      const path = `/apis/batch/v1/namespaces/${t.name}/jobs`;
      const podFailurePolicy = { rules: [{ action: 'Ignore', onPodConditions: [{ type: 'DisruptionTarget' }] }] };
      const spec = { backoffLimit: 0, podFailurePolicy, template: { spec: t.spec(IDLER) } };
      const longAgo = { exitCode: 143, finishedAt: '2020-01-01T00:00:00Z' };
      const disrupted = { containers: [{ name: 'main', state: { terminated: longAgo } }], failure: TIME_LIMIT };
      backend.firstReport = () => (backend.started.length === 1 ? disrupted : { containers: [exited(0)] });
      await t.api('POST', path, { metadata: { name: 'j' }, spec });
      await until('the Job to succeed', async () => (await t.api('GET', `${path}/j`)).status.succeeded);
      expect(backend.started).to.have.length(2);
    }),
  );

  it(
    "and find the job's details in annotations, which the pod itself can read, under a node identity too",
    withNode({ identity: asNodeIdentity }, async (rig) => {
      const { t, backend } = rig;
      const item = { path: 'job', fieldRef: { fieldPath: "metadata.annotations['podferry/job-id']" } };
      backend.firstReport = () => ({ containers: [running()], details: { 'job-id': '7', partition: 'gpu' } });
      const { metadata } = await rig.runPod({
        volumes: [{ name: 'v', downwardAPI: { items: [item] } }],
        containers: [sh('true', { volumeMounts: [{ name: 'v', mountPath: '/v' }] })],
      });
      expect(metadata.annotations).to.deep.equal({ 'podferry/job-id': '7', 'podferry/partition': 'gpu' });
      const filesOf = ([, { volumes }]) =>
        volumes.flatMap(({ files }) => files.map(({ data }) => `${Buffer.from(data)}`));
      await until('the file', () => backend.asked('updatePod').flatMap(filesOf).includes('7'));
      expect((await t.kubectl(['describe', 'pod', 'p'])).stdout).to.contain('podferry/partition: gpu');
    }),
  );

  it(
    'even where a policy forbids those annotations',
    withNode(async (rig) => {
      rig.proxy.on(/^PATCH .*status$/, (call) => call.body.includes('job-id') && call.reply(403));
      rig.backend.firstReport = () => ({ containers: [exited(0)], details: { 'job-id': '7' } });
      await rig.t.pod(IDLER);
      expect((await rig.t.wait(ended)).status.phase).to.equal('Succeeded');
    }),
  );
});
