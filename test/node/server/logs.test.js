import { once } from 'node:events';
import { PassThrough, Readable } from 'node:stream';
import { connect } from 'node:tls';
import { expect } from 'chai';
import { ProviderError } from 'podferry';
import { together, until } from '../../support/index.js';
import { recorder } from './clients.js';
import { aborted, RUNNING, startBench, withBench } from './harness.js';

const terminated = { terminated: { exitCode: 1 } };
const waiting = (reason) => ({ state: { waiting: { reason } } });
const echoOptions = { logs: async (_container, options) => Readable.from([JSON.stringify(options)]) };

describe('the logs route', () => {
  const it = together(6);
  let bench;
  before(async () => {
    bench = await startBench();
  });
  after(() => bench.stop());
  const get = (pod, query) => bench.get(bench.path('containerLogs', pod, query));

  /** A pod whose log the test writes, and the signal of the call that reads it. */
  async function livePod(on = bench) {
    const live = { log: new PassThrough() };
    live.pod = await on.pod({ logs: async (_container, _options, { signal }) => Object.assign(live, { signal }).log });
    return live;
  }

  it('picks the run as a kubelet does, or says why there is none', async () => {
    const none = '400 previous terminated container "main" in pod "P" not found';
    const cases = [
      [RUNNING, 0, none],
      [{ ...RUNNING, restartCount: 3, lastState: terminated }, 3, 2],
      [{ state: terminated, restartCount: 3, lastState: terminated }, 3, 2],
      [{ ...waiting('CrashLoopBackOff'), restartCount: 3, lastState: terminated }, 3, 3],
      [waiting('ContainerCreating'), '400 container "main" in pod "P" is waiting to start: ContainerCreating', none],
      [waiting('ErrImagePull'), '400 container "main" in pod "P" is waiting to start: image can\'t be pulled', none],
      [
        waiting('ImagePullBackOff'),
        '400 container "main" in pod "P" is waiting to start: trying and failing to pull image',
        none,
      ],
      [null, '400 container "main" in pod "P" is not available', none, 'Failed'],
    ];
    for (const [container, latest, previous, phase] of cases) {
      const pod = await bench.pod(echoOptions, container, phase);
      const seen = await Promise.all(
        ['', 'previous=true'].map(async (query) => {
          const { status, body } = await get(pod, query);
          return status === 200 ? JSON.parse(body).attempt : `${status} ${body.replace(pod, 'P')}`;
        }),
      );
      expect(seen).to.eql([latest, previous]);
    }
  });

  it("passes on kubectl's options, with --since as a time", async () => {
    const pod = await bench.pod(echoOptions);
    const began = Date.now();
    const { sinceTime, ...options } = JSON.parse(
      await bench.t.logs('main', ['-f', '--timestamps', '--tail=0', '--since=1h'], pod),
    );
    expect(options).to.eql({ attempt: 0, previous: false, follow: true, timestamps: true, tailLines: 0 });
    expect(Date.parse(sinceTime) + 3_600_000).to.be.within(began, Date.now());
    expect(JSON.parse((await get(pod, 'sinceTime=2024-01-01T00:00:00Z')).body).sinceTime).to.equal(
      '2024-01-01T00:00:00Z',
    );
  });

  it('refuses bad options and unknown names', async () => {
    const pod = await bench.pod(echoOptions);
    const bad = {
      'tailLines=x': 400,
      'sinceTime=today': 400,
      'tailLines=-1': 422,
      'limitBytes=0': 422,
      'sinceSeconds=1&sinceTime=2024-01-01T00:00:00Z': 422,
    };
    for (const [query, status] of Object.entries(bad)) expect((await get(pod, query)).status, query).to.equal(status);
    expect(await get('absent')).to.eql({ status: 404, body: 'pod "absent" does not exist' });
    expect(await bench.get(`/containerLogs/${bench.t.name}/${pod}/other`)).to.eql({
      status: 404,
      body: `container "other" not found in pod "${pod}"`,
    });
  });

  it('ends a follow at limitBytes, and frees the source', async () => {
    const { pod, log } = await livePod();
    log.write('0123456789');
    expect(await get(pod, 'follow=true&limitBytes=4')).to.eql({ status: 200, body: '0123' });
    expect(log.destroyed).to.equal(true);
  });

  it('sends each line of a follow as it comes, and frees the source when kubectl is killed', async () => {
    const live = await livePod();
    const child = bench.t.spawn(['logs', '-f', live.pod]);
    const seen = child.stdout.pipe(recorder());
    for (const line of ['one\n', 'two\n']) await (live.log.write(line), seen.match(new RegExp(line)));
    child.kill('SIGKILL');
    await aborted(live.signal);
    await until('the source to be destroyed', () => live.log.destroyed);
  });

  it('does not let a log that broke look whole', async () => {
    const pod = await bench.pod({
      logs: async () =>
        Readable.from(
          (async function* () {
            yield 'first\n';
            throw new Error('the disk went away');
          })(),
        ),
    });
    expect((await bench.t.kubectl(['logs', pod])).stdout).to.equal(
      'first\n\npodferry: the log was cut short: the disk went away\n',
    );
    expect(await get(pod).catch(({ code }) => code)).to.equal('ECONNRESET');
  });

  it("shows the user the provider's errors", async () => {
    for (const [error, text] of [
      [new ProviderError('NotFound', 'the log was purged'), 'the log was purged'],
      [new ProviderError('NotSupported', 'too old'), 'does not support logs: too old'],
      [new Error('the executor is down'), 'the executor is down'],
    ]) {
      const { code, stderr } = await bench.t.kubectl(['logs', await bench.pod({ logs: () => Promise.reject(error) })]);
      expect({ code, said: stderr.includes(text) }, stderr).to.eql({ code: 1, said: true });
    }
  });

  it('lets a follow be quiet for longer than any other limit, and says so when the node stops', () =>
    withBench({ streamIdleSeconds: 0.1 }, async (own) => {
      const { pod, log } = await livePod(own);
      const { reply } = await own.open(own.path('containerLogs', pod, 'follow=true'));
      const seen = reply.on('error', () => undefined).pipe(recorder());
      // A caller that never finishes its request is cut off by the longest timeout that the server has.
      const silent = connect({ host: '127.0.0.1', port: own.port, rejectUnauthorized: false });
      silent.write('GET /pods HTTP/1.1\r\n');
      await once(silent.resume(), 'close');
      log.write('still here\n');
      await seen.match(/still here/);
      await own.server.stop();
      await seen.match(/cut short: the node is shutting down/);
    }));
});
