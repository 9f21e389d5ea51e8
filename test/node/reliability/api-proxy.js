import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { Agent, request as forward } from 'node:https';
import { CredentialSource } from '#lib/node/kube/credentials.js';

/**
 * Stands between one node and the real API server, to record its calls and to bring on faults at chosen moments.
 * A rule sees `{ method, url, body, reply }` and may wait; the call goes on unless the rule has answered it.
 */
export class ApiProxy {
  calls = [];
  rules = new Set();
  #watches = new Set();
  #server = createServer((request, response) => this.#serve(request, response).catch(() => response.destroy()));

  /** Calls arrive as the identity of `kubeconfig`. */
  static async start(cluster, kubeconfig = cluster.kubeconfig) {
    const proxy = new ApiProxy();
    proxy.upstream = await new CredentialSource(kubeconfig).read(false);
    proxy.agent = new Agent({ keepAlive: true, ...proxy.upstream.tls });
    proxy.#server.keepAliveTimeout = 0;
    await once(proxy.#server.listen(0, '127.0.0.1'), 'listening');
    const { port } = proxy.#server.address();
    const ca = (await readFile(cluster.caFile)).toString('base64');
    proxy.kubeconfig = `${cluster.kubeconfig}-proxy-${port}`;
    await writeFile(
      proxy.kubeconfig,
      JSON.stringify({
        clusters: [
          {
            name: 'c',
            cluster: {
              server: `http://127.0.0.1:${port}`,
              'insecure-skip-tls-verify': true,
              'certificate-authority-data': ca,
            },
          },
        ],
        users: [{ name: 'u', user: {} }],
        contexts: [{ name: 'c', context: { cluster: 'c', user: 'u' } }],
        'current-context': 'c',
      }),
    );
    return proxy;
  }

  /** Applies `act` to the next `times` calls whose "METHOD url" matches. Gives a function that lifts the rule. */
  on(pattern, act, times = Infinity) {
    let left = times;
    const rule = (call) => pattern.test(`${call.method} ${call.url}`) && left-- > 0 && act(call);
    this.rules.add(rule);
    return () => this.rules.delete(rule);
  }

  seen(pattern) {
    return this.calls.filter(({ method, url }) => pattern.test(`${method} ${url}`));
  }

  watches(pattern) {
    return [...this.#watches].filter(({ url }) => pattern.test(url));
  }

  async stop() {
    this.#server.close().closeAllConnections();
    this.agent.destroy();
  }

  async #serve(request, response) {
    const { method, headers } = request;
    const body = String(Buffer.concat(await request.toArray()));
    const reply = (code, object = { message: `injected ${code}` }, more = {}) =>
      response.writeHead(code, more).end(JSON.stringify(object));
    const call = { method, url: decodeURIComponent(request.url), body, headers, at: Date.now(), reply };
    this.calls.push(call);
    for (const rule of [...this.rules]) {
      await rule(call);
      if (response.headersSent) return;
    }
    const { server, headers: identity } = this.upstream;
    const outgoing = forward(new URL(request.url, server), {
      method,
      agent: this.agent,
      headers: { ...headers, ...identity, host: server.host },
    });
    const [incoming] = await once(outgoing.end(body), 'response');
    outgoing.on('error', () => undefined);
    call.status = incoming.statusCode;
    response.writeHead(incoming.statusCode, incoming.headers).flushHeaders();
    incoming.on('error', () => response.destroy()).pipe(response);
    if (!call.url.includes('watch=true')) return;
    const watch = {
      url: call.url,
      stall: () => incoming.unpipe(response),
      end: (last = '') => response.end(last),
      cut: () => response.destroy(),
    };
    this.#watches.add(watch);
    response.on('close', () => {
      this.#watches.delete(watch);
      outgoing.destroy();
    });
  }
}
