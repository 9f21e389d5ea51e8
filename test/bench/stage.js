import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isListening } from '#lib/testing/host/claims.js';
import { Workspace } from '#lib/testing/host/workspace.js';
import { ROOT, startControlPlane, uniqueName } from '../support/index.js';
import { Api } from './api.js';
import { Subject } from './subject.js';

const CLI = join(ROOT, 'dist/lib/cli/main.js');
const RBAC = join(ROOT, 'examples/deploy/manifests/rbac.yaml');
const BARE_LOOP = join(ROOT, 'test/bench/bare-loop.js');
const MEMORY = { module: 'memory' };

/** A cluster and the nodes that a row sets on it. */
class Stage {
  #undo = [];
  #cluster;
  #kubeconfig;

  async open(kubeconfig) {
    this.workspace = await Workspace.open('bench');
    this.#cluster = kubeconfig ? undefined : await startControlPlane();
    this.#kubeconfig = kubeconfig ?? this.#cluster.kubeconfig;
    this.api = await Api.open(this.#kubeconfig);
  }

  /** A cluster of our own is thrown away whole; another's is left as it was found. */
  async close() {
    await this.workspace.close();
    if (!this.#cluster) await Promise.allSettled(this.#undo.map((path) => this.api.text('DELETE', path)));
    this.api?.close();
    await this.#cluster?.stop();
  }

  async subject(node, image) {
    await this.api.text('GET', `/api/v1/nodes/${node}`);
    const subject = await Subject.open(this.api, node, image);
    this.#undo.push(subject.view.base);
    return subject;
  }

  async bareLoop() {
    const { name, kubeconfig } = this.#cluster
      ? await this.#identity()
      : { name: uniqueName('bare-loop'), kubeconfig: this.#kubeconfig };
    this.#undo.push(`/api/v1/nodes/${name}`);
    const daemon = this.workspace.start(name, process.execPath, [BARE_LOOP, kubeconfig, name]);
    await daemon.until(() => this.api.text('GET', `/api/v1/nodes/${name}`));
    return Object.assign(await this.subject(name), { daemon });
  }

  /**
   * The shipped command with the in-memory provider and default limits. `daemon` is its process, and `restart` kills
   * and replaces that.
   */
  async podferry({ link = false, nodeArgs = [], env } = {}) {
    const { name, kubeconfig } = await this.#identity();
    const server = { port: await this.workspace.port(), healthPort: await this.workspace.port() };
    const config = {
      provider: link ? await this.#executor(name) : MEMORY,
      node: { name, kubeconfig, address: '127.0.0.1', server },
    };
    const isReady = async () => (await fetch(`http://127.0.0.1:${server.healthPort}/readyz`, { method: 'HEAD' })).ok;
    const start = () => this.#command(name, 'node', config, isReady, nodeArgs, env);
    const daemon = await start();
    const subject = await this.subject(name);
    const restart = async () => {
      await subject.daemon.stop('SIGKILL');
      subject.daemon = await start();
    };
    return Object.assign(subject, { daemon, restart });
  }

  async #executor(name) {
    const [port, token] = [await this.workspace.port(), randomBytes(32).toString('hex')];
    await this.#command(name, 'executor', { provider: MEMORY, executor: { host: '127.0.0.1', port, token } }, () =>
      isListening(port),
    );
    return { module: 'remote', options: { url: `http://127.0.0.1:${port}`, token } };
  }

  async #command(name, role, config, isReady, nodeArgs = [], env) {
    const file = await this.workspace.write(`${name}-${role}.json`, JSON.stringify(config));
    const daemon = this.workspace.start(
      `${name}-${role}`,
      process.execPath,
      [...nodeArgs, CLI, role, '--config', file],
      env,
    );
    await daemon.until(isReady);
    return daemon;
  }

  /**
   * A ServiceAccount under the shipped RBAC. The bare loop gets one too, since the API server treats an administrator's
   * calls more kindly.
   */
  async #identity() {
    const account = uniqueName('node');
    await this.#cluster.runKubectl(
      ['create', '--validate=false', '-f', '-'],
      (await readFile(RBAC, 'utf8')).replaceAll('podferry', account),
    );
    return {
      name: `${account}-1`,
      kubeconfig: await this.#cluster.kubeconfigFor({ serviceAccount: account, namespace: account }),
    };
  }
}

/** Runs `work` on the kubeconfig's cluster, or without one on a fresh control plane. */
export async function onStage(kubeconfig, work) {
  const stage = new Stage();
  try {
    await stage.open(kubeconfig);
    return await work(stage);
  } finally {
    await stage.close();
  }
}

/** The running nodes that the flags name. */
export async function namedNodes(stage, { node, beside, image }) {
  return { node: await stage.subject(node, image), ...(beside && { beside: await stage.subject(beside, image) }) };
}

/**
 * The bare loop and its rivals: the nodes that the flags name, or else podferry in process and over the link.
 */
export async function contestants(stage, flags, { link = true } = {}) {
  const bareLoop = await stage.bareLoop();
  if (flags.node) return { bareLoop, ...(await namedNodes(stage, flags)) };
  return { bareLoop, node: await stage.podferry(), ...(link && { link: await stage.podferry({ link }) }) };
}

/** With pods that ask for no token, which makes the work the same for a node that never requests one. */
export async function tokenlessContestants(stage, flags) {
  const all = await contestants(stage, flags, { link: false });
  for (const subject of Object.values(all)) subject.podSpec = { automountServiceAccountToken: false };
  return all;
}
