import https from 'node:https';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { KubeConfig } from '@kubernetes/client-node';

const CALL_LIMIT_MS = 60_000;
const WATCH_SECONDS = 600;
const REWATCH_MS = 200;

function textOf(reply) {
  return new Promise((resolve, reject) => {
    let text = '';
    reply
      .setEncoding('utf8')
      .on('data', (chunk) => {
        text += chunk;
      })
      .on('end', () => resolve(text))
      .on('error', reject);
  });
}

/**
 * A bare client of the API server. It shares no code with podferry, so that neither a fault nor a speed-up there
 * reaches what measures it.
 */
export class Api {
  #options;
  #closed = false;

  constructor(options) {
    this.#options = options;
  }

  static async open(kubeconfig) {
    const config = new KubeConfig();
    config.loadFromFile(kubeconfig);
    const given = { headers: {} };
    await config.applyToHTTPSOptions(given);
    const { ca, cert, key, headers, rejectUnauthorized = true } = given;
    const { hostname, port } = new URL(config.getCurrentCluster().server);
    return new Api({
      hostname,
      port,
      headers,
      agent: new https.Agent({ keepAlive: true, ca, cert, key, rejectUnauthorized }),
    });
  }

  close() {
    this.#closed = true;
    this.#options.agent.destroy();
  }

  /** Gives the reply unparsed. A refusal throws, with its code as `status`. */
  async text(method, path, body) {
    return textOf(await this.#send(method, path, body, CALL_LIMIT_MS));
  }

  async json(method, path, body) {
    return JSON.parse(await this.text(method, path, body));
  }

  /** Lists, and then follows changes through any outage until `close`. Resolves after the first list. */
  async follow(path, query, { onList, onChange }) {
    const url = (more) => `${path}?${new URLSearchParams({ ...query, ...more })}`;
    let version;
    const list = async () => {
      const { items, metadata } = await this.json('GET', url());
      onList(items);
      version = metadata.resourceVersion;
    };
    const watch = async () => {
      if (version === undefined) await list();
      const input = await this.#send(
        'GET',
        url({ watch: true, resourceVersion: version, timeoutSeconds: WATCH_SECONDS }),
      );
      for await (const line of createInterface({ input })) {
        const { type, object } = JSON.parse(line);
        version = object.metadata.resourceVersion;
        if (type !== 'ERROR') onChange(object, type === 'DELETED');
      }
    };
    await list();
    void (async () => {
      while (!this.#closed) await watch().catch(() => sleep(REWATCH_MS));
    })();
  }

  #send(method, path, body, timeout) {
    const data = body ? JSON.stringify(body) : '';
    const type = method === 'PATCH' ? 'application/strategic-merge-patch+json' : 'application/json';
    const headers = { ...this.#options.headers, 'Content-Type': type, 'Content-Length': Buffer.byteLength(data) };
    return new Promise((resolve, reject) => {
      const request = https.request({ ...this.#options, method, path, headers, timeout }, (reply) => {
        const status = reply.statusCode;
        if (status < 300) resolve(reply);
        else
          textOf(reply).then(
            (text) => reject(Object.assign(new Error(`${method} ${path}: ${text}`), { status })),
            reject,
          );
      });
      request
        .on('error', reject)
        .on('timeout', () => request.destroy(new Error(`${method} ${path}: no answer`)))
        .end(data);
    });
  }
}
