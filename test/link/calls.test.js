import { inspect } from 'node:util';
import { expect } from 'chai';
import { ProviderError, RemoteProvider, serveProvider } from 'podferry';
import { freePort, until } from '../support/index.js';
import {
  aborted,
  call,
  closer,
  context,
  failureOf,
  filesVolume,
  openLink,
  OWNER,
  providerWith,
  refOf,
  reportOf,
  resolvedPod,
  startHttp,
  TOKEN,
} from './link.js';

const uids = (count) => Array.from({ length: count }, (_, index) => `u${index}`);

describe('calls over the link', () => {
  const later = closer();
  const link = async (...args) => later(await openLink(...args));

  it('carries a pod exactly, with its owner, and events back', async () => {
    let seen;
    const event = { type: 'Normal', reason: 'Queued', message: 'ü\n"' };
    const { provider } = await link({
      createPod: async (pod, ctx) => {
        seen = { pod, owner: ctx.owner };
        ctx.event(event);
      },
    });
    const env = JSON.parse('{"__proto__": "kept", "EMPTY": "", "TEXT": "a\\n\\u2028$(b)"}');
    const pod = resolvedPod('u1', { volumes: [filesVolume([0, 255, 10], 'deep/er')], fromANewerNode: 1 }, { env });
    const events = [];
    await provider.createPod(pod, context({ event: (each) => events.push(each) }));
    expect(seen).to.deep.equal({ pod, owner: OWNER });
    expect(Object.keys(seen.pod.containers[0].env)).to.include('__proto__');
    expect(events).to.deep.equal([event]);
  });

  it('carries every other call, and sends no secret or Pod where none is needed', async () => {
    const seen = {};
    const stats = [
      { uid: 'u1', containers: [{ name: 'main', time: '2026-01-01T00:00:00Z', cpuSeconds: 1.5, memoryBytes: 9 }] },
    ];
    const { provider } = await link({
      deletePod: async (pod) => {
        seen.deleted = pod;
      },
      listPods: async ({ handedOver }) => {
        seen.handedOver = handedOver;
        return [reportOf('u1', { future: true, podIP: null })];
      },
      stopPod: async (_pod, seconds) => {
        seen.seconds = seconds;
      },
      updatePod: async (_pod, update) => {
        seen.update = update;
      },
      features: async () => ['files', 'teleport'],
      nodeStatus: async () => ({ capacity: { cpu: '4' }, problem: 'draining' }),
      stats: async () => stats,
    });
    const pod = resolvedPod('u1', { volumes: [filesVolume('secret')] });
    const update = { volumes: [filesVolume('new')], containers: pod.containers };
    await Promise.all([
      provider.stopPod(pod, 7, context()),
      provider.updatePod(pod, update, context()),
      provider.deletePod(pod, context()),
    ]);
    expect(await provider.listPods(context({ handedOver: [pod] }))).to.deep.equal([reportOf('u1', { future: true })]);
    expect(seen).to.deep.equal({
      deleted: { ...refOf('u1'), pod: pod.pod },
      handedOver: [refOf('u1')],
      seconds: 7,
      update,
    });
    expect(await provider.features(context())).to.deep.equal(['files', 'teleport']);
    expect(await provider.nodeStatus(context())).to.deep.equal({ capacity: { cpu: '4' }, problem: 'draining' });
    expect(await provider.stats(context())).to.deep.equal(stats);
  });

  it('keeps the code and reason of an error, even a wrapped one, and gives no code to any other', async () => {
    const errors = {
      a: new Error('outer', { cause: new ProviderError('Waiting', 'pulling', { reason: 'ErrImagePull' }) }),
      b: new ProviderError('Rejected', 'never'),
      c: Object.assign(new Error('disk'), { code: 'ENOSPC' }),
    };
    const { provider } = await link({ createPod: async ({ uid }) => Promise.reject(errors[uid]) });
    const failures = await Promise.all(
      Object.keys(errors).map((uid) => failureOf(provider.createPod(resolvedPod(uid), context()))),
    );
    expect(failures.map(({ code, reason, message }) => [code, reason, message])).to.deep.equal([
      ['Waiting', 'ErrImagePull', 'pulling'],
      ['Rejected', undefined, 'never'],
      [undefined, undefined, 'disk'],
    ]);
  });

  it('lets a burst share a few requests', async () => {
    const created = new Set();
    const { provider, relay } = await link({ createPod: async ({ uid }) => created.add(uid) });
    await Promise.all(uids(2000).map((uid) => provider.createPod(resolvedPod(uid), context())));
    expect(created.size).to.equal(2000);
    expect(relay.posts).to.be.within(1, 16);
  });

  it('keeps one connection for calls made in turn', async () => {
    const { provider, relay } = await link();
    for (const uid of uids(30)) await provider.deletePod(refOf(uid), context());
    expect(relay.sockets.size / 2).to.be.at.most(2);
  });

  it('answers and cancels each call of a request on its own', async () => {
    const signals = {};
    const { provider } = await link({
      createPod: ({ uid }, { signal }) => {
        signals[uid] = signal;
        return uid === 'quick' ? Promise.resolve() : new Promise(() => {});
      },
    });
    const [first, second] = [new AbortController(), new AbortController()];
    const hung = [first, second].map(({ signal }, index) =>
      failureOf(provider.createPod(resolvedPod(`hung${index}`), context({ signal }))),
    );
    await provider.createPod(resolvedPod('quick'), context());
    first.abort(new Error('enough'));
    expect((await hung[0]).message).to.equal('enough');
    await aborted(signals.hung0);
    expect(signals.hung1.aborted).to.equal(false);
    second.abort();
    await aborted(signals.hung1);
    expect(signals.quick.aborted).to.equal(false);
  });

  it('keeps the calls of two owners apart', async () => {
    const { provider } = await link({ listPods: async ({ owner }) => [reportOf(owner.node)] });
    const lists = await Promise.all(
      ['a', 'b', 'a'].map((node) => provider.listPods(context({ owner: { ...OWNER, node } }))),
    );
    expect(lists.map(([{ uid }]) => uid)).to.deep.equal(['a', 'b', 'a']);
  });

  it('drops a create that its own delete has overtaken', async () => {
    const created = [];
    const { executor } = await link({ createPod: async ({ uid }) => created.push(uid) });
    const send = (id, method) =>
      call(executor.url, 'POST', '/podferry/v1/calls', {
        owner: OWNER,
        session: 's',
        calls: [{ id, method, params: { pod: resolvedPod('u1') } }],
      });
    await send(2, 'deletePod');
    expect((await send(1, 'createPod')).json().error.message).to.match(/deleted/);
    expect(created).to.deep.equal([]);
  });

  it('fails only the pod that is too large, and says why', async () => {
    const { provider } = await link({}, { serve: { maxBodyBytes: 10_000 } });
    const create = (uid, size) =>
      provider.createPod(resolvedPod(uid, { volumes: [filesVolume(Buffer.alloc(size))] }), context());
    const [big, huge] = await Promise.all([
      failureOf(create('big', 20_000)),
      failureOf(create('huge', 5e6)),
      ...uids(9).map((uid) => create(uid, 3000)),
    ]);
    for (const error of [big, huge]) expect(error).to.include({ code: 'Rejected', reason: 'PodTooLarge' });
    expect(big.message).to.match(/at most 10000 bytes.*maxBodyBytes/);
  });

  it('pushes reports until the watch is cancelled', async () => {
    let push, signal;
    const { provider } = await link({
      watchPods: (report, ctx) => {
        report(reportOf('u1'));
        push = report;
        signal = ctx.signal;
        return aborted(signal);
      },
    });
    const [reports, stop] = [[], new AbortController()];
    const watch = provider.watchPods((report) => reports.push(report), context({ signal: stop.signal }));
    await until('the first report', () => reports.length === 1);
    for (let restartCount = 1; restartCount <= 1000; restartCount += 1)
      push(reportOf('u2', { id: String(restartCount) }));
    await until('the last report', () => reports.at(-1).id === '1000');
    stop.abort();
    await watch;
    await aborted(signal);
  });

  it('keeps a quiet watch open, ends it when the connection dies in silence, and then works again', async () => {
    let push;
    const { provider, relay } = await link(
      {
        watchPods: (report, { signal }) => {
          push = report;
          return aborted(signal);
        },
      },
      { remote: { heartbeatSeconds: 0.3 } },
    );
    const reports = [];
    const watch = failureOf(provider.watchPods((report) => reports.push(report), context()));
    await until('the watch', () => push);
    setTimeout(() => push(reportOf('late')), 1200);
    await until('a report after four heartbeats', () => reports.length === 1);
    relay.silence();
    expect((await watch).message).to.match(/silent/);
    expect(await provider.listPods(context())).to.deep.equal([]);
  });

  it('follows an executor that restarts with more hooks, and then with fewer', async () => {
    const port = await freePort();
    const serve = async (hooks) => later(await serveProvider(providerWith(hooks), { port, token: TOKEN }));
    const provider = later(new RemoteProvider({ url: `http://127.0.0.1:${port}`, token: TOKEN }));
    expect((await failureOf(provider.stats(context()))).message).to.match(
      /cannot reach the executor at .*ECONNREFUSED/,
    );
    const first = await serve();
    expect((await failureOf(provider.stats(context()))).code).to.equal('NotSupported');
    await first.close();
    const second = await serve({ stats: async () => [] });
    expect(await provider.stats(context())).to.deep.equal([]);
    await second.close();
    await serve();
    expect((await failureOf(provider.stats(context()))).code).to.equal('NotSupported');
  });

  it('fails the calls in flight when it is closed', async () => {
    let signal;
    const { provider } = await link({
      listPods: (ctx) => {
        signal = ctx.signal;
        return new Promise(() => {});
      },
    });
    const list = failureOf(provider.listPods(context()));
    await until('the call', () => signal);
    await provider.close();
    expect((await list).message).to.match(/closed/);
    expect((await failureOf(provider.listPods(context()))).message).to.match(/closed/);
    await aborted(signal);
  });

  const faults = {
    401: [401, 'denied'],
    403: [403, 'denied'],
    '404 from a proxy': [404, '{"code":"NotFound"}'],
    '502 that echoes the request': [502],
    'a redirect': [307, ''],
    'an empty 200': [200, ''],
    'a login page': [200, '<html>'],
    'half a line': [200, '{"id":1,"result":[]'],
    'a line without an id': [200, '{"result":[]}\n'],
    'an error code from a newer release': [200, '{"id":1,"error":{"code":"Later","message":"m"}}\n'],
  };
  for (const [name, [status, text]] of Object.entries(faults)) {
    it(`reads ${name} as an ordinary error that holds no secret`, async () => {
      const { url } = later(
        await startHttp((request, response, body) => {
          if (request.method === 'GET')
            response.end(
              JSON.stringify({ methods: ['listPods', 'createPod', 'teleport'], maxBodyBytes: 1e6, more: 1 }),
            );
          else response.writeHead(status, { location: '/elsewhere' }).end(text ?? body + request.headers.authorization);
        }),
      );
      const provider = later(new RemoteProvider({ url, token: TOKEN }));
      const pod = resolvedPod('u1', {}, { env: { KEY: 'hunter2' } });
      for (const error of [
        await failureOf(provider.listPods(context())),
        await failureOf(provider.createPod(pod, context())),
      ]) {
        expect(error.code).to.equal(undefined);
        expect(inspect(error, { depth: 10, showHidden: true })).not.to.match(/hunter2|sesame/);
      }
    });
  }

  it('holds no secret in the error of a broken connection', async () => {
    const { provider, relay } = await link({ createPod: () => new Promise(() => relay.reset()) });
    const error = await failureOf(provider.createPod(resolvedPod('u1', {}, { env: { KEY: 'hunter2' } }), context()));
    expect(inspect(error, { depth: 10, showHidden: true }))
      .to.match(/executor/)
      .and.not.match(/hunter2|sesame/);
  });
});
