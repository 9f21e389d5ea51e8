import { randomUUID } from 'node:crypto';
import { silentLogger } from '../common/logger.js';
import { OptionsError, suggestion } from '../common/options.js';
import type { Container, ListContext, Pod, PodEvent, ResolvedContainer, ResolvedPod } from '../provider/index.js';

/** A container for `buildPod`. Default: `main`, of the image `busybox`, with nothing else set. */
export interface TestContainerParts extends Partial<ResolvedContainer> {
  /** More fields for its entry in the Pod, such as `resources`. */
  spec?: Partial<Container>;
}

/** What `buildPod` takes. Default: a new UID, the namespace `default`, one container and `restartPolicy: Never`. */
export interface TestPodParts extends Partial<
  Pick<ResolvedPod, 'uid' | 'namespace' | 'name' | 'restartPolicy' | 'volumes' | 'pullCredentials'>
> {
  containers?: TestContainerParts[];
  initContainers?: TestContainerParts[];
  /** More fields for the Pod's metadata, such as `annotations`. */
  metadata?: Partial<Pod['metadata']>;
  /** More fields for the Pod's spec. */
  spec?: Partial<Pod['spec']>;
}

/** Lays `parts` over `defaults`, which name every key that is allowed. */
function completed<T extends object>(source: string, defaults: T, parts: Partial<T>): T {
  const known = Object.keys(defaults);
  const stray = Object.keys(parts).find((key) => !known.includes(key));
  if (stray !== undefined) throw new OptionsError(`${source}: ${stray}: unknown key; ${suggestion(stray, known)}`);
  const entries = [...Object.entries(defaults), ...Object.entries(parts)];
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined)) as T;
}

function buildContainer(parts: TestContainerParts): { resolved: ResolvedContainer; entry: Container } {
  const unset = { workingDir: undefined, podIPMarker: undefined, targetContainer: undefined, spec: undefined };
  const defaults = { name: 'main', image: 'busybox', command: [], args: [], env: {}, mounts: [], ...unset };
  const { spec, ...resolved } = completed<ResolvedContainer & TestContainerParts>('buildPod', defaults, parts);
  const { name, image, command, args } = resolved;
  return { resolved, entry: { name, image, command, args, ...spec } };
}

/** A `ResolvedPod` for a unit test, with a Pod inside that agrees with it. */
export function buildPod(parts: TestPodParts = {}): ResolvedPod {
  const newUid = randomUUID();
  const defaults: Required<TestPodParts> = {
    uid: newUid,
    namespace: 'default',
    name: `pod-${newUid.slice(0, 8)}`,
    restartPolicy: 'Never',
    containers: [{}],
    initContainers: [],
    volumes: [],
    pullCredentials: [],
    metadata: {},
    spec: {},
  };
  const { metadata, spec, ...whole } = completed('buildPod', defaults, parts);
  const { uid, namespace, name, restartPolicy } = whole;
  const containers = whole.containers.map(buildContainer);
  const inits = whole.initContainers.map((each, index) => buildContainer({ name: `init-${index}`, ...each }));
  const pod: Pod = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { uid, namespace, name, creationTimestamp: new Date().toISOString(), ...metadata },
    spec: {
      restartPolicy,
      terminationGracePeriodSeconds: 30,
      containers: containers.map(({ entry }) => entry),
      ...(inits.length > 0 && { initContainers: inits.map(({ entry }) => entry) }),
      ...spec,
    },
  };
  return {
    ...whole,
    pod,
    containers: containers.map(({ resolved }) => resolved),
    initContainers: inits.map(({ resolved }) => resolved),
  };
}

/** A context for a unit test, which suits every method. It keeps the events that it is given in `events`. */
export function buildContext(parts: Partial<ListContext> = {}): ListContext & { events: PodEvent[] } {
  const events: PodEvent[] = [];
  const defaults: ListContext = {
    signal: new AbortController().signal,
    logger: silentLogger,
    owner: { node: 'test-node', cluster: 'test-cluster' },
    event: (event) => void events.push(event),
    handedOver: [],
    backend: undefined,
    client: undefined,
  };
  return { ...completed('buildContext', defaults, parts), events };
}
