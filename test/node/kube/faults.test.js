import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { install } from '@sinonjs/fake-timers';
import { expect } from 'chai';
import { KubeClient } from 'podferry';
import { EventRecorder } from '#lib/node/kube/events.js';
import { recordingLogger } from '../reliability/harness.js';
import { tempDir, until } from '../../support/index.js';

const SERVER = 'https://127.0.0.1:1';
const EVENTS = '/api/v1/namespaces/ns/events';
const POD = { metadata: { namespace: 'ns', name: 'p', uid: 'u' }, spec: {} };
const TROUBLE = { type: 'Warning', reason: 'Trouble', message: 'm' };

describe('faults that a real API server does not give', () => {
  let nock, client, recorder, logger;

  before(async () => {
    // Importing nock patches node:http for the whole run, so it is on only here.
    nock = (await import('nock')).default;
    if (!nock.isActive()) nock.activate();
  });

  after(() => nock.restore());

  beforeEach(async () => {
    const kubeconfig = join(await tempDir(), 'kubeconfig');
    const config = {
      clusters: [{ name: 'c', cluster: { server: SERVER } }],
      contexts: [{ name: 'c', context: { cluster: 'c' } }],
      'current-context': 'c',
    };
    await writeFile(kubeconfig, JSON.stringify(config));
    client = new KubeClient({ kubeconfig });
    logger = recordingLogger();
    recorder = new EventRecorder(client, 'n', logger);
  });

  afterEach(async () => {
    await recorder.stop();
    client.close();
    nock.cleanAll();
  });

  it('a reply that is cut short is an error that does not quote it', async () => {
    nock(SERVER).get('/secret').reply(200, '{"data": {"k": "hunter2');
    expect(await client.get('/secret').catch((error) => error.message)).to.equal(
      'the API server sent something that is not JSON',
    );
  });

  it("a gateway's own error page keeps its status", async () => {
    nock(SERVER).get('/x').reply(502, '<h1>Bad Gateway</h1>');
    expect(await client.get('/x').catch((error) => error)).to.include({
      status: 502,
      message: 'the API server answered 502: <h1>Bad Gateway</h1>',
    });
  });

  it('a denial is a passing fault only from a server that has just come back', async () => {
    const down = Object.assign(new Error('connect ECONNREFUSED'), { code: 'ECONNREFUSED' });
    nock(SERVER).get('/x').reply(403, {}).get('/x').replyWithError(down).get('/x').times(2).reply(403, {});
    const statusOfCall = () => client.get('/x').catch(({ status }) => status);
    expect([await statusOfCall(), await statusOfCall(), await statusOfCall()]).to.eql([403, undefined, 503]);
    const clock = install({ toFake: ['performance'] });
    clock.tick(24 * 3600_000);
    expect(await statusOfCall().finally(() => clock.uninstall())).to.equal(403);
  });

  it('repeats of an event are merged, and outlast a failed write', async () => {
    const scope = nock(SERVER)
      .post(EVENTS)
      .reply(500)
      .post(EVENTS, ({ count, reason }) => count === 3 && reason === 'Trouble')
      .reply(201, {});
    for (let times = 0; times < 3; times += 1) recorder.onPod(POD, TROUBLE);
    recorder.start();
    await until('both writes', () => scope.isDone());
    expect(logger.lines).to.be.empty;
  });

  it('an event that is refused goes to the log instead', async () => {
    nock(SERVER)
      .post(EVENTS)
      .reply(403, { message: 'cannot create resource "events" in API group "" in the namespace "ns"' });
    recorder.onPod(POD, TROUBLE);
    recorder.start();
    expect(await until('the entry', () => logger.lines[0]))
      .to.contain('Trouble')
      .and.contain('add the rule');
  });
});
