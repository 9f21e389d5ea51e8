import { randomBytes } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { V1Node } from '@kubernetes/client-node';
import { type ControlPlane, startControlPlane } from '../cluster/control-plane.js';
import { Account } from '../host/account.js';
import { isListening } from '../host/claims.js';
import { CLI } from '../host/package.js';
import { Workspace } from '../host/workspace.js';
import { type Backend, type ProviderName, startBackend } from './backends.js';
import { SandboxFolder } from './folder.js';
import type { Slurm, SlurmOptions } from './slurm.js';
import { Supervised } from './supervised.js';

const RBAC = new URL('../../../../examples/deploy/manifests/rbac.yaml', import.meta.url);
/** The names that the shipped RBAC is written for. */
const NODE_NAME = 'podferry-1';
const NODE_ACCOUNT = { serviceAccount: 'podferry', namespace: 'podferry' };
const CLI_SETTING = /^PODFERRY_(CONFIG$|(NODE|EXECUTOR|PROVIDER|LOG)_)/;

type Role = 'node' | 'executor';

export interface SandboxOptions {
  provider: ProviderName;
  /** Default: a temporary folder, which goes with the sandbox. */
  dir?: string;
  /** Whether the provider runs in an executor. Default: only `slurm` does. */
  link?: boolean;
  /** For root: the ordinary account that runs Slurm's jobs and the executor. */
  as?: string;
  /** With `as`: the account has a range of subordinate ids, as a site can give it. */
  subordinateIds?: boolean;
  /** With `slurm`: pods can also use the Debian image, which takes a minute to build the first time. */
  debianImage?: boolean;
  /** These three are merged into what the sandbox sets; lists replace. */
  providerOptions?: object;
  nodeOptions?: object;
  slurmSettings?: SlurmOptions['settings'];
  /** Gives up the start. */
  signal?: AbortSignal;
  onRestart?(role: Role, ending: string): void;
}

/** The content of sandbox.json. */
type Facts = Partial<Backend['facts']> & {
  kubeconfig: string;
  kubectl: string;
  node: string;
  nodePid?: number;
  executorPid?: number;
  executorUrl?: string;
  executorTokenFile?: string;
  hostDir: string;
};

/** A running sandbox. Its process ids follow restarts. */
export type Sandbox = Facts & {
  cluster: ControlPlane;
  slurm: Slurm | undefined;
  providerOptions: object;
  logDir: string;
  /** Set with `as`. What a test makes for pods to write in must be open to it. */
  account: Account | undefined;
  stop(): Promise<void>;
};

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
  readonly #clusters: (ControlPlane | Slurm | undefined)[] = [];
  readonly #processes: Partial<Record<Role, Supervised>> = {};
  #account: Account | undefined;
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
    const [cluster, backend] = await this.#startClusters();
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

  /** Both are awaited even if one fails, so that the other can be stopped. */
  async #startClusters(): Promise<[ControlPlane, Backend]> {
    const { provider, slurmSettings: settings, debianImage, signal } = this.#options;
    const { logDir } = this.#folder;
    const [plane, backend] = [
      startControlPlane({ logDir, signal }),
      startBackend(provider, this.#folder, { settings, logDir, signal, debianImage, account: this.#account }),
    ];
    await Promise.allSettled([
      plane.then((started) => this.#clusters.push(started)),
      backend.then(({ slurm }) => this.#clusters.push(slurm)),
    ]);
    return Promise.all([plane, backend]);
  }

  async #grantRights(cluster: ControlPlane): Promise<string> {
    await cluster.runKubectl(['create', '--validate=false', '-f', '-'], await readFile(RBAC, 'utf8'));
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
    return { executorUrl: `http://127.0.0.1:${port}`, executorTokenFile: tokenFile };
  }

  async #startNode(provider: object, settings: object, cluster: ControlPlane): Promise<void> {
    const server = { port: await this.#workspace.port(), healthPort: await this.#workspace.port() };
    const podApiServer = { host: '127.0.0.1', port: Number(new URL(cluster.url).port) };
    const node = merged(
      { name: NODE_NAME, address: '127.0.0.1', server, podApiServer, ...settings },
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

  async #supervise(role: Role, config: object, isUp: () => Promise<boolean>): Promise<void> {
    const file = join(this.#folder.stateDir, `${role}.json`);
    await writeFile(file, JSON.stringify(config, null, 2));
    const account = role === 'executor' ? this.#account : undefined;
    await account?.own(file);
    const plain = [process.execPath, CLI, role, '--config', file];
    const [program = '', ...args] = account?.command(plain) ?? plain;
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
