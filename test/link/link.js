import { once } from 'node:events';
import { createServer as createHttpServer, request } from 'node:http';
import { connect, createServer } from 'node:net';
import { RemoteProvider, serveProvider } from 'podferry';

export const TOKEN = 'open-sesame';
export const OWNER = { node: 'node-a', cluster: 'cluster-1' };
export const LOG_OPTIONS = { attempt: 0, previous: false, follow: true, timestamps: false };

export const context = (rest) => ({
  signal: new AbortController().signal,
  owner: OWNER,
  event: () => undefined,
  handedOver: [],
  ...rest,
});
export const refOf = (uid) => ({ uid, namespace: 'default', name: `pod-${uid}` });
export const reportOf = (uid, rest) => ({
  ...refOf(uid),
  containers: [{ name: 'main', state: { running: {} } }],
  ...rest,
});
export const filesVolume = (data, path = 'key') => ({
  kind: 'files',
  name: 'files',
  files: [{ path, data: Buffer.from(data), mode: 0o600 }],
});

export function resolvedPod(uid, rest, container) {
  const containers = [{ name: 'main', image: 'busybox', command: [], args: [], env: {}, mounts: [], ...container }];
  const pod = { metadata: refOf(uid), spec: { containers: [{ name: 'main', image: 'busybox' }] } };
  return {
    ...refOf(uid),
    pod,
    restartPolicy: 'Never',
    initContainers: [],
    containers,
    volumes: [],
    pullCredentials: [],
    ...rest,
  };
}

/** A provider with only the required methods, and then `hooks`. */
export const providerWith = (hooks) => ({
  createPod: async () => undefined,
  deletePod: async () => undefined,
  listPods: async () => [],
  ...hooks,
});

export const aborted = (signal) => (signal.aborted ? Promise.resolve() : once(signal, 'abort'));

/** The error that a promise must fail with. */
export const failureOf = (promise) =>
  promise.then(
    (value) => Promise.reject(new Error(`expected a failure, got ${JSON.stringify(value)}`)),
    (error) => error,
  );

/** Inside a `describe`, gives a function that closes its argument after each test. */
export function closer() {
  const open = [];
  afterEach(async () => {
    for (const each of open.splice(0).reverse()) await each.close();
  });
  return (each) => (open.push(each), each);
}

/** Serves the hooks, and connects to them. */
export async function openLink(hooks, { serve, remote } = {}) {
  const executor = await serveProvider(providerWith(hooks), { token: TOKEN, ...serve });
  const relay = await startRelay(executor.url);
  const provider = new RemoteProvider({ url: relay.url, token: TOKEN, ...remote });
  return { provider, executor, relay, close: () => Promise.all([provider.close(), relay.close(), executor.close()]) };
}

async function listening(server) {
  const sockets = new Set();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => undefined)));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const reset = () => sockets.forEach((socket) => socket.destroy());
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    server,
    sockets,
    reset,
    close: () => (reset(), new Promise((done) => server.close(done))),
  };
}

/** An HTTP server whose handler gets the request's whole body. */
export const startHttp = (handle) =>
  listening(
    createHttpServer((request, response) => {
      request.toArray().then(
        (chunks) => handle(request, response, String(Buffer.concat(chunks))),
        () => undefined,
      );
    }),
  );

/** A TCP relay that counts requests, and whose open connections can be reset or made to drop everything in silence. */
export async function startRelay(url) {
  const relay = await listening(
    createServer({ noDelay: true }, (near) => {
      const far = connect({ port: new URL(url).port, host: '127.0.0.1', noDelay: true }).on('error', () =>
        near.destroy(),
      );
      near.on('data', (chunk) => {
        if (String(chunk.subarray(0, 5)) === 'POST ') relay.posts += 1;
      });
      near
        .on('close', () => near.isSilent || far.destroy())
        .pipe(far)
        .pipe(near);
      relay.sockets.add(far);
    }),
  );
  relay.posts = 0;
  relay.silence = () => relay.sockets.forEach((socket) => Object.assign(socket, { isSilent: true }).unpipe().resume());
  return relay;
}

/** One plain request, with a body on any method. */
export function call(url, method, path, body, { token = TOKEN, headers, ...options } = {}) {
  const bytes = Buffer.from(typeof body === 'string' ? body : (JSON.stringify(body) ?? ''));
  const all = { ...(token && { authorization: `Bearer ${token}` }), 'content-length': bytes.length, ...headers };
  return new Promise((resolve, reject) => {
    request(url + path, { method, headers: all, agent: false, ...options }, (reply) =>
      reply.toArray().then((chunks) => {
        const text = String(Buffer.concat(chunks));
        resolve({ status: reply.statusCode, headers: reply.headers, text, json: () => JSON.parse(text) });
      }, reject),
    )
      .on('error', reject)
      .end(bytes);
  });
}
