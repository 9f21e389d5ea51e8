import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { checkReport } from '#lib/common/reports.js';
import { until } from '../support/index.js';
import { aborted, closer, context, failureOf, filesVolume, openLink, refOf, reportOf, resolvedPod } from './link.js';

const MIB = 1024 * 1024;

describe('the link', () => {
  const later = closer();
  const link = async (...args) => later(await openLink(...args));

  it("carries the backend's name both ways, on calls, watches and streams", async () => {
    const seen = [];
    const note = (ctx) => void seen.push(ctx.backend);
    const { provider } = await link({
      backendId: async () => 'store-1',
      deletePod: async (_pod, ctx) => note(ctx),
      watchPods: async (_report, ctx) => note(ctx),
      attach: async (_pod, _container, _streams, ctx) => note(ctx),
    });
    const ctx = context({ backend: await provider.backendId(context()) });
    await provider.deletePod(refOf('u1'), ctx);
    await provider.watchPods(() => undefined, ctx);
    await provider.attach(refOf('u1'), 'main', {}, ctx);
    expect(seen).to.deep.equal(['store-1', 'store-1', 'store-1']);
  });

  it('gives no list from a provider without a name to a caller that means a named one', async () => {
    const { provider } = await link({});
    const error = await failureOf(provider.listPods(context({ backend: 'store-1' })));
    expect(error.message).to.match(/meant for the backend store-1/);
  });

  it("carries volumes, edits and a pod's network stream", async () => {
    const seen = [];
    const { provider } = await link({
      createVolume: async ({ uid, bytes }) => ({ handle: `${uid}-${bytes}` }),
      deleteVolume: async (volume) => seen.push(volume),
      updatePod: async (_pod, update) => seen.push(update),
      podNetwork: async () => new PassThrough(),
    });
    const pod = resolvedPod('u1');
    const ephemeralContainers = [{ ...pod.containers[0], name: 'debugger', targetContainer: 'main' }];
    const update = { volumes: [], containers: [], ephemeralContainers, pod: pod.pod };
    const { handle } = await provider.createVolume({ ...refOf('c1'), bytes: 5 }, context());
    await provider.deleteVolume({ uid: 'c1', handle }, context());
    await provider.updatePod(pod, update, context());
    expect(seen).to.deep.equal([{ uid: 'c1', handle: 'c1-5' }, update]);
    expect(await text((await provider.podNetwork(pod, context())).end('echo'))).to.equal('echo');
  });

  it('lets no bad report or event spoil those of other pods', async () => {
    const cyclic = reportOf('cyclic');
    cyclic.job = cyclic;
    const ended = (uid, exitCode) =>
      reportOf(uid, { containers: [{ name: 'main', state: { terminated: { exitCode } } }] });
    const reports = [ended('text', '0'), ended('big', 1n), cyclic, null, reportOf('good')];
    const { provider } = await link({
      listPods: async () => reports,
      watchPods(report, { event, signal }) {
        event({ type: 'Loud', message: 1 });
        reports.forEach((each) => report(each));
        return aborted(signal);
      },
    });
    const [pushed, stop] = [[], new AbortController()];
    const watch = provider.watchPods((report) => pushed.push(report), context({ signal: stop.signal }));
    await until('the pushed reports', () => pushed.length === reports.length);
    stop.abort();
    await watch;
    for (const received of [pushed, await provider.listPods(context())]) {
      const [asText, asBigInt, withCycle, absent, good] = received.map((report) => checkReport(report));
      for (const { problem } of [asText, asBigInt]) expect(problem).to.match(/exitCode: expected number/);
      expect([withCycle.report, absent.report, good.report]).to.deep.equal([
        reportOf('cyclic'),
        undefined,
        reportOf('good'),
      ]);
    }
  });

  it('sends large pods a few at a time, and lets small calls pass them', async () => {
    let [open, most] = [0, 0];
    const { provider } = await link({
      async createPod() {
        open += 1;
        most = Math.max(most, open);
        await provider.deletePod(refOf('small'), context());
        open -= 1;
      },
    });
    const volumes = [filesVolume(Buffer.alloc(MIB))];
    const pods = Array.from({ length: 12 }, (_, index) => resolvedPod(`u${index}`, { volumes }));
    await Promise.all(pods.map((pod) => provider.createPod(pod, context())));
    expect(most).to.be.within(1, 4);
  });

  it('holds no large pod up behind one that hangs', async () => {
    const { provider } = await link({ createPod: async ({ uid }, { signal }) => uid === 'hung' && aborted(signal) });
    const volumes = [filesVolume(Buffer.alloc(3 * MIB))];
    const hung = failureOf(provider.createPod(resolvedPod('hung', { volumes }), context()));
    await provider.createPod(resolvedPod('next', { volumes }), context());
    await provider.close();
    expect((await hung).message).to.match(/closed/);
  });
});
