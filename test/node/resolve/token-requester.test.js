import { expect } from 'chai';
import { KubeClient, PodGoneError, TokenRequester } from 'podferry';
import { ApiProxy } from '../reliability/api-proxy.js';
import { IDLER, TOKEN_REQUEST } from '../reliability/harness.js';
import { openNamespace, sharedCluster } from '../../support/index.js';

const HOUR_MS = 3_600_000;

describe('TokenRequester, used alone', () => {
  let t, pod, proxy, client;
  const request = (asked, options) => new TokenRequester({ client, ...options }).request(pod, asked);
  const failureOf = (work) =>
    work.then(
      () => undefined,
      (error) => error,
    );

  beforeEach(async () => {
    const cluster = await sharedCluster();
    t = await openNamespace(cluster, 'nowhere');
    pod = await t.pod(IDLER);
    proxy = await ApiProxy.start(cluster);
    client = new KubeClient({ kubeconfig: proxy.kubeconfig });
  });

  afterEach(async () => {
    client.close();
    await proxy.stop();
  });

  it('gives a bound token that is due at 80% of the lifetime that the server reports', async () => {
    const before = Date.now();
    const { token, renewAt, expiresAt } = await request({ expirationSeconds: 3607 });
    expect(await t.review(token)).to.include({ authenticated: true, boundTo: 'p' });
    expect(expiresAt.getTime()).to.be.within(before + 3_606_000, Date.now() + 3_607_000);
    expect(renewAt.getTime()).to.be.within(before + 0.8 * 3_607_000 - 11_000, Date.now() + 0.8 * 3_608_000);
  });

  it('makes a long-lived token due after a day', async () => {
    const { renewAt } = await request({ expirationSeconds: 30 * 24 * 3600 });
    expect((renewAt - Date.now()) / HOUR_MS).to.be.within(23.9, 24);
  });

  it('retries passing faults, and gives up with the last one', async () => {
    const heard = [];
    proxy.on(TOKEN_REQUEST, (call) => call.reply(503), 4);
    expect((await failureOf(request({}, { retries: 1 }))).message).to.equal('injected 503');
    expect((await request({}, { onRetry: ({ message }) => heard.push(message) })).token).to.match(/^ey/);
    expect(heard).to.deep.equal(['injected 503', 'injected 503']);
  });

  it('does not retry what can never work', async () => {
    expect((await failureOf(request({ expirationSeconds: 5 }))).message).to.contain('less than 10 minutes');
    await t.remove('pods', 'p', { gracePeriodSeconds: 0 });
    expect(await failureOf(request())).to.be.instanceOf(PodGoneError);
    expect(proxy.seen(TOKEN_REQUEST)).to.have.length(2);
  });

  it('is abandoned in the middle of a long wait', async () => {
    const stopped = new AbortController();
    proxy.on(TOKEN_REQUEST, (call) => call.reply(429, undefined, { 'retry-after': '3600' }));
    expect(
      (await failureOf(request({ signal: stopped.signal }, { onRetry: () => stopped.abort(new Error('deleted')) })))
        .message,
    ).to.equal('deleted');
  });
});
