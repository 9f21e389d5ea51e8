import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { inspect } from 'node:util';
import { expect } from 'chai';
import { serveProvider } from 'podferry';
import { silentLogger } from '#lib/common/logger.js';
import createProvider, { doctor } from '#lib/interlink/module.js';
import {
  closer,
  context,
  failureOf,
  filesVolume,
  LOG_OPTIONS,
  providerWith,
  resolvedPod,
  startHttp,
} from '../link/link.js';
import { tempDir, until } from '../support/index.js';
import { startBackend } from './backend.js';
import { captured } from './fixtures.js';

const QUICK = { pollSeconds: 0.02, statusCacheSeconds: 0.2 };

/** A pod made after the provider started, and so one that it cannot have sent before. */
function newPod(uid, ...rest) {
  const pod = resolvedPod(uid, ...rest);
  pod.pod.metadata.creationTimestamp = new Date(Date.now() + 5000).toISOString();
  return pod;
}

/** The pod of the captured creates, as the resolver gives it. */
function capturedPod({ metadata, spec }) {
  const file = (path, data, mode = 0o644) => ({ path, data: Buffer.from(data), mode });
  const [main] = spec.containers;
  const api = spec.volumes.at(-1).name;
  const volumes = Object.entries({
    db: [file('password', "made-up $(X) it's")],
    conf: [file('deep/hi', 'hello\n'), file('blob', [0, 255, 10], 0o600)],
    info: [file('name', 'files')],
    [api]: [file('token', 'made-up-token'), file('ca.crt', 'made-up-ca'), file('namespace', metadata.namespace)],
  }).map(([name, files]) => ({ kind: 'files', name, files }));
  const mounts = main.volumeMounts
    .filter(({ name }) => name !== 'conf-2')
    .map(({ name, mountPath, ...rest }) => ({ volume: name.replace('db-2', 'db'), path: mountPath, ...rest }));
  const env = Object.fromEntries(main.env.map(({ name, value }) => [name, value]));
  const { uid, namespace, name } = metadata;
  const rest = {
    namespace,
    name,
    pod: { metadata, spec },
    volumes: [...volumes, { kind: 'emptyDir', name: 'scratch', memory: false }],
  };
  return resolvedPod(uid, rest, { image: main.image, command: main.command, args: main.args, env, mounts });
}

