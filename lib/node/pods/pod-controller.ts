import { messageOf } from '../../common/logger.js';
import { hasEnded } from '../../pod-spec/pods.js';
import type { Pod } from '../../provider/index.js';
import { collectionPath, readPod } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';
import type { BackendClaim, Predecessor } from '../registration/election.js';
import { Accounts } from '../resolve/accounts.js';
import type { Surroundings } from '../resolve/pod-resolver.js';
import { type Service, Services } from '../resolve/services.js';
import { TokenRequester } from '../resolve/token-requester.js';
import { WatchedObjects } from '../resolve/watched-objects.js';
import { BACKEND_CLASH, mayHaveTaken, takeCensus } from './backends.js';
import { warning } from './notices.js';
import type { PodServices, PodTools } from './pod-tools.js';
import { ReportFeed } from './report-feed.js';
import { ReportRouter } from './report-router.js';
import { ResolveLimiter } from './resolve-limiter.js';
import { RestartBackoff } from './restart-backoff.js';
import type { Obstacle } from './status.js';
import { TolerationLifter } from './tolerations.js';
import { PodWorker } from './worker.js';
import { WritePacer } from './write-pacer.js';

/** Short, since a silent watch here means that new pods wait. */
const WATCH_SECONDS = 25;
/** A failed token request is repeated this often before the pod shows it. The pod's worker then goes on trying. */
const QUIET_TOKEN_RETRIES = 2;
const ACCOUNT_GATHER_MS = 1000;

const UNCOUNTED: Obstacle = { message: "Waiting for the backend to show that it holds the node's other pods" };

export interface PodControllerOptions
  extends PodServices, Pick<Surroundings, 'claims' | 'podCa' | 'hostIP' | 'allocatable'> {
  /** Undefined for all. */
  namespaces: string[] | undefined;
  /** How pods reach the API server. */
  apiService: Service;
  runOwnerlessPodsOnce: boolean;
  liftsTolerations(): boolean;
  predecessor: Predecessor | undefined;
  /** Hears when `claim` may have changed. */
  onClaimChange(): void;
  pollMs: number;
  /** Stops the controller. */
  signal: AbortSignal;
}

const nameOf = ({ metadata }: Pod): string => `${metadata.namespace}/${metadata.name}`;

/** Watches the node's pods and the provider's reports, and keeps a worker for each pod. */
export class PodController {
  readonly #options: PodControllerOptions;
  readonly #workers = new Map<string, PodWorker>();
  readonly #byName = new Map<string, PodWorker>();
  readonly #router: ReportRouter;
  readonly #feed: ReportFeed;
  readonly #lifter: TolerationLifter;
  readonly #tools: PodTools;
  /** The namespaces whose pods have not been listed yet. */
  readonly #unlisted: Set<string | undefined>;
  /** A backend that was seen to hold all live pods before its first list came. */
  #undisputed: string | undefined;
  /** Why the pods are not being followed, or undefined if they are. */
  problem: string | undefined = 'the pods have not been listed yet';

