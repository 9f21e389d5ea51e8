import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { dirname, join } from 'node:path';
import { undefinedIfAbsent } from '#lib/node/kube/api-error.js';
import { ended, summary } from './pods.js';
import { until, WAIT_MS } from './until.js';

const CALLS = { GET: 'get', POST: 'create', PUT: 'replace', PATCH: 'patch', DELETE: 'delete' };

export const uniqueName = (prefix) => `${prefix}-${randomBytes(4).toString('hex')}`;

/** Calls the API server as the administrator. A GET of something absent gives undefined; every other refusal throws. */
export function api({ client }, method, path, body) {
  const reply = client[CALLS[method]](path, body);
  return method === 'GET' ? reply.catch(undefinedIfAbsent) : reply;
}

/** What a user does in a namespace of their own. Pods go to one node, and are called `p` unless named. */
class Namespace {
  name = uniqueName('case');
  base = `/api/v1/namespaces/${this.name}`;
  #cluster;
  #children = [];

  constructor(cluster, node) {
    this.#cluster = cluster;
    this.node = node;
  }

  api(method, path, body) {
    return api(this.#cluster, method, path, body);
  }

  create(plural, name, body = {}) {
    return this.api('POST', `${this.base}/${plural}`, { ...body, metadata: { name, ...body.metadata } });
  }

  patch(plural, name, body) {
    return this.api('PATCH', `${this.base}/${plural}/${name}`, body);
  }

  remove(plural, name, options) {
    return this.api('DELETE', `${this.base}/${plural}/${name}`, options);
  }

  secret(name, stringData) {
    return this.create('secrets', name, { stringData });
  }

  configMap(name, data) {
    return this.create('configmaps', name, { data });
  }

  spec(spec) {
    return { restartPolicy: 'Never', nodeName: this.node, tolerations: [{ operator: 'Exists' }], ...spec };
  }

  pod(spec, metadata = {}) {
    return this.create('pods', 'p', { metadata, spec: this.spec(spec) });
  }

  get(pod = 'p') {
    return this.api('GET', `${this.base}/pods/${pod}`);
  }

  /** Waits until the pod passes the test, and gives it. */
  wait(test, pod = 'p', limitMs = WAIT_MS) {
    let last;
    const state = () => last && JSON.stringify({ ...summary(last), message: last.status.message });
    const passing = async () => {
      last = await this.get(pod);
      return last && test(last) && last;
    };
    return until(() => `${test.name || test} with the pod at ${state()}`, passing, limitMs);
  }

  gone(pod = 'p') {
    return until(`pod ${pod} to go`, async () => !(await this.get(pod)));
  }

  async events() {
    return (await this.api('GET', `${this.base}/events`)).items;
  }

  event(reason) {
    return until(`an event ${reason}`, async () => (await this.events()).find((event) => event.reason === reason));
  }

  /** Starts kubectl, which is killed with the namespace. */
  spawn(args) {
    const { kubectl, kubeconfig } = this.#cluster;
    const env = { ...process.env, KUBECONFIG: kubeconfig, KUBECACHEDIR: join(dirname(kubeconfig), 'kubectl') };
    const child = spawn(kubectl, ['-n', this.name, ...args], { env, timeout: WAIT_MS });
    this.#children.push(child);
    return child;
  }

  async kubectl(args, input = '') {
    const child = this.spawn(args);
    child.stdin.on('error', () => undefined).end(input);
    const [out, err, [code]] = await Promise.all([
      child.stdout.toArray(),
      child.stderr.toArray(),
      once(child, 'close'),
    ]);
    const bytes = Buffer.concat(out);
    return { code, bytes, stdout: String(bytes), stderr: String(Buffer.concat(err)) };
  }

  async logs(container = 'main', options = [], pod = 'p') {
    const { code, stdout, stderr } = await this.kubectl(['logs', pod, '-c', container, ...options]);
    if (code !== 0) throw new Error(`kubectl logs: ${stderr}`);
    return stdout;
  }

  /**
   * Waits for a pattern in the log, and gives the log. It asks the API server itself: polling with kubectl is costly.
   */
  logged(pattern, container = 'main', pod = 'p') {
    let log;
    const read = async () => {
      const reply = await this.#cluster.client.stream(
        `${this.base}/pods/${pod}/log?container=${container}`,
        AbortSignal.timeout(WAIT_MS),
      );
      return String(Buffer.concat(await reply.toArray()));
    };
    return until(
      () => `${pattern} in the log: ${log}`,
      async () => {
        log = await read().catch((error) => error);
        return typeof log === 'string' && pattern.test(log) && log;
      },
    );
  }

  /** Waits for the pod to end; gives its summary and the log of each container that ran. */
  async outcome(pod = 'p') {
    const seen = summary(await this.wait(ended, pod));
    const ran = Object.keys(seen.containers).filter((name) => seen.containers[name].state === 'terminated');
    return {
      ...seen,
      logs: Object.fromEntries(await Promise.all(ran.map(async (name) => [name, await this.logs(name, [], pod)]))),
    };
  }

  async run(spec, metadata) {
    await this.pod(spec, metadata);
    return this.outcome(metadata?.name);
  }

  /** Runs a pod and gives only its phase and the log of its main container. */
  async output(spec, metadata) {
    const { phase, logs } = await this.run(spec, metadata);
    return { phase, log: logs.main };
  }

  /** Who the API server says a token belongs to. */
  async review(token, audiences) {
    const { status } = await this.api('POST', '/apis/authentication.k8s.io/v1/tokenreviews', {
      spec: { token, audiences },
    });
    return {
      authenticated: status.authenticated ?? false,
      user: status.user?.username?.replace(this.name, 'NAMESPACE'),
      boundTo: status.user?.extra?.['authentication.kubernetes.io/pod-name']?.[0],
    };
  }

  /**
   * Deletes its pods. The namespace stays: Kubernetes takes some hundred calls to empty one, and the cluster is
   * short-lived.
   */
  async close() {
    for (const child of this.#children) child.kill();
    await this.api('DELETE', `${this.base}/pods`, { gracePeriodSeconds: 1 });
  }
}

/** A new namespace that is ready for pods, in a control plane or a sandbox. `node` is by default the sandbox's. */
export async function openNamespace(target, node = target.node) {
  const t = new Namespace(target.cluster ?? target, node);
  await t.api('POST', '/api/v1/namespaces', { metadata: { name: t.name } });
  for (const path of ['serviceaccounts/default', 'configmaps/kube-root-ca.crt'])
    await until(path, () => t.api('GET', `${t.base}/${path}`));
  return t;
}

/** Runs `work` in a new namespace, and closes that afterwards. */
export async function inNamespace(target, node, work) {
  const t = await openNamespace(target, node);
  try {
    return await work(t);
  } finally {
    await t.close();
  }
}
