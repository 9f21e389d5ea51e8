import { VirtualNode } from 'podferry';
import { api, IDLE, openNamespace, ready, sh, sharedCluster, uniqueName, until } from '../../support/index.js';
import { ApiProxy } from './api-proxy.js';
import { Backend } from './backend.js';

export * from './conditions.js';

export const IDLER = { containers: [sh(IDLE)] };
export const TOKEN_REQUEST = /^POST .*\/token$/;
export const STATUS_WRITE = /^PATCH .*\/pods\/.*\/status$/;

export const never = () => new Promise(() => undefined);
export const fromSecret = (name, key = 'k') => ({ env: [{ name: 'V', valueFrom: { secretKeyRef: { name, key } } }] });

/** A promise with its resolver as `open`. */
export function latch() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return Object.assign(opened, { open });
}

/** A logger that keeps its entries as `level: message {fields}` lines. */
export function recordingLogger(lines = []) {
  const at = (level) => (message, fields) => lines.push(`${level}: ${message} ${JSON.stringify(fields ?? {})}`);
  return { lines, debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}

/** One node on the real API server, behind a proxy, with a namespace and a backend of its own. */
class Rig {
  name = uniqueName('node');
  backend = new Backend();
  logger = recordingLogger();
  nodes = new Set();

  async start(settings = {}) {
    const {
      name,
      logger,
      proxy: { kubeconfig },
    } = this;
    const options = {
      name,
      logger,
      kubeconfig,
      provider: this.backend.provider(this.hooks),
      pollSeconds: 0.2,
      server: { port: 0 },
    };
    const node = new VirtualNode({ ...options, ...this.settings, ...settings });
    this.nodes.add(node);
    await node.start();
    return node;
  }

  async stop() {
    await Promise.all([...this.nodes].map((node) => node.stop()));
    this.nodes.clear();
  }

  async restart(settings) {
    await this.stop();
    await this.start(settings);
  }

  /** Creates a pod and waits until it is Ready. */
  async runPod(spec = IDLER, metadata = {}) {
    await this.t.pod(spec, metadata);
    return this.t.wait(ready, metadata.name);
  }

  /** Proves that the node has moved on: a later pod has come and gone. */
  async settle() {
    const name = uniqueName('later');
    await this.runPod(IDLER, { name });
    await this.t.remove('pods', name);
    await this.t.gone(name);
  }

  /** The starts of pods with that name. */
  starts(name = 'p') {
    return this.backend.started.filter((pod) => pod.name === name);
  }

  node() {
    return api(this.cluster, 'GET', `/api/v1/nodes/${this.name}`);
  }

  lease() {
    return api(this.cluster, 'GET', `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${this.name}`);
  }

  nodeEvent(reason) {
    const path = `/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=${this.name},reason=${reason}`;
    return until(`the node event ${reason}`, async () => (await api(this.cluster, 'GET', path)).items[0]);
  }

  /** What was logged as a warning or an error. */
  complaints() {
    return this.logger.lines.filter((line) => /^(warn|error)/.test(line));
  }
}

/**
 * Makes a test body that gets a rig. `identity(rig)` gives the node's kubeconfig, `hooks` the provider's optional
 * methods, `started: false` leaves the start to the test, and the rest are the node's settings.
 */
export function withNode(...args) {
  const [work, { identity, hooks, started = true, cluster: ownCluster, ...settings } = {}] = args.reverse();
  return async () => {
    const rig = Object.assign(new Rig(), { hooks, settings, cluster: await (ownCluster ?? sharedCluster)() });
    rig.t = await openNamespace(rig.cluster, rig.name);
    rig.proxy = await ApiProxy.start(rig.cluster, await identity?.(rig));
    try {
      if (started) {
        await rig.start();
        // A pod in the node's first list may have been handed over before, and takes another path than a new one.
        await until('the watch of pods', () => rig.proxy.seen(/^GET \S*\/pods\?.*watch=true/)[0]);
      }
      await work(rig);
    } catch (error) {
      error.message += `\nThe node's log:\n${rig.logger.lines.slice(-15).join('\n')}`;
      throw error;
    } finally {
      await rig.stop();
      await rig.proxy.stop();
      await rig.t.api('DELETE', `${rig.t.base}/pods`, { gracePeriodSeconds: 0 });
      await api(rig.cluster, 'DELETE', `/api/v1/nodes/${rig.name}`).catch(() => undefined);
    }
  };
}

export const asNodeIdentity = ({ cluster, name }) =>
  cluster.kubeconfigFor({ user: `system:node:${name}`, groups: ['system:nodes'] });