  constructor(options: PodControllerOptions) {
    this.#options = options;
    this.#unlisted = new Set(options.namespaces ?? [undefined]);
    const { client, calls, network, claims, telemetry, signal, podCa, hostIP, allocatable, runOwnerlessPodsOnce } =
      options;
    const onRetry = (): void => telemetry.tokenRetried();
    this.#tools = {
      ...options,
      node: {
        hostIP,
        runOwnerlessPodsOnce,
        features: () => calls.features,
        backend: () => calls.backend,
        amendReport: (report) => network.amend(report),
      },
      surroundings: {
        objects: new WatchedObjects(client),
        services: new Services(client, options.apiService),
        tokens: new TokenRequester({ client, retries: QUIET_TOKEN_RETRIES, onRetry }),
        claims,
        podCa,
        hostIP,
        allocatable,
      },
      resolveLimiter: new ResolveLimiter(() => client.isBackedUp()),
      accounts: { prompt: new Accounts(client, signal, 0), gathered: new Accounts(client, signal, ACCOUNT_GATHER_MS) },
      backoff: new RestartBackoff(),
      pacer: new WritePacer(),
      objectionTo: (backend) => this.#objectionTo(backend),
      listSoon: () => this.#feed.listSoon(),
      outdate: (uid) => this.#feed.outdate(uid),
    };
    const workers = this.#workers;
    const serves = (namespace: string): boolean => this.#serves(namespace);
    this.#router = new ReportRouter({ ...options, ...this.#tools, workers, serves });
    this.#feed = new ReportFeed(calls, this.#router, options.pollMs, options.logger);
    this.#lifter = new TolerationLifter({ ...options, workers });
  }

  /** Why the provider cannot be listed, if it cannot. */
  get providerProblem(): string | undefined {
    return this.#feed.problem;
  }

  /** Says so if another backend than the provider's holds live pods. */
  get clash(): string | undefined {
    return this.#feed.problem === undefined ? this.#router.census?.clash : undefined;
  }

  get claim(): BackendClaim {
    const { provenBackend, census } = this.#router;
    return { own: provenBackend, awaited: census?.awaited ?? [] };
  }

  /** Resolves once the signal has aborted and all work has stopped. The provider's pods run on. */
  async run(): Promise<void> {
    const { signal } = this.#options;
    const { services, objects } = this.#tools.surroundings;
    const namespaces = [...this.#unlisted];
    const running = namespaces.map((namespace) => services.run(namespace, signal));
    const firstList = (namespace: string | undefined): Promise<void> =>
      new Promise((listed) => running.push(this.#watch(namespace, listed).then(listed)));
    // Reports are matched to workers, so the pods must be known first.
    await Promise.all(namespaces.map(firstList));
    await Promise.all([...running, this.#feed.run(signal), this.#lifter.run()]);
    await Promise.all([...this.#workers.values()].map((worker) => worker.stop()));
    objects.stop();
  }

  /** Before a clean stop: keeps the pods that are too young to have had it done from being evicted. */
  prepareForOutage(): Promise<void> {
    return this.#lifter.liftAll();
  }

  /** Fails the live pods of a backend that is gone for good, and says on the Node what came of it. */
  async writeOff(backend: string): Promise<void> {
    const { events, logger, signal } = this.#options;
    await this.#feed.nextList(signal);
    const workers = [...this.#workers.values()].filter(({ state }) => state.backend === backend);
    const answers = this.#feed.problem === undefined && this.#router.census?.backend === backend;
    if (answers || workers.length === 0) {
      const cause = answers ? 'it is the one that answers now' : 'no pod records it';
      events.onNode(warning('WriteOffRefused', `The backend ${backend} was not written off: ${cause}`));
      return;
    }
    const live = workers.filter(({ state }) => !hasEnded(state.pod)).length;
    for (const worker of workers) worker.writeOff();
    logger.warn('a backend was written off', { backend, pods: live });
    events.onNode(warning('BackendWrittenOff', `The backend ${backend} was written off, with ${live} live pods`));
  }

  /** The backend is in trouble, which its pushed reports may not show. */
  listSoon(): void {
    this.#feed.listSoon();
  }

  /** Something that the pod's status follows from has changed, outside its reports. */
  writeStatus(uid: string): void {
    void this.#workers.get(uid)?.writeNow();
  }

  pods(): Pod[] {
    return [...this.#byName.values()].map(({ state }) => state.pod);
  }

  async findPod(namespace: string, name: string): Promise<Pod | undefined> {
    const { client, nodeName } = this.#options;
    const worker = this.#byName.get(`${namespace}/${name}`);
    // The caller may have seen a status of which our own write has not returned yet.
    await worker?.written();
    if (worker && !worker.state.gone) return worker.state.pod;
    if (!this.#serves(namespace)) return undefined;
    return readPod(client, nodeName, namespace, name, { priority: 'finish' });
  }

  #serves(namespace: string): boolean {
    return this.#options.namespaces?.includes(namespace) ?? true;
  }

  /** Pods that record another backend may yet turn up in this one's list, so only a list proves a clash. */
  #objectionTo(backend: string): Obstacle | undefined {
    const { census } = this.#router;
    if (census?.backend === backend) return census.clash ? { reason: BACKEND_CLASH, message: census.clash } : undefined;
    if (this.#undisputed === backend && !census) return undefined;
    if (this.#unlisted.size > 0) return UNCOUNTED;
    this.#feed.listSoon();
    if (takeCensus(this.#router.states(), backend, this.#options.nodeName).clash) return UNCOUNTED;
    this.#undisputed = backend;
    return undefined;
  }

  #watch(namespace: string | undefined, listed: () => void): Promise<void> {
    const { client, nodeName, logger, signal } = this.#options;
    return listAndWatch<Pod>(
      client,
      {
        path: collectionPath('pods', namespace),
        fieldSelector: `spec.nodeName=${nodeName}`,
        timeoutSeconds: WATCH_SECONDS,
        onList: (pods) => {
          this.#takeList(namespace, pods);
          listed();
        },
        onChange: (pod, deleted) => {
          const worker = this.#workers.get(pod.metadata.uid);
          if (!deleted) this.#takePod(pod, true);
          else if (worker) this.#takeDeletion(worker, pod);
        },
        onError: (error) => {
          const problem = messageOf(error);
          if (problem !== this.problem) logger.warn('the watch of pods broke and will be resumed', { error: problem });
          this.problem = problem;
        },
        onResume: () => {
          this.problem = undefined;
        },
      },
      signal,
    );
  }

  #takeList(namespace: string | undefined, pods: Pod[]): void {
    const present = new Set(pods.map(({ metadata }) => metadata.uid));
    for (const [uid, worker] of this.#workers) {
      const isCovered = namespace === undefined || namespace === worker.state.pod.metadata.namespace;
      if (isCovered && !present.has(uid)) this.#takeDeletion(worker);
    }
    for (const pod of pods) this.#takePod(pod, false);
    this.#unlisted.delete(namespace);
    this.problem = undefined;
  }

  #takePod(pod: Pod, isNew: boolean): void {
    const { uid } = pod.metadata;
    const known = this.#workers.get(uid);
    if (known) return known.takePod(pod);
    const worker = new PodWorker(pod, this.#tools, isNew);
    if (!isNew) worker.state.backend ??= mayHaveTaken(this.#options.predecessor, pod);
    this.#workers.set(uid, worker);
    this.#byName.set(nameOf(pod), worker);
    worker.start();
  }

  /** Only the watch ends a worker: it may still deliver older news of a pod that a worker already knows to be gone. */
  #takeDeletion(worker: PodWorker, last?: Pod): void {
    const { pod } = worker.state;
    if (this.#byName.get(nameOf(pod)) === worker) this.#byName.delete(nameOf(pod));
    worker.takeDeletion(last, () => {
      this.#workers.delete(pod.metadata.uid);
      this.#feed.outdate(pod.metadata.uid);
    });
  }
}
