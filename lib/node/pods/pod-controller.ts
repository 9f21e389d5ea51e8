import { messageOf } from '../../common/logger.js';
import { refOf } from '../../pod-spec/pods.js';
import { collectionPath, readPod } from '../kube/objects.js';
import { listAndWatch } from '../kube/watch.js';
import { hasCode, type Pod, type PodRef, type PodReport } from '../../provider/index.js';
import { Accounts } from '../resolve/accounts.js';
import type { Surroundings } from '../resolve/pod-resolver.js';
import { type Service, Services } from '../resolve/services.js';
import { TokenRequester } from '../resolve/token-requester.js';
import { WatchedObjects } from '../resolve/watched-objects.js';
import type { PodTools } from './pod-tools.js';
import { ReportFeed } from './report-feed.js';
import { ResolveLimiter } from './resolve-limiter.js';
import { PodWorker } from './worker.js';

/** Short, since a silent watch here means that new pods wait. */
const WATCH_SECONDS = 25;

/** A failed token request is repeated this often before the pod shows it. The pod's worker then goes on trying. */
const QUIET_TOKEN_RETRIES = 2;
const ACCOUNT_GATHER_MS = 1000;

export interface PodControllerOptions
  extends
    Pick<PodTools, 'nodeName' | 'taintKeys' | 'client' | 'calls' | 'events' | 'logger' | 'telemetry' | 'amenders'>,
    Pick<Surroundings, 'podCa' | 'hostIP' | 'allocatable'> {
  /** Undefined for all. */
  namespaces: string[] | undefined;
  /** How pods reach the API server. */
  apiService: Service;
  runOwnerlessPodsOnce: boolean;
  pollMs: number;
  /** Stops the controller. */
  signal: AbortSignal;
}

/** Watches the node's pods and the provider's reports, keeps a worker for each pod, and sweeps up work whose pod is gone. */
export class PodController {
  readonly #options: PodControllerOptions;
  readonly #workers = new Map<string, PodWorker>();
  readonly #byName = new Map<string, PodWorker>();
  readonly #sweeping = new Set<string>();
  readonly #feed: ReportFeed;
  readonly #tools: PodTools;
  readonly #signal: AbortSignal;
  /** Why the pods are not being followed, or undefined if they are. */
  problem: string | undefined = 'the pods have not been listed yet';

