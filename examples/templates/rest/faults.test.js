import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { afterEach, describe, it } from 'mocha';
import nock from 'nock';
import { buildContext, buildPod } from 'podferry/testing';
import createProvider from '../dist/index.js';

const URL = 'https://jobs.invalid';
const labels = { namespace: 'default', pod: 'p', container: 'main' };

describe('the provider, when the service has faults,', () => {
  const provider = createProvider({ url: URL, token: 'the-token', retries: 1 });
  const pod = buildPod({ containers: [{ command: ['true'], env: { PASSWORD: 'the-password' } }] });
  const jobPath = new RegExp(`/jobs/${pod.uid}$`);
  afterEach(() => nock.cleanAll());

  it('repeats a create under the same id', async () => {
    const service = nock(URL).put(jobPath).reply(503).put(jobPath).reply(201);
    await provider.createPod(pod, buildContext());
    service.done();
  });

  it('fails a pod that can never run, with the reason', async () => {
    nock(URL).put(jobPath).reply(422, { message: 'no such image' });
    await assert.rejects(provider.createPod(pod, buildContext()), { code: 'Rejected', message: /no such image/ });
  });

  it('leaves an outage to the node, in an error that holds no secret', async () => {
    nock(URL).put(jobPath).twice().replyWithError('connection reset');
    const error = await provider.createPod(pod, buildContext()).catch((thrown) => thrown);
    assert.match(error.message, /cannot reach the job service/);
    assert.equal(error.code, undefined);
    assert.doesNotMatch(inspect(error, { depth: 10 }), /the-token|the-password/);
  });

  it('never takes a failure for an empty list', async () => {
    nock(URL).get(/jobs$/).reply(404).get(/jobs$/).reply(200, '<html>Please log in</html>');
    await assert.rejects(provider.listPods(buildContext()), /answered 404/);
    await assert.rejects(provider.listPods(buildContext()), /other than a list of jobs/);
  });

  it('fails a job that the service ended, and keeps one whose state it does not know', async () => {
    const jobs = [
      { id: 'a', labels, state: 'ended', error: 'the machine failed' },
      { id: 'b', labels, state: 'migrating' },
    ];
    nock(URL).get(/jobs$/).reply(200, { jobs });
    const [failed, moving] = await provider.listPods(buildContext());
    assert.equal(failed.failure.message, 'the machine failed');
    assert.equal(moving.unknown, true);
  });
});
