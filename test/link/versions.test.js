import { readFileSync } from 'node:fs';
import Ajv from 'ajv/dist/2020.js';
import { expect } from 'chai';
import { RemoteProvider, serveProvider } from 'podferry';
import { MemoryProvider } from 'podferry/testing';
import { call, closer, context, failureOf, filesVolume, reportOf, resolvedPod, startHttp, TOKEN } from './link.js';

const fixture = (name) => JSON.parse(readFileSync(new URL(`fixtures/${name}-0.1.0.json`, import.meta.url), 'utf8'));

describe('the link with release 0.1.0 at its other end', () => {
  const later = closer();
  const ajv = new Ajv({ strict: false }).addSchema(fixture('schemas'), 'old');
  const faultsAs = (name, value) => (ajv.validate(`old#/components/schemas/${name}`, value) ? '' : ajv.errorsText());

  it("answers that release's node in terms that it accepts, whatever a new provider reports", async () => {
    const memory = new MemoryProvider();
    const listPods = memory.listPods.bind(memory);
    const news = { details: { 'job-id': '1' }, failure: { reason: 'R', message: 'm', disruption: true }, host: null };
    memory.listPods = async (ctx) => (await listPods(ctx)).map((report) => ({ ...report, ...news }));
    memory.backendId = async () => 'store-1';
    const { url } = later(await serveProvider(memory, { token: TOKEN }));
    expect(faultsAs('Capabilities', (await call(url, 'GET', '/podferry/v1/capabilities')).json())).to.equal('');
    const results = {};
    for (const batch of fixture('requests')) {
      const line = (await call(url, 'POST', '/podferry/v1/calls', batch)).json();
      const [{ method }] = batch.calls;
      expect(line, method).to.have.keys('id', 'result');
      expect(faultsAs(`${method}Result`, line.result), method).to.equal('');
      results[method] = line.result;
    }
    expect(results.listPods[0].containers[0].state.terminated.exitCode).to.equal(0);
  });

  it("sends that release's executor only what it accepts, and finds the new methods not supported", async () => {
    const results = { createPod: null, updatePod: null, deletePod: null, listPods: [reportOf('u1')] };
    const faults = [];
    const executor = await startHttp((request, response, body) => {
      if (request.method === 'GET')
        return response.end(JSON.stringify({ methods: Object.keys(results), maxBodyBytes: 1e6 }));
      const batch = JSON.parse(body);
      faults.push(faultsAs('Batch', batch));
      return response.end(
        batch.calls.map(({ id, method }) => `${JSON.stringify({ id, result: results[method] })}\n`)[0],
      );
    });
    const provider = later(new RemoteProvider({ url: later(executor).url, token: TOKEN }));
    const claim = { kind: 'claim', name: 'data', claimName: 'data', source: { kind: 'path', path: '/data' } };
    const pod = resolvedPod('u1', { volumes: [filesVolume('x'), claim], network: { mode: 'host' } });
    const update = { volumes: [], containers: [], ephemeralContainers: pod.containers, pod: pod.pod };
    await provider.createPod(pod, context());
    await provider.updatePod(pod, update, context());
    expect(await provider.listPods(context())).to.deep.equal([reportOf('u1')]);
    await provider.deletePod(pod, context({ backend: 'store-1' }));
    expect(faults).to.deep.equal(['', '', '', '']);
    expect(await provider.metrics(context().signal)).to.equal('');
    const refusals = await Promise.all([
      failureOf(provider.backendId(context())),
      failureOf(provider.createVolume({ uid: 'c', namespace: 'default', name: 'c', bytes: 1 }, context())),
      failureOf(provider.podNetwork(pod, context())),
    ]);
    for (const { code } of refusals) expect(code).to.equal('NotSupported');
  });
});
