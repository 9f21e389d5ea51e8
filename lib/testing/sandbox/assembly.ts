import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { V1Node } from '@kubernetes/client-node';
import { type ControlPlane, startControlPlane } from '../cluster/control-plane.js';
import { Account } from '../host/account.js';
import { isListening } from '../host/claims.js';
import { CLI, PACKAGE_ROOT } from '../host/package.js';
import { Workspace } from '../host/workspace.js';
import { ADDRESSES } from '../network/addresses.js';
import { ClusterNamespace } from '../network/namespace.js';
import { podferryImage } from '../network/node-images.js';
import { REAL_NODE_NAME, type RealNode, startRealNode } from '../network/real-node.js';
import { type Backend, startBackend } from './backends.js';
import { SandboxFolder } from './folder.js';
import type { TestSlurm } from './slurm.js';
import { Supervised } from './supervised.js';
import type { Sandbox, SandboxOptions, SandboxRole } from './types.js';

const RBAC = 'rbac.yaml';
const STORAGE = 'optional/storage.yaml';
const NETWORK_RBAC = 'optional/network.yaml';
/** The names that the shipped RBAC is written for. */
const NODE_NAME = 'podferry-1';
const NODE_ACCOUNT = { serviceAccount: 'podferry', namespace: 'podferry' };
const CLI_SETTING = /^PODFERRY_(CONFIG$|(NODE|EXECUTOR|PROVIDER|LOG)_)/;

const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

function merged(base: object, more: object = {}): object {
  const result: Record<string, unknown> = { ...base };
  for (const [key, value] of Object.entries(more))
    result[key] = isRecord(result[key]) && isRecord(value) ? merged(result[key], value) : value;
  return result;
}

async function isSchedulable({ client }: ControlPlane): Promise<boolean> {
  const { spec, status } = await client.get<V1Node>(`/api/v1/nodes/${NODE_NAME}`);
  const isReady =
    status?.conditions?.some((condition) => condition.type === 'Ready' && condition.status === 'True') ?? false;
  return isReady && !spec?.taints?.some(({ key }) => key.startsWith('node.kubernetes.io/'));
}

/** Builds a sandbox part by part, and takes down whatever it has built. */
class Assembly {
  readonly #options: SandboxOptions;
  readonly #workspace: Workspace;
  readonly #folder: SandboxFolder;
  readonly #clusters: (ControlPlane | TestSlurm | RealNode | undefined)[] = [];
  readonly #processes: Partial<Record<SandboxRole, Supervised>> = {};
  #account: Account | undefined;
  #namespace: ClusterNamespace | undefined;
  #publish = (): void => undefined;
  #stopped: Promise<void> | undefined;

  constructor(options: SandboxOptions, workspace: Workspace, folder: SandboxFolder) {
    this.#options = options;
    this.#workspace = workspace;
    this.#folder = folder;
  }

  async start(): Promise<Sandbox> {
    const { provider, link = provider === 'slurm', providerOptions: extra } = this.#options;
    await this.#openAccount(link);
    await this.#openNamespace();
    const [cluster, backend] = await this.#startClusters();
    const realNode = await this.#startRealNode(cluster);
    const providerOptions = merged(backend.options, extra);
    const module = { module: backend.module, options: providerOptions };
    const [executor, kubeconfig] = await Promise.all([
      link ? this.#startExecutor(module) : undefined,
      this.#grantRights(cluster),
    ]);
    const remote = executor && {
      module: 'remote',
      options: { url: executor.executorUrl, tokenFile: executor.executorTokenFile },
    };
    await this.#startNode(remote ?? module, { kubeconfig, ...backend.node }, cluster);

    const processes = this.#processes;
    const { hostDir, logDir } = this.#folder;
    const facts = {
      kubeconfig: cluster.kubeconfig,
      kubectl: cluster.kubectl,
      node: NODE_NAME,
      ...(realNode && { clusterNode: REAL_NODE_NAME }),
      ...executor,
      ...backend.facts,
      hostDir,
    };
    this.#publish = () =>
      this.#folder.publish({ ...facts, nodePid: processes.node?.pid, executorPid: processes.executor?.pid });
    this.#publish();
    return {
      ...facts,
      get nodePid() {
        return processes.node?.pid;
      },
      get executorPid() {
        return processes.executor?.pid;
      },
      cluster,
      slurm: backend.slurm,
      providerOptions,
      logDir,
      account: this.#account,
      realNode,
      stop: () => this.stop(),
    };
  }

  stop(): Promise<void> {
    this.#stopped ??= this.#stopParts();
    return this.#stopped;
  }

  async #stopParts(): Promise<void> {
    await Promise.all(Object.values(this.#processes).map((each) => each.stop()));
    await Promise.all(this.#clusters.map(async (cluster) => cluster?.stop()));
    await this.#namespace?.stop();
    await this.#folder.close();
    await this.#workspace.close();
  }

  async #openAccount(hasExecutor: boolean): Promise<void> {
    const { as, subordinateIds } = this.#options;
    if (as === undefined) return;
    if (!hasExecutor) throw new Error('--as needs an executor, which the slurm provider has');
    const { hostDir, stateDir } = this.#folder;
    this.#account = await Account.open(as, { workspace: this.#workspace, subordinateIds });
    await this.#account.own(hostDir);
    await this.#account.share(stateDir);
  }

  async #openNamespace(): Promise<void> {
    const { network, provider } = this.#options;
    if (!network) return;
    if (provider !== 'slurm') throw new Error('--network needs the slurm provider');
    this.#namespace = await ClusterNamespace.open(this.#folder.logDir);
  }

