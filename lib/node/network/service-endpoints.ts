import type { V1EndpointSlice, V1Service } from '@kubernetes/client-node';
import { messageOf } from '../../common/logger.js';
import type { Logger, Wire } from '../../provider/index.js';
import type { KubeClient } from '../kube/client.js';
import type { KubeObject } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';

const WATCH_SECONDS = 120;
const SERVICE_LABEL = 'kubernetes.io/service-name';
/** As kube-proxy does, it leaves out what has no cluster IP or belongs to another proxy. */
const PROXIED = '!service.kubernetes.io/headless,!service.kubernetes.io/service-proxy-name';

type Service = Wire<V1Service>;
type Slice = Wire<V1EndpointSlice>;

export interface ServiceEndpoint {
  address: string;
  port: number;
}

export interface ServiceEndpointsOptions {
  namespaces?: string[];
  client: KubeClient;
  logger: Logger;
  signal: AbortSignal;
}

/** What one watch has seen, by UID. */
interface View<T> {
  objects: Map<string | undefined, T>;
  isCurrent: boolean;
}

const isTcp = ({ protocol = 'TCP' }: { protocol?: string }): boolean => protocol === 'TCP';

/** The ready endpoints of a Service's port. There are none where kube-proxy would not simply pick one at random. */
export function readyEndpoints({ metadata, spec }: Service, port: number, slices: Slice[]): ServiceEndpoint[] {
  const servicePort = spec?.ports?.find((each) => isTcp(each) && each.port === port);
  if (!servicePort || spec?.sessionAffinity === 'ClientIP' || spec?.internalTrafficPolicy === 'Local') return [];
  const isOwn = (slice: Slice): boolean =>
    slice.addressType === 'IPv4' &&
    slice.metadata?.namespace === metadata?.namespace &&
    slice.metadata?.labels?.[SERVICE_LABEL] === metadata?.name;
  return slices.filter(isOwn).flatMap(({ ports, endpoints }) => {
    const targetPort = ports?.find((each) => isTcp(each) && (each.name ?? '') === (servicePort.name ?? ''))?.port;
    const ready = (endpoints ?? []).filter(({ conditions }) => conditions?.ready !== false);
    return targetPort ? ready.map(({ addresses: [address = ''] }) => ({ address, port: targetPort })) : [];
  });
}

/** Knows the pods behind each cluster IP, so that a pod can call a Service at its own site without the cluster. */
export class ServiceEndpoints {
  readonly #options: ServiceEndpointsOptions;
  /** One for each namespace that the node serves, or one for all. */
  readonly #scopes: { namespace?: string; services: View<Service>; slices: View<Slice> }[];

  constructor(options: ServiceEndpointsOptions) {
    this.#options = options;
    const view = <T>(): View<T> => ({ objects: new Map(), isCurrent: false });
    const namespaces = options.namespaces ?? [undefined];
    this.#scopes = namespaces.map((namespace) => ({ namespace, services: view(), slices: view() }));
  }

  /** Resolves when the signal aborts. */
  async run(): Promise<void> {
    const watches = this.#scopes.flatMap(({ namespace, services, slices }) => {
      const within = namespace === undefined ? '' : `/namespaces/${namespace}`;
      return [
        this.#watch(`/api/v1${within}/services`, services),
        this.#watch(`/apis/discovery.k8s.io/v1${within}/endpointslices`, slices),
      ];
    });
    await Promise.all(watches);
  }

  /** Undefined unless the address is known to be a Service's. */
  behind({ address, port }: ServiceEndpoint): ServiceEndpoint[] | undefined {
    for (const { services, slices } of this.#scopes) {
      if (!services.isCurrent || !slices.isCurrent) continue;
      const service = [...services.objects.values()].find(({ spec }) => spec?.clusterIPs?.includes(address));
      if (service) return readyEndpoints(service, port, [...slices.objects.values()]);
    }
    return undefined;
  }

  #watch<T extends KubeObject>(path: string, view: View<T>): Promise<void> {
    const { client, logger, signal } = this.#options;
    let hasWarned = false;
    const onList = (objects: T[]): void => {
      view.objects = new Map(objects.map((object) => [object.metadata?.uid, object]));
      view.isCurrent = true;
    };
    const onChange = (object: T, deleted: boolean): void => {
      if (deleted) view.objects.delete(object.metadata?.uid);
      else view.objects.set(object.metadata?.uid, object);
    };
    const onResume = (): void => {
      view.isCurrent = true;
      hasWarned = false;
    };
    const onError = (error: unknown): void => {
      view.isCurrent = false;
      if (!hasWarned) logger.warn('calls to Services go through the cluster', { path, error: messageOf(error) });
      hasWarned = true;
    };
    const watcher = { path, labelSelector: PROXIED, timeoutSeconds: WATCH_SECONDS };
    return listAndWatch(client, { ...watcher, onList, onChange, onResume, onError }, signal);
  }
}
