import { isIPv6 } from 'node:net';
import { messageOf } from '../../common/logger.js';
import type { KubeClient } from '../kube/client.js';
import { collectionPath, type KubeObject } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';
import type { Pod } from '../../provider/index.js';

const WATCH_SECONDS = 120;

export interface Service extends KubeObject {
  spec?: { clusterIP?: string; ports?: { name?: string; port: number; protocol?: string }[] };
}

export type Variables = [name: string, value: string][];

const variableName = (name: string): string => name.toUpperCase().replaceAll('-', '_');

/** The Docker-style variables that announce a Service. */
export function serviceVariables({ metadata, spec }: Service): Variables {
  const { clusterIP: host, ports = [] } = spec ?? {};
  if (!host || host === 'None' || !ports[0]) return [];
  const prefix = variableName(metadata?.name ?? '');
  const perPort = ports.flatMap(({ name, port, protocol = 'TCP' }, index): Variables => {
    const url = `${protocol.toLowerCase()}://${isIPv6(host) ? `[${host}]` : host}:${port}`;
    const link = `${prefix}_PORT_${port}_${protocol}`;
    const variables: Variables = [
      [link, url],
      [`${link}_PROTO`, protocol.toLowerCase()],
      [`${link}_PORT`, String(port)],
      [`${link}_ADDR`, host],
    ];
    if (name) variables.push([`${prefix}_SERVICE_PORT_${variableName(name)}`, String(port)]);
    if (index === 0) variables.push([`${prefix}_PORT`, url]);
    return variables;
  });
  return [[`${prefix}_SERVICE_HOST`, host], [`${prefix}_SERVICE_PORT`, String(ports[0].port)], ...perPort];
}

/** Keeps the service variables of each namespace that the node serves. */
export class Services {
  readonly #client: KubeClient;
  readonly #byNamespace = new Map<string, Map<string, Variables>>();
  /** By watched namespace, or under undefined for all: why it has not been listed yet, if it has not. */
  readonly #listings = new Map<string | undefined, Promise<string | undefined>>();
  readonly #apiVariables: Variables;

  /** `api` is the Service, real or made up, through which pods reach the API server. */
  constructor(client: KubeClient, api: Service) {
    this.#client = client;
    this.#apiVariables = serviceVariables(api);
  }

  /** Resolves when the signal aborts. */
  run(namespace: string | undefined, signal: AbortSignal): Promise<void> {
    let answered: (problem: string | undefined) => void;
    let listed = false;
    const firstAnswer = new Promise<string | undefined>((resolve) => {
      answered = resolve;
    });
    this.#listings.set(namespace, firstAnswer);
    const answer = (problem: string | undefined): void => {
      answered(problem);
      this.#listings.set(namespace, Promise.resolve(problem));
    };
    return listAndWatch<Service>(
      this.#client,
      {
        path: collectionPath('services', namespace),
        timeoutSeconds: WATCH_SECONDS,
        onList: (services) => {
          if (namespace === undefined) this.#byNamespace.clear();
          else this.#byNamespace.delete(namespace);
          for (const service of services) this.#keep(service, false);
          listed = true;
          answer(undefined);
        },
        onChange: (service, deleted) => this.#keep(service, deleted),
        onError: (error) => {
          if (!listed) answer(messageOf(error));
        },
      },
      signal,
    ).then(() => answered('the node is stopping'));
  }

  /** In place of `run`, for a pod that is resolved only once. */
  async readOnce(namespace: string, signal: AbortSignal): Promise<void> {
    const { items } = await this.#client.get<{ items: Service[] }>(collectionPath('services', namespace), { signal });
    for (const service of items) this.#keep(service, false);
  }

  async variablesFor({ metadata: { namespace }, spec }: Pod): Promise<Variables> {
    if (spec.enableServiceLinks === false) return this.#apiVariables;
    const problem = await (this.#listings.get(namespace) ?? this.#listings.get(undefined));
    if (problem !== undefined)
      throw new Error(`services have not yet been read at least once, cannot construct envvars: ${problem}`);
    const local = this.#byNamespace.get(namespace);
    return [...(local?.has('kubernetes') ? [] : this.#apiVariables), ...[...(local?.values() ?? [])].flat()];
  }

  #keep(service: Service, deleted: boolean): void {
    const { namespace = '', name = '' } = service.metadata ?? {};
    if (namespace === 'default' && name === 'kubernetes') return;
    const services = this.#byNamespace.get(namespace) ?? new Map<string, Variables>();
    const variables = deleted ? [] : serviceVariables(service);
    if (variables.length > 0) services.set(name, variables);
    else services.delete(name);
    if (services.size > 0) this.#byNamespace.set(namespace, services);
    else this.#byNamespace.delete(namespace);
  }
}