  async #startRealNode(cluster: ControlPlane): Promise<RealNode | undefined> {
    if (!this.#namespace) return undefined;
    const node = await startRealNode(cluster, this.#namespace, {
      logDir: this.#folder.logDir,
      signal: this.#options.signal,
    });
    this.#clusters.push(node);
    return node;
  }

  /** Both are awaited even if one fails, so that the other can be stopped. */
  async #startClusters(): Promise<[ControlPlane, Backend]> {
    const { provider, slurmSettings: settings, debianImage, signal } = this.#options;
    const { logDir } = this.#folder;
    const [plane, backend] = [
      startControlPlane({ logDir, signal, namespace: this.#namespace }),
      startBackend(provider, this.#folder, { settings, logDir, signal, debianImage, account: this.#account }),
    ];
    await Promise.allSettled([
      plane.then((started) => this.#clusters.push(started)),
      backend.then(({ slurm }) => this.#clusters.push(slurm)),
    ]);
    return Promise.all([plane, backend]);
  }

  async #grantRights(cluster: ControlPlane): Promise<string> {
    const hasStorage = this.#options.provider === 'slurm';
    const files = [RBAC, ...(hasStorage ? [STORAGE] : []), ...(this.#namespace ? [NETWORK_RBAC] : [])];
    const flags = files.map((file) => `--filename=${join(PACKAGE_ROOT, 'examples/deploy/manifests', file)}`);
    await cluster.runKubectl(['create', '--validate=false', ...flags]);
    const asDefault = { metadata: { annotations: { 'storageclass.kubernetes.io/is-default-class': 'true' } } };
    if (hasStorage) await cluster.client.patch(`/apis/storage.k8s.io/v1/storageclasses/${NODE_NAME}`, asDefault);
    return cluster.kubeconfigFor(NODE_ACCOUNT);
  }

  async #startExecutor(provider: object): Promise<{ executorUrl: string; executorTokenFile: string }> {
    const port = await this.#workspace.port();
    const tokenFile = await this.#workspace.write('executor-token', randomBytes(32).toString('hex'));
    await this.#account?.own(tokenFile);
    await this.#supervise(
      'executor',
      { provider, executor: { host: '127.0.0.1', port, tokenFile, interlink: true } },
      () => isListening(port),
    );
    await this.#namespace?.importPort(port);
    return { executorUrl: `http://127.0.0.1:${port}`, executorTokenFile: tokenFile };
  }

  async #startNode(provider: object, settings: object, cluster: ControlPlane): Promise<void> {
    const server = { port: await this.#workspace.port(), healthPort: await this.#workspace.port() };
    await this.#namespace?.exportPort(server.healthPort);
    const node = merged(
      { name: NODE_NAME, server, ...(await this.#networkSettings(cluster)), ...settings },
      this.#options.nodeOptions,
    );
    const isServing = async (): Promise<boolean> =>
      (await fetch(`http://127.0.0.1:${server.healthPort}/readyz`, { method: 'HEAD' })).ok;
    await this.#supervise(
      'node',
      { provider, node },
      async () => (await isServing()) && (this.#processes.node !== undefined || isSchedulable(cluster)),
    );
  }

  async #networkSettings({ url }: ControlPlane): Promise<object> {
    const podApiServer = { host: '127.0.0.1', port: Number(new URL(url).port) };
    if (!this.#namespace) return { address: '127.0.0.1', podApiServer };
    const network = { mode: 'cluster', standInImage: await podferryImage(), ranges: [ADDRESSES.all] };
    return { address: ADDRESSES.host, network };
  }

  /** The executor runs as the account, and the node inside the cluster's namespace. */
  #commandFor(role: SandboxRole, argv: string[]): string[] {
    const placed = role === 'executor' ? this.#account?.command(argv) : this.#namespace?.command(argv).flat();
    return placed ?? argv;
  }

  async #supervise(role: SandboxRole, config: object, isUp: () => Promise<boolean>): Promise<void> {
    const file = join(this.#folder.stateDir, `${role}.json`);
    await writeFile(file, JSON.stringify(config, null, 2));
    if (role === 'executor') await this.#account?.own(file);
    const [program = '', ...args] = this.#commandFor(role, [process.execPath, CLI, role, '--config', file]);
    // Settings meant for the user's real node must not redirect this one.
    const unset = Object.fromEntries(
      Object.keys(process.env)
        .filter((name) => CLI_SETTING.test(name))
        .map((name) => [name, undefined]),
    );
    // Jobs inherit it, so their scratch folders and processes go with the workspace.
    const env = { ...unset, TMPDIR: this.#workspace.dir };
    this.#processes[role] = await Supervised.start(
      {
        start: () => this.#workspace.start(role, program, args, env),
        isUp,
        onRestart: (ending) => {
          this.#publish();
          this.#options.onRestart?.(role, ending);
        },
      },
      this.#options.signal,
    );
  }
}

/**
 * Starts a control plane, a backend and a node, and resolves once pods can be scheduled and sandbox.json is written.
 */
export async function startSandbox(options: SandboxOptions): Promise<Sandbox> {
  const scratch = await Workspace.open('sandbox');
  return scratch.orClose(async (workspace) => {
    const folder = await SandboxFolder.open(options.dir ?? workspace.dir);
    workspace.logDir = folder.logDir;
    const assembly = new Assembly(options, workspace, folder);
    return assembly.start().catch(async (error: unknown) => {
      await assembly.stop();
      throw error;
    });
  });
}
