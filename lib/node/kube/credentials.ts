import { existsSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import type { KubeConfig } from '@kubernetes/client-node';
import { parse } from 'yaml';
import { OptionsError } from '../../common/options.js';
import { readSetting } from '../../common/setting-file.js';

/** Where the API server is, and how to prove who we are, at this moment. */
export interface Credentials {
  server: URL;
  proxyUrl: string | undefined;
  headers: Record<string, string>;
  tls: Pick<RequestOptions, 'ca' | 'cert' | 'key' | 'servername' | 'rejectUnauthorized'>;
}

interface Loaded {
  config: KubeConfig;
  /** The client ignores kubectl's `tokenFile` key, so it is read here. */
  tokenFile?: string;
}

/** The kubeconfig files in kubectl's order of search; none means in-cluster credentials. */
function findFiles(kubeconfig: string | undefined): string[] {
  if (kubeconfig !== undefined) return [kubeconfig];
  const listed = process.env.KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const present = listed.filter((file) => existsSync(file));
  if (listed.length > 0) return present.length > 0 ? present : listed;
  if (process.env.KUBERNETES_SERVICE_HOST) return [];
  const home = join(homedir(), '.kube', 'config');
  if (existsSync(home)) return [home];
  throw new OptionsError(
    'no Kubernetes credentials found: set "kubeconfig" or KUBECONFIG, or run in a pod with a service account',
  );
}

const read = (file: string): string => readSetting('kubeconfig', file);

function tokenFileOf(user: string | undefined, file: string): string[] {
  const { users } = parse(read(file)) as { users?: { name: string; user?: { tokenFile?: string } }[] | null };
  const tokenFile = users?.find(({ name }) => name === user)?.user?.tokenFile;
  return tokenFile ? [resolve(dirname(file), tokenFile)] : [];
}

async function load(files: string[], context: string | undefined): Promise<Loaded> {
  // Loaded late: it takes half a second and 60 MB, which an executor never needs.
  const { KubeConfig } = await import('@kubernetes/client-node');
  const config = new KubeConfig();
  if (files.length === 0) config.loadFromCluster();
  for (const file of files) {
    const part = new KubeConfig();
    const text = read(file);
    try {
      part.loadFromString(text);
      part.makePathsAbsolute(dirname(resolve(file)));
    } catch {
      // The parser's message quotes the file, and so its keys.
      throw new OptionsError(`${file} is not a valid kubeconfig: check it with "kubectl config view"`);
    }
    config.loadFromOptions({
      clusters: [...config.clusters, ...part.clusters],
      users: [...config.users, ...part.users],
      contexts: [...config.contexts, ...part.contexts],
      currentContext: context ?? (config.currentContext || part.currentContext),
    });
  }
  return { config, tokenFile: files.flatMap((file) => tokenFileOf(config.getCurrentUser()?.name, file))[0] };
}

/** The caller's own object is left on its context. */
function inContext(config: KubeConfig, context: string | undefined): KubeConfig {
  return context === undefined
    ? config
    : Object.assign(Object.create(config) as KubeConfig, { currentContext: context });
}

/** Reads credentials anew each time it is asked, so that rotated ones are picked up. */
export class CredentialSource {
  readonly #kubeconfig: string | KubeConfig | undefined;
  readonly #context: string | undefined;
  #loaded: (Loaded & { texts: string }) | undefined;

  constructor(kubeconfig: string | KubeConfig | undefined, context: string | undefined) {
    this.#kubeconfig = kubeconfig;
    this.#context = context;
  }

  /** `distrust` also drops what an exec plugin or a token file gave earlier. */
  async read(distrust: boolean): Promise<Credentials> {
    const { config, tokenFile } = await this.#current(distrust);
    const cluster = config.getCurrentCluster();
    if (!cluster) {
      const known = config.contexts.map(({ name }) => name).join(', ') || 'none';
      throw new OptionsError(
        `the kubeconfig has no cluster for the context "${config.currentContext}": set "context" to one of: ${known}`,
      );
    }
    const options: RequestOptions = {};
    await config.applyToHTTPSOptions(options);
    const { ca, cert, key, servername, rejectUnauthorized = true } = options;
    const headers = { ...options.headers } as Record<string, string>;
    if (tokenFile !== undefined) headers.Authorization = `Bearer ${readSetting('tokenFile', tokenFile).trim()}`;
    if (headers.Authorization) headers.Authorization = headers.Authorization.trim();
    return {
      server: new URL(cluster.server),
      proxyUrl: cluster.proxyUrl,
      headers,
      tls: { ca, cert, key, servername, rejectUnauthorized },
    };
  }

  async #current(distrust: boolean): Promise<Loaded> {
    if (typeof this.#kubeconfig === 'object') return { config: inContext(this.#kubeconfig, this.#context) };
    const files = findFiles(this.#kubeconfig);
    const texts = files.map(read).join('\n');
    if (distrust || this.#loaded?.texts !== texts) this.#loaded = { texts, ...(await load(files, this.#context)) };
    return this.#loaded;
  }
}
