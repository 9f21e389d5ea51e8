import { once } from 'node:events';
import { request } from 'node:https';
import { KubeClient } from '#lib/node/kube/client.js';
import { NodeMetrics } from '#lib/node/server/metrics.js';
import { NodeServer } from '#lib/node/server/node-server.js';
import { api, IMAGE, openNamespace, sharedCluster, uniqueName, until } from '../../support/index.js';

export const RUNNING = { state: { running: { startedAt: '2024-01-01T00:00:00Z' } } };
export const textOf = async (stream) => String(Buffer.concat(await stream.toArray()));
export const aborted = (signal) => (signal.aborted ? Promise.resolve() : once(signal, 'abort'));

export const ADMIN = { user: 'admin', groups: ['system:masters'] };

/** Calls a node's own port. Gives the reply, and the socket if it was upgraded. */
export const callNode = (options) =>
  new Promise((resolve, reject) => {
    request({ host: '127.0.0.1', agent: false, rejectUnauthorized: false, ...options })
      .on('response', (reply) => resolve({ reply }))
      .on('upgrade', (reply, socket) => resolve({ reply, socket: socket.on('error', () => undefined) }))
      .on('error', reject)
      .end();
  });

/**
 * A NodeServer behind a real Node object. No controller runs: each test writes its pod's status and brings its own
 * hooks.
 */
class Bench {
  name = uniqueName('server');
  logged = [];
  events = [];
  /** The paths of the objects that the server created: reviews and CSRs. */
  created = [];
  notReady;
  #pods = new Map();
  #hooks = new Map();

  async start(cluster, { provider, kubeconfig = cluster.kubeconfig, ...options }) {
    this.cluster = cluster;
    this.client = new KubeClient({ kubeconfig });
    const create = this.client.create.bind(this.client);
    this.client.create = (path, ...rest) => this.created.push(path) && create(path, ...rest);
    const log = (message, fields) => this.logged.push({ message, ...fields });
    const logger = { debug: log, info: log, warn: log, error: log };
    const byPod = (hook) => [hook, (pod, ...rest) => this.#hooks.get(pod.name)[hook](...rest)];
    const view = {
      name: this.name,
      address: '127.0.0.1',
      provider: provider ?? Object.fromEntries(['logs', 'exec', 'attach', 'portForward'].map(byPod)),
      pods: () => [...this.#pods.values()],
      findPod: async (_namespace, name) => this.#pods.get(name),
      context: (signal) => ({
        signal,
        logger,
        owner: { node: this.name, cluster: 'test' },
        event: (event) => this.events.push(event),
      }),
      leaseAgeSeconds: () => this.leaseAge,
      notReady: () => this.notReady,
    };
    this.metrics = new NodeMetrics(view, logger);
    this.server = new NodeServer({ view, client: this.client, metrics: this.metrics, logger }, { port: 0, ...options });
    this.port = await this.server.start();
    this.admin = await cluster.authority.issue(ADMIN);
    this.t = await openNamespace(cluster, this.name);
    const status = {
      addresses: [{ type: 'InternalIP', address: '127.0.0.1' }],
      daemonEndpoints: { kubeletEndpoint: { Port: this.port } },
    };
    await api(cluster, 'POST', '/api/v1/nodes', {
      metadata: { name: this.name },
      spec: { unschedulable: true },
      status,
    });
    return this;
  }

  /** Makes a pod whose container `main` has that status, and gives its name. */
  async pod(hooks = {}, container = RUNNING, phase = 'Running') {
    const name = uniqueName('p');
    await this.t.pod({ restartPolicy: 'Always', containers: [{ name: 'main', image: IMAGE, stdin: true }] }, { name });
    this.#hooks.set(name, hooks);
    await this.setStatus(name, container, phase);
    return name;
  }

  async setStatus(name, container, phase = 'Running') {
    const containerStatuses = container
      ? [{ name: 'main', image: IMAGE, imageID: '', ready: false, restartCount: 0, ...container }]
      : [];
    this.#pods.set(name, await this.t.patch('pods', `${name}/status`, { status: { phase, containerStatuses } }));
  }

  path(route, pod, query = '') {
    return `/${route}/${this.t.name}/${pod}${route === 'portForward' ? '' : '/main'}?${query}`;
  }

  /** As `callNode`, by default as an administrator. */
  open(path, { as = this.admin, token, headers, ...options } = {}) {
    const credentials =
      token === undefined ? { ...as, headers } : { headers: { ...headers, Authorization: `Bearer ${token}` } };
    return callNode({ port: this.port, path, ...credentials, ...options });
  }

  async get(path, options) {
    const { reply, socket } = await this.open(path, options);
    socket?.destroy();
    return { status: reply.statusCode, body: socket ? '' : await textOf(reply) };
  }

  /** Gives a user or group these verbs on subresources of this Node. */
  async grant(subject, verbs, subresources) {
    const [name, apiGroup] = [uniqueName('grant'), 'rbac.authorization.k8s.io'];
    const rules = [
      { apiGroups: [''], verbs, resources: subresources.map((each) => `nodes/${each}`), resourceNames: [this.name] },
    ];
    await api(this.cluster, 'POST', `/apis/${apiGroup}/v1/clusterroles`, { metadata: { name }, rules });
    const binding = { metadata: { name }, roleRef: { apiGroup, kind: 'ClusterRole', name }, subjects: [subject] };
    await api(this.cluster, 'POST', `/apis/${apiGroup}/v1/clusterrolebindings`, binding);
    // The node remembers a denial, so it must not be asked before the API server has taken in the rule.
    const resourceAttributes = { verb: verbs[0], resource: 'nodes', subresource: subresources[0], name: this.name };
    const spec = {
      resourceAttributes,
      ...(subject.kind === 'Group' ? { groups: [subject.name] } : { user: subject.name }),
    };
    await until(
      'the rule',
      async () =>
        (await api(this.cluster, 'POST', '/apis/authorization.k8s.io/v1/subjectaccessreviews', { spec })).status
          .allowed,
    );
  }

  async stop() {
    await this.server.stop();
    this.client.close();
    await this.t.close();
    await api(this.cluster, 'DELETE', `/api/v1/nodes/${this.name}`);
  }
}

/** `options` are the server's, plus `provider` and the node's `kubeconfig`. */
export const startBench = async (options = {}) => new Bench().start(await sharedCluster(), options);

export async function withBench(options, work) {
  const bench = await startBench(options);
  try {
    await work(bench);
  } finally {
    await bench.stop();
  }
}