describe('the interLink provider', () => {
  const later = closer();
  const connect = (options) => later(createProvider({ ...QUICK, ...options }, silentLogger));
  const stateIn = (provider, pod, kind, handedOver = []) =>
    until(`${pod.uid} to be ${kind}`, async () => {
      const report = (await provider.listPods(context({ handedOver })).catch(() => [])).find(
        ({ uid }) => uid === pod.uid,
      );
      return (kind === 'unknown' ? report?.unknown : report?.containers.at(-1)?.state[kind]) && report;
    });

  for (const name of ['slurm-plugin', 'api-server-slurm-plugin', 'sdk-plugin', 'api-server-sdk-plugin']) {
    it(`runs a pod against the replies captured from ${name}`, async () => {
      const replies = captured(name);
      const pod = capturedPod(replies.create.request.pod);
      const now = { status: 'unknown', delete: 'delete' };
      let sent;
      const { url } = later(
        await startHttp(({ method, url: path }, response, body) => {
          if (path === '/updateCache') return response.end();
          if (path === '/create') sent = JSON.parse(body);
          const exchange =
            replies[
              {
                '/create': 'create',
                '/getLogs': 'logs',
                '/delete': now.delete,
                '/status': body !== '[]' && now.status,
              }[path] || 'ping'
            ];
          if (exchange.status === 0) response.destroy();
          else
            response
              .writeHead(exchange.method === method && exchange.path === path ? exchange.status : 405)
              .end(exchange.reply);
        }),
      );
      const options = {
        url,
        peer: name.startsWith('api') ? 'api-server' : 'plugin',
        capacity: { cpu: 1, 'example.com/x': 2 },
      };
      const provider = connect(options);
      const capacity = name.includes('slurm') ? { cpu: '128', memory: '400Gi', pods: '10000' } : { cpu: '1' };
      expect(await provider.nodeStatus(context())).to.deep.equal({ capacity: { 'example.com/x': '2', ...capacity } });
      pod.pod.metadata.creationTimestamp = undefined;
      sent = undefined;
      await provider.createPod(pod, context());
      const comparable = ({ pod: { spec }, ...rest }) => ({ spec, ...rest });
      expect(comparable(sent)).to.deep.equal(comparable(replies.create.request));
      await stateIn(provider, pod, 'unknown');
      now.status = 'ended';
      const report = await stateIn(provider, pod, 'terminated');
      expect(report.containers[0].state.terminated.exitCode).to.equal(3);
      expect(report.id).to.match(/^interLink job \d+$/);
      expect(await text(await provider.logs(pod, 'main', LOG_OPTIONS, context()))).to.include('hello\n 00 ff 0a');
      await provider.deletePod(pod, context());
      expect(await provider.listPods(context({ handedOver: [pod] }))).to.deep.equal([]);
      Object.assign(now, { status: 'unknown', delete: 'deleteUnknown' });
      await connect(options).deletePod(pod, context());
    });
  }

  for (const kind of ['slurm', 'sdk']) {
    for (const relay of [false, true]) {
      describe(`with a ${kind} plugin${relay ? ' behind an API server' : ''}`, () => {
        const start = async () => {
          const backend = later(await startBackend({ kind, relay }));
          return { backend, provider: connect(backend.options) };
        };

        it('follows every one of several pods', async () => {
          const { backend, provider } = await start();
          const pods = ['a', 'b', 'c'].map((uid) => newPod(uid));
          await Promise.all([...pods, ...pods].map((pod) => provider.createPod(pod, context())));
          for (const pod of pods) await stateIn(provider, pod, 'running');
          backend.jobs.set('c', { terminated: { exit_code: 4 } });
          backend.jobs.delete('b');
          expect((await stateIn(provider, pods[2], 'terminated')).containers[0].state.terminated.exitCode).to.equal(4);
          const doubt = await stateIn(provider, pods[1], 'unknown');
          expect(doubt).not.to.have.any.keys('done', 'failure');
          expect(doubt.waiting.reason).to.equal('StatusUnknown');
          expect(backend.created).to.deep.equal(['a', 'b', 'c']);
        });

        it('makes no second job after a lost reply or a restart', async () => {
          const { backend, provider } = await start();
          const [lost, sent, unsent] = ['lost', 'sent', 'unsent'].map((uid) => resolvedPod(uid));
          await provider.createPod(sent, context());
          backend.fault = (path, response, proceed) => path === '/create' && proceed() && response.destroy();
          await failureOf(provider.createPod(lost, context()));
          backend.fault = undefined;
          await provider.createPod(lost, context());
          const restarted = connect(backend.options);
          await Promise.all([unsent, sent, lost].map((pod) => restarted.createPod(pod, context())));
          expect(backend.created).to.deep.equal(['sent', 'lost', 'unsent']);
        });

        it('leaves no job when a delete meets a create, and deletes what is already gone', async () => {
          const { backend, provider } = await start();
          const [pod, stop] = [newPod('a'), new AbortController()];
          let deleted;
          backend.fault = (path, response, proceed) =>
            path === '/create' &&
            setImmediate(() => {
              stop.abort();
              deleted = provider.deletePod(pod, context());
              setTimeout(() => response.end(JSON.stringify(proceed()[1])), 50);
            });
          await failureOf(provider.createPod(pod, context({ signal: stop.signal })));
          await deleted;
          expect([backend.created, [...backend.jobs]]).to.deep.equal([['a'], []]);
          await connect(backend.options).deletePod(resolvedPod('a'), context());
        });
      });
    }
  }

  it('takes no failure of the peer for an empty list, a lost pod or a deletion', async () => {
    const backend = later(await startBackend({ kind: 'slurm', relay: true }));
    const pod = resolvedPod('a');
    for (const [status, body] of [
      [401, ''],
      [404, '{"detail":"Not Found"}'],
      [404, '<html>'],
      [500, ''],
      [502, 'bad gateway'],
      [200, ''],
    ]) {
      const provider = connect(backend.options);
      backend.fault = (path, response) =>
        path !== '/delete' || status !== 200 ? response.writeHead(status).end(body) : response.destroy();
      const calls = [
        provider.createPod(pod, context()),
        provider.listPods(context({ handedOver: [resolvedPod('b')] })),
        provider.deletePod(resolvedPod('c'), context()),
      ];
      for (const error of await Promise.all(calls.map(failureOf)))
        expect(error.code, `${status} ${body}`).to.equal(undefined);
      expect('problem' in (await provider.nodeStatus(context()))).to.equal(status !== 200);
    }
  });

  it('keeps a pod whose delete failed while its job lives', async () => {
    const backend = later(await startBackend({ kind: 'slurm' }));
    const [provider, pod] = [connect(backend.options), newPod('a')];
    await provider.createPod(pod, context());
    backend.fault = (path, response) => path === '/delete' && response.writeHead(500).end('scancel failed');
    expect((await failureOf(provider.deletePod(pod, context()))).message).to.include('scancel failed');
    backend.fault = undefined;
    await provider.deletePod(pod, context());
    expect(backend.jobs.size).to.equal(0);
  });

  it('follows the other pods when one makes the Slurm plugin fail every request', async () => {
    const backend = later(await startBackend({ kind: 'slurm', relay: true }));
    const [provider, pods] = [connect(backend.options), ['a', 'b', 'c'].map((uid) => newPod(uid))];
    for (const pod of pods) await provider.createPod(pod, context());
    for (const pod of pods) await stateIn(provider, pod, 'running');
    backend.jobs
      .set('b', 'broken')
      .set('a', { terminated: { exitCode: 0 } })
      .set('c', { terminated: { exitCode: 0, reason: 'SlurmJobTimeout' } });
    expect((await stateIn(provider, pods[0], 'terminated')).failure).to.equal(undefined);
    expect((await stateIn(provider, pods[2], 'terminated')).failure.reason).to.equal('SlurmJobTimeout');
  });

  it('fails a pod that the plugin keeps refusing, without repeating its secrets', async () => {
    const backend = later(await startBackend({ kind: 'slurm' }));
    const provider = connect(backend.options);
    const secretive = (uid) =>
      newPod(
        uid,
        { volumes: [filesVolume('hunter3')] },
        { env: { KEY: 'hunter2' }, mounts: [{ volume: 'files', path: '/f' }] },
      );
    const errors = [];
    backend.fault = (path, response) =>
      path === '/create' && response.writeHead(504).end(`sbatch: bad partition; KEY=hunter2 ${btoa('hunter3')}`);
    for (let attempt = 0; attempt < 4; attempt += 1)
      errors.push(await failureOf(provider.createPod(secretive('a'), context())));
    backend.fault = (path, response, _proceed, body) => path === '/create' && response.writeHead(422).end(body);
    errors.push(await failureOf(provider.createPod(secretive('b'), context())));
    expect(errors.map(({ code }) => code)).to.deep.equal([undefined, undefined, undefined, 'Rejected', 'Rejected']);
    expect(errors[3].message).to.include('sbatch: bad partition; KEY=*** ***');
    expect(inspect(errors, { depth: 10 })).not.to.match(/hunter|aHVudGVy/);
  });

  it('adopts the job of an interLink node, and finds orphans only when told to', async () => {
    const backend = later(await startBackend({ kind: 'slurm', relay: true }));
    const [adopted, orphan, before] = [resolvedPod('adopted'), newPod('orphan'), connect(backend.options)];
    Object.assign(adopted.pod, { status: { startTime: '2026-01-01T00:00:00Z' } }).metadata.annotations = { JobID: '7' };
    await before.createPod(adopted, context());
    await before.createPod(orphan, context());
    await stateIn(before, orphan, 'running');
    expect(await connect(backend.options).listPods(context())).to.deep.equal([]);
    const sweeping = connect({ ...backend.options, deleteUnknownJobs: true });
    const { uid, namespace, name } = await stateIn(sweeping, orphan, 'running');
    await sweeping.deletePod({ uid, namespace, name }, context());
    expect([backend.created, [...backend.jobs.keys()]]).to.deep.equal([['orphan'], []]);
  });

  for (const peer of ['api-server', 'plugin']) {
    it(`gives an executor's provider the same text and files, as its ${peer}`, async () => {
      let got;
      const executor = later(
        await serveProvider(
          providerWith({
            createPod: async (pod) => {
              got = pod;
            },
          }),
          {
            socketFile: join(tempDir(), 's'),
            interlink: true,
          },
        ),
      );
      const files = ['top', 'in/one', 'in/deep/two', 'inner'].map((path) => ({
        path,
        data: Buffer.from(path),
        mode: 0o400,
      }));
      const container = {
        args: ['$(A)', '$$'],
        env: { A: '$(B) $$' },
        mounts: [{ volume: 'v', path: '/m', subPath: 'in', readOnly: true }],
      };
      await connect({ url: executor.url, peer, tokenFile: '/dev/null' }).createPod(
        newPod('a', { volumes: [{ kind: 'files', name: 'v', files }] }, container),
        context(),
      );
      const [{ args, env, mounts }] = got.containers;
      const seen = mounts.flatMap(({ volume, path }) =>
        got.volumes.find(({ name }) => name === volume).files.map((file) => `${path}/${file.path}=${file.data}`),
      );
      expect({ args, env, seen }).to.deep.equal({
        args: container.args,
        env: container.env,
        seen: ['/m/one=in/one', '/m/deep/two=in/deep/two'],
      });
      expect(await doctor({ url: executor.url, peer }, silentLogger))
        .to.have.nested.property('[0].detail')
        .that.match(/tokens and files are not renewed/);
    });
  }
});
