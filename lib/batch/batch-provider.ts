import { setMaxListeners } from 'node:events';
import { join, resolve } from 'node:path';
import type { Duplex, Readable } from 'node:stream';
import pLimit from 'p-limit';
import { messageOf, silentLogger } from '../common/logger.js';
import { whenAborted } from '../common/time.js';
import { ALL_FEATURES } from '../pod-spec/features.js';
import {
  type Context,
  type CreatedVolume,
  type Feature,
  findProviderError,
  type HeldPod,
  type ListContext,
  type LogOptions,
  type NodeStatus,
  type PodEvent,
  type PodRef,
  type PodReport,
  type PodStats,
  type PodUpdate,
  type Provider,
  ProviderError,
  type ResolvedPod,
  type Streams,
  type VolumeRef,
  type VolumeRequest,
} from '../provider/index.js';
import type { BatchSystem } from './batch-system.js';
import { checkedSystem } from './checked-system.js';
import { ClaimFolders } from './claims/claim-folders.js';
import { Follower } from './follower.js';
import { Health } from './health.js';
import { HostPaths } from './host-paths.js';
import { ImageSource } from './images/image-source.js';
import type { Listing } from './job-queue.js';
import { JobSubmitter } from './job-submitter.js';
import { stageOf } from './job/next-step.js';
import type { PodJob } from './job/pod-job.js';
import { statusOf } from './job/state.js';
import { BatchMetrics } from './metrics.js';
import { type BatchOptions, checkOptions, paceOf } from './options.js';
import type { OwnerSite } from './owner-pods.js';
import { OwnerStore, storePathOf } from './owner-store.js';
import { PodImages } from './pod-images.js';
import { inventoryOf } from './store/inventory.js';
import { PodStore } from './store/pod-store.js';
import { StorageGuard } from './store/storage-guard.js';

const HOST_FEATURES: Feature[] = [
  'initContainers',
  'sidecars',
  'restarts',
  'restartRules',
  'probes',
  'hooks',
  'latePodIP',
];
const NETWORK_FEATURES: Feature[] = ['apiRelay', 'clusterNetwork'];
/** How long `createPod` waits for the job's id. The launch goes on without it. */
const SUBMISSION_WAIT_MS = 5000;
const PARALLEL_MEASUREMENTS = 32;

const IMAGE_IGNORED: PodEvent = {
  type: 'Warning',
  reason: 'ImageIgnored',
  message: "This node uses no images: each container's command runs on the host itself",
};

function asUpdate({ volumes, initContainers, containers, ephemeralContainers, ...pod }: ResolvedPod): PodUpdate {
  return {
    volumes: volumes.filter((volume) => volume.kind === 'files'),
    containers: [...initContainers, ...containers],
    ephemeralContainers,
    pod: pod.pod,
    pullCredentials: pod.pullCredentials,
  };
}

function unknownReport({ uid, namespace, name }: PodRef, message: string): PodReport {
  return { uid, namespace, name, containers: [], unknown: true, waiting: { reason: 'StorageUnavailable', message } };
}

/**
 * A whole provider for any batch system with a shared file system. Each pod is one job, which runs podferry's runner on
 * the pod's directory. A pod runs once, whenever this process is killed and however many share the directory.
 */
export class BatchProvider implements Provider {
  readonly #options: BatchOptions;
  /** Holds a store for each owner. */
  readonly #folder: string;
  readonly #closed = new AbortController();
  readonly #site: OwnerSite;
  readonly #health: Health;
  readonly #paths: HostPaths;
  readonly #claims: ClaimFolders;
  readonly #images: ImageSource | undefined;
  /** By path. */
  readonly #stores = new Map<string, OwnerStore>();
  /** What waiting pods were last told of the batch system. */
  #outage: string | undefined;

