import { on, once } from 'node:events';
import { readFileSync } from 'node:fs';
import Ajv from 'ajv/dist/2020.js';
import { expect } from 'chai';
import { RemoteProvider, serveProvider } from 'podferry';
import { MemoryProvider } from 'podferry/testing';
import { WebSocket } from 'ws';
import {
  call,
  closer,
  context,
  filesVolume,
  LOG_OPTIONS,
  OWNER,
  refOf,
  resolvedPod,
  startHttp,
  TOKEN,
} from './link.js';
import { describeLink, OPENAPI_FILE } from './openapi.js';

const published = JSON.parse(readFileSync(OPENAPI_FILE, 'utf8'));
const [CAPABILITIES, CALLS, STREAMS] = Object.keys(published.paths);
const linesOf = (text) =>
  text
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));

describe('the published protocol', () => {
  const later = closer();
  const ajv = new Ajv({ strict: false }).addSchema(published, 'link');
  const expectToFit = (name, value) =>
    expect(ajv.validate(`link#/components/schemas/${name}`, value), `${name}: ${ajv.errorsText()}`).to.equal(true);
  const serve = async (options) => {
    const provider = Object.assign(new MemoryProvider(), { stats: async () => [{ uid: 'u1', containers: [] }] });
    return later(await serveProvider(provider, { clients: [{ node: OWNER.node, token: TOKEN }], ...options }));
  };

  it('is what the code checks (if not, run test/link/openapi.js)', () => {
    expect(published).to.deep.equal(describeLink());
  });

  it('lists exactly the statuses that each route gives', async () => {
    const { url } = await serve({ maxBodyBytes: 1024 });
    const batch = { owner: OWNER, session: 's', calls: [] };
    const bodies = {
      get: [undefined],
      post: [batch, {}, { ...batch, owner: { ...OWNER, node: 'other' } }, 'x'.repeat(2000)],
    };
    for (const [path, operations] of Object.entries(published.paths)) {
      const [[method, { responses }]] = Object.entries(operations);
      const replies = [
        await call(url, method, path, undefined, { token: '' }),
        ...(await Promise.all(bodies[method].map((body) => call(url, method, path, body)))),
      ];
      expect(replies.map(({ status }) => String(status))).to.have.members(
        Object.keys(responses).filter((status) => !['101', '503'].includes(status)),
      );
      for (const { status, headers } of replies)
        expect(responses[status].content).to.have.key(headers['content-type'].split(';')[0]);
      expect((await call(url, 'PUT', path)).status).to.equal(405);
    }
    expectToFit('Capabilities', (await call(url, 'GET', CAPABILITIES)).json());
    for (const path of ['/podferry/v2/calls', '/create']) expect((await call(url, 'POST', path)).status).to.equal(404);
  });

  it('fits what a node and an executor say to each other', async () => {
    const { url } = await serve();
    const methods = new Set();
    const checked = [];
    const tap = later(
      await startHttp(async ({ method, url: path }, response, body) => {
        const { text } = await call(url, method, path, body);
        if (path === CALLS) checked.push([JSON.parse(body), linesOf(text)]);
        response.end(text);
      }),
    );
    const provider = later(new RemoteProvider({ url: tap.url, token: TOKEN }));
    const pod = resolvedPod('u1', { volumes: [filesVolume('x')] });
    await provider.createPod(pod, context());
    await provider.updatePod(pod, { volumes: pod.volumes, containers: [] }, context());
    await provider.stopPod(pod, 1, context());
    await Promise.all(
      ['listPods', 'features', 'nodeStatus', 'stats'].map((method) => provider[method](context({ handedOver: [pod] }))),
    );
    await provider.deletePod(pod, context());
    await provider.stopPod(pod, 1, context()).catch(() => undefined);
    for (const [batch, lines] of checked) {
      expectToFit('Batch', batch);
      for (const line of lines) {
        const { method } = batch.calls.find(({ id }) => id === line.id);
        expectToFit('Line', line);
        if (!line.error) expectToFit(`${method}Result`, line.result);
        methods.add(method);
      }
    }
    expect(methods.size).to.equal(8);
    const escaping = { ...checked[0][0], calls: [{ id: 1, method: 'deletePod', params: { pod: refOf('../x') } }] };
    expect(ajv.validate('link#/components/schemas/Batch', escaping)).to.equal(false);
  });

  it('is enough to read a log without the library', async () => {
    const { url } = await serve();
    await call(url, 'POST', CALLS, {
      owner: OWNER,
      session: 's',
      calls: [{ id: 1, method: 'createPod', params: { pod: resolvedPod('u1') } }],
    });
    const socket = new WebSocket(url + STREAMS, { headers: { authorization: `Bearer ${TOKEN}` } });
    const open = {
      open: {
        owner: OWNER,
        method: 'logs',
        params: { pod: refOf('u1'), container: 'main', options: { ...LOG_OPTIONS, follow: false } },
      },
    };
    await once(socket, 'open');
    socket.send(JSON.stringify(open));
    const seen = [];
    for await (const [data, isBinary] of on(socket, 'message')) {
      if (seen.push(isBinary ? String(data) : JSON.parse(data)) === 4) break;
    }
    expect(seen).to.deep.equal([{ opened: true }, '\x03main started\n', { end: 3 }, { result: null }]);
    for (const message of [open, ...seen.filter((each) => typeof each === 'object')]) expectToFit('Control', message);
  });
});
