import { AsyncLocalStorage } from 'node:async_hooks';
import { context as otel, propagation, ROOT_CONTEXT, trace } from '@opentelemetry/api';
import { expect } from 'chai';
import { ProviderError } from 'podferry';
import { call, closer, context, failureOf, openLink, refOf, resolvedPod } from './link.js';

function recordingLogger() {
  const entries = [];
  const at = (level) => (message, fields) => entries.push({ level, message, ...fields });
  return { entries, debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}

/** The least of an SDK: an active context that follows awaits, and a propagator. Gives a way to remove them. */
function installTracing() {
  const storage = new AsyncLocalStorage();
  otel.setGlobalContextManager({
    active: () => storage.getStore() ?? ROOT_CONTEXT,
    with: (active, work, self, ...args) => storage.run(active, () => work.apply(self, args)),
    disable: () => storage.disable(),
  });
  propagation.setGlobalPropagator({
    inject: (active, carrier) => Object.assign(carrier, { span: JSON.stringify(trace.getSpanContext(active) ?? null) }),
    extract: (active, { span }) => trace.setSpanContext(active, JSON.parse(span)),
  });
  return { close: () => [otel, propagation].forEach((api) => api.disable()) };
}

describe('an executor', () => {
  const later = closer();
  const link = async (...args) => later(await openLink(...args));

  it("serves its series and the provider's, to holders of its credential only", async () => {
    const { provider, executor } = await link({ metrics: async () => 'podferry_mine 7\n' });
    await provider.createPod(resolvedPod('u1'), context());
    for (const path of ['/metrics', '/healthz'])
      expect((await call(executor.url, 'GET', path, undefined, { token: '' })).status).to.equal(401);
    const lines = (await call(executor.url, 'GET', '/metrics')).text.split('\n');
    expect(lines).to.include.members([
      'podferry_executor_calls_total{method="createPod",outcome="ok"} 1',
      'podferry_executor_call_duration_seconds_count{method="createPod"} 1',
      'podferry_executor_open_calls{method="createPod"} 0',
      'podferry_executor_refusals_total{status="401"} 2',
      'podferry_executor_backend_up 1',
      'podferry_mine 7',
    ]);
    expect(lines.filter((line) => !/^(#|podferry_|$)/.test(line))).to.deep.equal([]);
  });

  it('gives its series to the node, which has no other way to them over SSH', async () => {
    const { provider } = await link({ metrics: async () => 'podferry_mine 7\n' });
    const lines = (await provider.metrics(context().signal)).split('\n');
    expect(lines).to.include.members(['podferry_executor_backend_up 1', 'podferry_mine 7']);
  });

  it("is unhealthy while its backend is, and serves its own series when the provider's fail", async () => {
    let problem = 'the queue is down';
    const { provider, executor } = await link({
      nodeStatus: async () => ({ problem }),
      metrics: () => Promise.reject(new Error('broken')),
    });
    await provider.nodeStatus(context());
    expect(await call(executor.url, 'GET', '/healthz')).to.include({ status: 503, text: 'the queue is down\n' });
    expect((await call(executor.url, 'GET', '/metrics')).text).to.include('podferry_executor_backend_up 0');
    problem = undefined;
    await provider.nodeStatus(context());
    expect(await call(executor.url, 'GET', '/healthz')).to.include({ status: 200, text: 'ok\n' });
  });

  it('logs milestones and refusals at info, a failure once with its stack and causes, and no secret', async () => {
    const logger = recordingLogger();
    const errors = {
      broken: new TypeError('fetch failed', { cause: new Error('connect ECONNREFUSED') }),
      refused: new ProviderError('Rejected', 'no GPUs', { reason: 'NoGpus' }),
    };
    const createPod = async ({ uid }) => errors[uid] && Promise.reject(errors[uid]);
    const { provider, executor } = await link({ createPod }, { serve: { logger } });
    const create = (uid) => provider.createPod(resolvedPod(uid, {}, { env: { KEY: 'hunter2' } }), context());
    await create('fine');
    await failureOf(create('refused'));
    await failureOf(create('broken'));
    expect((await failureOf(create('broken'))).message).to.equal('fetch failed: connect ECONNREFUSED');
    await call(executor.url, 'GET', '/metrics', undefined, { token: 'hunter2' });
    expect(logger.entries.map(({ level, message, uid, status }) => [level, message, uid ?? status])).to.deep.equal([
      ['info', 'the provider took a pod', 'fine'],
      ['info', 'the provider refused a call', 'refused'],
      ['warn', 'a call of the provider failed', 'broken'],
      ['info', 'refused a request', 401],
    ]);
    expect(logger.entries[2].stack).to.match(/^TypeError: fetch failed\n +at [^]*Caused by: Error: connect/);
    expect(JSON.stringify(logger.entries)).not.to.match(/hunter2|sesame/);
  });

  it('runs each call of a shared request in the trace of its caller', async () => {
    later(installTracing());
    const seen = {};
    const { provider } = await link({
      async deletePod({ uid }) {
        seen[uid] = trace.getActiveSpan()?.spanContext().traceId;
      },
    });
    const inTrace = (digit) => {
      const span = { traceId: digit.repeat(32), spanId: digit.repeat(16), traceFlags: 1 };
      return otel.with(trace.setSpanContext(ROOT_CONTEXT, span), () => provider.deletePod(refOf(digit), context()));
    };
    await Promise.all([inTrace('a'), inTrace('b')]);
    expect(seen).to.deep.equal({ a: 'a'.repeat(32), b: 'b'.repeat(32) });
  });
});