  /** Throws if an option or the batch system is wrong, naming the key. It starts nothing until it is first called. */
  constructor(batchSystem: BatchSystem, options: BatchOptions) {
    this.#options = checkOptions(batchSystem, options);
    const { directory, images, volumesDirectory, claims = {}, logger = silentLogger, pollSeconds } = this.#options;
    const { allowedFolders = [], scratchFolders = [] } = this.#options;
    const closed = this.#closed.signal;
    setMaxListeners(0, closed);
    const metrics = new BatchMetrics();
    const guard = new StorageGuard();
    const system = checkedSystem(batchSystem, metrics);
    const queueSite = { system, pace: paceOf(pollSeconds), logger, closed };
    const follower = new Follower(queueSite, (listing) => this.#distribute(listing));
    const { queue } = follower;
    const cache = resolve(images?.directory ?? join(directory, 'images'));
    const own = [directory, cache, volumesDirectory].filter((folder) => folder !== undefined);
    this.#folder = resolve(directory, 'pods');
    this.#claims = new ClaimFolders({ directory, volumesDirectory, claims });
    this.#images = images && new ImageSource(cache, images);
    this.#health = new Health(queueSite, queue);
    const rules = { allowed: allowedFolders, own, volumes: volumesDirectory, scratch: scratchFolders };
    const paths = new HostPaths(rules, this.#claims, guard);
    this.#paths = paths;
    const submitter = new JobSubmitter({
      system,
      queue,
      pace: queueSite.pace,
      paths,
      images: this.#images && new PodImages(this.#images, paths, guard),
      hostsToAvoid: (job) => this.#hostsToAvoid(job),
    });
    this.#site = { system, queue, guard, metrics, follower, submitter, logger, closed };
  }

  /** Returns once the pod is stored, and as a rule submitted. Pulls and retries go on without the call. */
  async createPod(pod: ResolvedPod, ctx: Context): Promise<void> {
    const store = this.#storeOf(ctx);
    await store.enter(ctx.backend, { make: true });
    // A pod that was accepted once is not judged again, by settings that may have changed since.
    const warnings = (await store.pods.find(pod)) ? [] : this.#judge(pod);
    const { job, created } = await store.pods.create(pod);
    for (const warning of warnings) ctx.event(warning);
    if (created && !this.#images) job.showEvent(IMAGE_IGNORED);
    // A repeat can bring newer tokens than the call whose answer was lost.
    if (!created) await this.updatePod(pod, asUpdate(pod), ctx);
    await job.conditions.until(() => job.hasNews, ctx.signal, SUBMISSION_WAIT_MS).catch(() => undefined);
  }

  /** Returns only when the pod can no longer run. For an hour after it, `createPod` refuses the same UID. */
  async deletePod(pod: PodRef, ctx: Context): Promise<void> {
    const store = this.#storeOf(ctx);
    await store.enter(ctx.backend, { make: true });
    await store.pods.delete(pod, ctx.signal);
  }

  /** Needs no answer from the batch system. A pod whose directory cannot be read is `unknown`. */
  async listPods(ctx: ListContext): Promise<PodReport[]> {
    const store = this.#storeOf(ctx);
    if (!(await store.enter(ctx.backend)).exists) {
      return ctx.handedOver.map((pod) => unknownReport(pod, `${this.#folder} holds no store for this node`));
    }
    store.noteAsked();
    const unreadable = await store.pods.rescan(ctx.handedOver);
    const unknown = ctx.handedOver.flatMap((pod) => {
      const why = unreadable.get(pod.uid);
      return why === undefined ? [] : unknownReport(pod, why);
    });
    return [...store.pods.jobs.map((job) => job.report()), ...unknown];
  }

  /** The id in the marker of the owner's store. It makes no store, and throws while one is away. */
  async backendId(ctx: Context): Promise<string> {
    return (await this.#storeOf(ctx).enter(ctx.backend)).id;
  }

  /** Every feature, or without `images` those that need no container: no volumes, `hostname` or `securityContext`. */
  async features(): Promise<Feature[]> {
    return [...new Set(this.#images ? [...ALL_FEATURES, ...NETWORK_FEATURES] : HOST_FEATURES)];
  }

  /** A pod that has not started ends at once, and its job is cancelled. */
  async stopPod(pod: PodRef, graceSeconds: number, ctx: Context): Promise<void> {
    await (await this.#job(pod, ctx)).stop(graceSeconds);
  }

  /** A new image is pulled, and new registry credentials end the back-off of a failed pull. */
  async updatePod(pod: PodRef, update: PodUpdate, ctx: Context): Promise<void> {
    const job = await this.#job(pod, ctx);
    await job.usableDirectory().update(update);
    this.#site.submitter.noteUpdate(job, update);
  }

  /** Runners push their statuses, so reports do not wait for a query of the batch system. */
  async watchPods(report: (report: PodReport) => void, ctx: Context): Promise<void> {
    const store = this.#storeOf(ctx);
    if ((await store.enter(ctx.backend)).exists) await store.pods.rescan();
    for (const job of store.pods.jobs) report(job.report());
    store.pods.watchers.add(report);
    await whenAborted(ctx.signal);
    store.pods.watchers.delete(report);
  }

  /** Reports a problem while the batch system does not answer, or the store is away. */
  async nodeStatus(ctx: Context): Promise<NodeStatus> {
    const entered = this.#storeOf(ctx).enter(ctx.backend);
    const [status, problem] = await Promise.all([this.#health.status(), entered.then(() => undefined, messageOf)]);
    return { ...status, problem: problem ?? status.problem };
  }

  /** Read from the pod's directory, until the pod is deleted. */
  async logs(pod: PodRef, container: string, options: LogOptions, ctx: Context): Promise<Readable> {
    return (await this.#job(pod, ctx)).usableDirectory().logs(container, options);
  }

  /** Needs a route from this host to the compute node, as do `attach`, `portForward` and `stats`. */
  async exec(pod: PodRef, container: string, command: string[], streams: Streams, ctx: Context): Promise<number> {
    return (await this.#job(pod, ctx)).usableDirectory().exec(container, command, streams, ctx.signal);
  }

  /** As `Provider.attach`. */
  async attach(pod: PodRef, container: string, streams: Streams, ctx: Context): Promise<void> {
    return (await this.#job(pod, ctx)).usableDirectory().attach(container, streams, ctx.signal);
  }

  /** As `Provider.portForward`. */
  async portForward(pod: PodRef, port: number, ctx: Context): Promise<Duplex> {
    return (await this.#job(pod, ctx)).usableDirectory().portForward(port);
  }

  /** As `Provider.podNetwork`. */
  async podNetwork(pod: PodRef, ctx: Context): Promise<Duplex> {
    return (await this.#job(pod, ctx)).usableDirectory().network();
  }

  /** Makes a folder in `volumesDirectory`. */
  async createVolume(claim: VolumeRequest, ctx: Context): Promise<CreatedVolume> {
    await this.#storeOf(ctx).enter(ctx.backend, { make: true });
    await this.#paths.requireVolumes();
    return this.#claims.create(claim, ctx.owner);
  }

  /** As `Provider.deleteVolume`. */
  async deleteVolume(volume: VolumeRef, ctx: Context): Promise<void> {
    await this.#storeOf(ctx).enter(ctx.backend);
    await this.#paths.requireVolumes();
    await this.#claims.delete(volume, ctx.owner);
  }

  /** Leaves out a pod whose runner does not answer. */
  async stats(ctx: Context): Promise<PodStats[]> {
    const store = this.#storeOf(ctx);
    await store.enter(ctx.backend);
    const limit = pLimit(PARALLEL_MEASUREMENTS);
    const measure = async (job: PodJob): Promise<PodStats> => {
      ctx.signal.throwIfAborted();
      return { uid: job.ref.uid, containers: await job.usableDirectory().stats() };
    };
    const running = store.pods.jobs.filter(({ state }) => state.runner.is === 'started' && !state.ending);
    const results = await Promise.allSettled(running.map((job) => limit(measure, job)));
    return results.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
  }

  /** As the pods' directories tell. It asks nothing of the batch system. */
  inventory(): Promise<HeldPod[]> {
    return inventoryOf(this.#folder, this.#site.system);
  }

  /** Pods by state, time in the queue, the batch system's commands, pulls and the image cache. */
  metrics(): Promise<string> {
    const stages = this.#allJobs().map((job) => stageOf(job.state));
    return this.#site.metrics.text(stages, this.#images?.statistics());
  }

  /** Jobs keep running, and the next provider on the same directory takes them over. */
  async close(): Promise<void> {
    this.#closed.abort(new Error('the provider is closed'));
    await Promise.allSettled([this.#claims.close(), ...[...this.#stores.values()].map((store) => store.close())]);
    await this.#site.queue.idle();
  }

  #storeOf({ owner }: Context): OwnerStore {
    this.#closed.signal.throwIfAborted();
    const path = storePathOf(this.#folder, owner);
    const store =
      this.#stores.get(path) ?? new OwnerStore(new PodStore(path, owner), this.#site, this.#options.executorAddress);
    this.#stores.set(path, store);
    return store;
  }

  async #job(pod: PodRef, ctx: Context): Promise<PodJob> {
    const store = this.#storeOf(ctx);
    const { exists } = await store.enter(ctx.backend);
    const job = exists ? await store.pods.find(pod) : undefined;
    if (!job) throw new ProviderError('NotFound', `pod ${pod.namespace}/${pod.name} is not here`);
    return job;
  }

  #allJobs(): PodJob[] {
    return [...this.#stores.values()].flatMap(({ pods }) => pods.jobs);
  }

  /** Throws for a pod that cannot be accepted, and gives the warnings for one that can. */
  #judge(pod: ResolvedPod): PodEvent[] {
    try {
      this.#claims.checkBound(pod);
      const { warnings = [] } = this.#site.system.settings?.(pod) ?? {};
      return warnings.map((warning) => ({ type: 'Warning', ...warning }));
    } catch (error) {
      const fields = { pod: `${pod.namespace}/${pod.name}`, uid: pod.uid, detail: messageOf(error) };
      this.#site.logger.info('pod refused', { ...fields, reason: findProviderError(error)?.reason });
      throw error;
    }
  }

  #hostsToAvoid({ ports }: PodJob): string[] {
    if (ports.length === 0) return [];
    const rivals = this.#allJobs().filter((job) => !job.state.ending && job.ports.some((port) => ports.includes(port)));
    return [...new Set(rivals.flatMap((job) => statusOf(job.state)?.host ?? []))];
  }

  async #distribute(listing: Listing | undefined): Promise<void> {
    if (listing) await Promise.all([...this.#stores.values()].map(({ pods }) => pods.takeListing(listing)));
    if (this.#outage === this.#site.queue.outage) return;
    this.#outage = this.#site.queue.outage;
    for (const job of this.#allJobs()) job.changed();
  }
}