  constructor(options: PodControllerOptions) {
    this.#options = options;
    const { client, calls, telemetry, signal, podCa, hostIP, allocatable, runOwnerlessPodsOnce } = options;
    const tokens = new TokenRequester({
      client,
      retries: QUIET_TOKEN_RETRIES,
      onRetry: () => telemetry.tokenRetried(),
    });
    this.#signal = signal;
    this.#feed = new ReportFeed(
      calls,
      {
        handedOver: () =>
          [...this.#workers.values()]
            .filter(({ state }) => state.handedOver && !state.released)
            .map(({ state }) => refOf(state.pod)),
        report: (report) => this.#takeReport(report),
        listing: (reports, newer, listedAt) => this.#takeListing(reports, newer, listedAt),
      },
      options.pollMs,
      options.logger,
    );
    this.#tools = {
      ...options,
      node: { hostIP, runOwnerlessPodsOnce, features: () => calls.features },
      surroundings: {
        objects: new WatchedObjects(client),
        services: new Services(client, options.apiService),
        tokens,
        podCa,
        hostIP,
        allocatable,
      },
      turns: new ResolveLimiter(() => client.isBackedUp()),
      accounts: { prompt: new Accounts(client, signal, 0), gathered: new Accounts(client, signal, ACCOUNT_GATHER_MS) },
      listSoon: () => this.#feed.listSoon(),
      outdate: (uid) => this.#feed.outdate(uid),
    };
  }

  /** Why the provider cannot be listed, if it cannot. */
  get providerProblem(): string | undefined {
    return this.#feed.problem;
  }

  /** Resolves once the signal has aborted and all work has stopped. The provider's pods run on. */
  async run(): Promise<void> {
    const { services, objects } = this.#tools.surroundings;
    const namespaces = this.#options.namespaces ?? [undefined];
    const watches = namespaces.map((namespace) => services.run(namespace, this.#signal));
    // Reports are matched to workers, so the pods must be known first.
    await Promise.all(
      namespaces.map(
        (namespace) =>
          new Promise<void>((listed) => {
            watches.push(this.#watch(namespace, listed).then(listed));
          }),
      ),
    );
    await Promise.all([...watches, this.#feed.run(this.#signal)]);
    await Promise.all([...this.#workers.values()].map((worker) => worker.stop()));
    objects.stop();
  }

  pods(): Pod[] {
    return [...this.#byName.values()].map(({ state }) => state.pod);
  }

  async findPod(namespace: string, name: string): Promise<Pod | undefined> {
    const worker = this.#byName.get(`${namespace}/${name}`);
    // The caller may have seen a status of which our own write has not returned yet.
    await worker?.written();
    if (worker && !worker.state.gone) return worker.state.pod;
    return this.#serves(namespace)
      ? readPod(this.#options.client, this.#options.nodeName, namespace, name, { priority: 'finish' })
      : undefined;
  }

  #serves(namespace: string): boolean {
    return this.#options.namespaces?.includes(namespace) ?? true;
  }

  #watch(namespace: string | undefined, listed: () => void): Promise<void> {
    const { client, nodeName, logger } = this.#options;
    return listAndWatch<Pod>(
      client,
      {
        path: collectionPath('pods', namespace),
        fieldSelector: `spec.nodeName=${nodeName}`,
        timeoutSeconds: WATCH_SECONDS,
        onList: (pods) => {
          const present = new Set(pods.map(({ metadata }) => metadata.uid));
          for (const [uid, worker] of this.#workers) {
            const isCovered = namespace === undefined || namespace === worker.state.pod.metadata.namespace;
            if (isCovered && !present.has(uid)) this.#takeDeletion(worker);
          }
          for (const pod of pods) this.#takePod(pod, false);
          this.problem = undefined;
          listed();
        },
        onChange: (pod, deleted) => {
          const worker = this.#workers.get(pod.metadata.uid);
          if (!deleted) this.#takePod(pod, true);
          else if (worker) this.#takeDeletion(worker, pod);
        },
        onError: (error) => {
          if (this.problem !== messageOf(error))
            logger.warn('the watch of pods broke and will be resumed', { error: messageOf(error) });
          this.problem = messageOf(error);
        },
        onResume: () => {
          this.problem = undefined;
        },
      },
      this.#signal,
    );
  }

  #takePod(pod: Pod, isNew: boolean): void {
    const { uid } = pod.metadata;
    const known = this.#workers.get(uid);
    if (known) return known.takePod(pod);
    const worker = new PodWorker(pod, this.#tools, isNew);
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

  #takeReport(report: PodReport): void {
    const worker = this.#workers.get(report.uid);
    if (worker) worker.takeReport(report);
    else void this.#sweep(report);
  }

  #takeListing(reports: PodReport[], newer: ReadonlySet<string>, listedAt: number): void {
    const listed = new Set(newer);
    for (const report of reports) {
      const worker = this.#workers.get(report.uid);
      listed.add(report.uid);
      if (newer.has(report.uid)) continue;
      if (worker?.state.released && !report.unknown) worker.takeLeftover();
      else this.#takeReport(report);
    }
    for (const [uid, worker] of this.#workers) if (!listed.has(uid)) worker.takeAbsence(listedAt);
  }

  /** Removes work that has no worker, once the API server itself confirms that its pod is gone. The next list retries a failure. */
  async #sweep({ uid, namespace, name }: PodRef): Promise<void> {
    const { client, nodeName, calls, logger } = this.#options;
    if (this.#sweeping.has(uid) || !this.#serves(namespace)) return;
    this.#sweeping.add(uid);
    try {
      const pod = await readPod(client, nodeName, namespace, name, { signal: this.#signal, priority: 'background' });
      if (pod?.metadata.uid === uid) return this.#feed.listSoon();
      await calls.call('deletePod', this.#signal, undefined, (ctx) =>
        calls.provider.deletePod({ uid, namespace, name }, ctx),
      );
      logger.info('removed work whose pod is gone', { pod: `${namespace}/${name}`, uid });
    } catch (error) {
      if (this.#signal.aborted || hasCode(error, 'NotFound')) return;
      logger.warn('cannot remove work whose pod may be gone', {
        pod: `${namespace}/${name}`,
        uid,
        error: messageOf(error),
      });
    } finally {
      this.#sweeping.delete(uid);
    }
  }
}

const nameOf = ({ metadata }: Pod): string => `${metadata.namespace}/${metadata.name}`;
