import { createHash } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { dirname, join, resolve } from 'node:path';
import type { Duplex, Readable } from 'node:stream';
import pLimit from 'p-limit';
import { ALL_FEATURES } from '../pod-spec/features.js';
import { silentLogger } from '../common/logger.js';
import { ProviderError } from '../provider/errors.js';
import type { PodRef, PodUpdate, ResolvedPod } from '../provider/pod.js';
import type {
  Context,
  Feature,
  ListContext,
  Logger,
  LogOptions,
  Owner,
  Provider,
  Streams,
} from '../provider/provider.js';
import type { NodeStatus, PodReport, PodStats } from '../provider/report.js';
import { type ImageOptions, ImageSource } from './images/image-source.js';
import type { BatchSystem } from './batch-system.js';
import { Follower } from './follower.js';
import { Health } from './health.js';
import { HostPaths } from './host-paths.js';
import type { Listing } from './job-queue.js';
import { JobSubmitter } from './job-submitter.js';
import { OwnerPods, type OwnerSite } from './owner-pods.js';
import type { PodJob } from './pod-job.js';

/** The settings of a `BatchProvider`. */
export interface BatchOptions {
  /** Holds the pods' directories. Executor and compute nodes must see it under the same path. */
  directory: string;
  /** With this, even empty, containers run in Apptainer. Without it their commands run on the compute node itself, with no image or mount. */
  images?: ImageOptions;
  /** The folders under which pods may name hostPaths, binds and images. Default: none. */
  allowedFolders?: string[];
  /** An allowed folder for each PersistentVolumeClaim, by `namespace/name`. With `namespace/*`, each claim gets a folder inside it. */
  claims?: Record<string, string>;
  /** The interval between queries of the batch system. Default 5. */
  pollSeconds?: number;
  /** This host as compute nodes reach it, and the only address on which it listens for them. Default: its name, and every address. */
  executorAddress?: string;
  /** Default: silence. */
  logger?: Logger;
}

const HOST_FEATURES: Feature[] = ['initContainers', 'sidecars', 'restarts', 'probes', 'hooks', 'latePodIP'];
/** How long `createPod` waits for the job's id. The launch goes on without it. */
const SUBMISSION_WAIT_MS = 5000;
const PARALLEL_MEASUREMENTS = 32;

function folderName({ node, cluster }: Owner): string {
  const hash = createHash('sha256')
    .update(JSON.stringify([cluster, node]))
    .digest('hex');
  return `${node.replace(/[^a-z0-9-]/gi, '-').slice(0, 40)}-${hash.slice(0, 16)}`;
}

function asUpdate({ volumes, initContainers, containers, pullCredentials }: ResolvedPod): PodUpdate {
  return {
    volumes: volumes.filter((volume) => volume.kind === 'files'),
    containers: [...initContainers, ...containers],
    pullCredentials,
  };
}

/**
 * A whole provider for any batch system with a shared file system: each pod is one job, which runs podferry's runner on the pod's directory.
 * A pod runs once, whenever this process is killed and however many share the directory. It starts nothing until it is first called.
 */
export class BatchProvider implements Provider {
  readonly #system: BatchSystem;
  readonly #options: BatchOptions;
  readonly #closed = new AbortController();
  readonly #site: OwnerSite;
  readonly #health: Health;
  /** By folder. */
  readonly #owners = new Map<string, Promise<OwnerPods>>();
  /** What waiting pods were last told of the batch system. */
  #problem: string | undefined;

  constructor(system: BatchSystem, options: BatchOptions) {
    const { images, logger = silentLogger, pollSeconds = 5 } = options;
    const closed = this.#closed.signal;
    setMaxListeners(0, closed);
    const follower = new Follower(system, pollSeconds * 1000, logger, closed, (listing) => this.#afterQuery(listing));
    const { queue } = follower;
    const cache = resolve(images?.directory ?? join(options.directory, 'images'));
    const paths = new HostPaths(options.allowedFolders ?? [], [options.directory, cache], options.claims ?? {});
    const launcher = new JobSubmitter(system, queue, paths, images && new ImageSource(cache, images));
    this.#system = system;
    this.#options = options;
    this.#site = { systemName: system.name, queue, follower, launcher, logger, closed };
    this.#health = new Health(system, queue, pollSeconds * 1000);
  }

  /** Returns once the pod is stored, and as a rule submitted. Pulls and retries go on without the call, and show in reports. */
  async createPod(pod: ResolvedPod, ctx: Context): Promise<void> {
    const pods = await this.#podsOf(ctx);
    // A pod that was accepted once is not judged again, by settings that may have changed since.
    const settings = (await pods.find(pod.uid)) ? undefined : this.#system.settings?.(pod);
    const { job, created } = await pods.create(pod);
    for (const warning of settings?.warnings ?? []) ctx.event({ type: 'Warning', ...warning });
    // A repeat can bring newer tokens than the call whose answer was lost.
    if (!created) await this.updatePod(pod, asUpdate(pod), ctx);
    await job.conditions.until(() => job.hasNews, ctx.signal, SUBMISSION_WAIT_MS).catch(() => undefined);
  }

  /** Returns only when the pod can no longer run. For an hour after it, `createPod` refuses the same UID. */
  async deletePod(pod: PodRef, ctx: Context): Promise<void> {
    await (await this.#podsOf(ctx)).delete(pod.uid, ctx.signal);
  }

  /** Needs no answer from the batch system. A pod whose directory cannot be read is `unknown`. */
  async listPods(ctx: ListContext): Promise<PodReport[]> {
    const pods = await this.#podsOf(ctx);
    const unreadable = await pods.rescan();
    const unknown = ctx.handedOver
      .filter(({ uid }) => unreadable.has(uid))
      .map(({ uid, namespace, name }) => ({ uid, namespace, name, containers: [], unknown: true }));
    return [...pods.jobs.map((job) => job.report()), ...unknown];
  }

  /** Every feature, or without `images` those that need no container: no volumes, `hostname` or `securityContext`. */
  async features(): Promise<Feature[]> {
    return [...(this.#options.images ? ALL_FEATURES : HOST_FEATURES)];
  }

  /** A pod that has not started ends at once, and its job is cancelled. */
  async stopPod(pod: PodRef, graceSeconds: number, ctx: Context): Promise<void> {
    await (await this.#job(pod, ctx)).stop(graceSeconds);
  }

  /** New logins end the back-off of a failed pull. */
  async updatePod(pod: PodRef, update: PodUpdate, ctx: Context): Promise<void> {
    const job = await this.#job(pod, ctx);
    await job.directory.update(update);
    if (update.pullCredentials) job.credentialChanges++;
    job.conditions.check();
  }

  /** Runners push their statuses, so reports do not wait for a query of the batch system. */
  async watchPods(report: (report: PodReport) => void, ctx: Context): Promise<void> {
    const pods = await this.#podsOf(ctx);
    await pods.rescan();
    for (const job of pods.jobs) report(job.report());
    pods.watchers.add(report);
    if (!ctx.signal.aborted) await once(ctx.signal, 'abort');
    pods.watchers.delete(report);
  }

  /** Reports a problem while the batch system does not answer. */
  nodeStatus(): Promise<NodeStatus> {
    return this.#health.status();
  }

  /** Read from the pod's directory, until the pod is deleted. */
  async logs(pod: PodRef, container: string, options: LogOptions, ctx: Context): Promise<Readable> {
    return (await this.#job(pod, ctx)).directory.logs(container, options);
  }

  /** Needs a route from this host to the compute node, as do `attach`, `portForward` and `stats`. */
  async exec(pod: PodRef, container: string, command: string[], streams: Streams, ctx: Context): Promise<number> {
    return (await this.#job(pod, ctx)).directory.exec(container, command, streams, ctx.signal);
  }

  /** As `Provider.attach`. */
  async attach(pod: PodRef, container: string, streams: Streams, ctx: Context): Promise<void> {
    return (await this.#job(pod, ctx)).directory.attach(container, streams, ctx.signal);
  }

  /** As `Provider.portForward`. */
  async portForward(pod: PodRef, port: number, ctx: Context): Promise<Duplex> {
    return (await this.#job(pod, ctx)).directory.portForward(port);
  }

  /** Leaves out a pod whose runner does not answer. */
  async stats(ctx: Context): Promise<PodStats[]> {
    const limit = pLimit(PARALLEL_MEASUREMENTS);
    const measure = async ({ ref, directory }: PodJob): Promise<PodStats[]> =>
      ctx.signal.aborted
        ? []
        : directory.stats().then(
            (containers) => [{ uid: ref.uid, containers }],
            () => [],
          );
    const running = (await this.#podsOf(ctx)).jobs.filter((job) => job.isRunning);
    return (await Promise.all(running.map((job) => limit(measure, job)))).flat();
  }

  /** Jobs keep running, and the next provider on the same directory takes them over. */
  async close(): Promise<void> {
    this.#closed.abort(new Error('the provider is closed'));
    await Promise.allSettled([...this.#owners.values()].map(async (pods) => (await pods).close()));
    await this.#site.queue.idle();
  }

  async #podsOf({ owner }: Context): Promise<OwnerPods> {
    this.#closed.signal.throwIfAborted();
    const folder = join(resolve(this.#options.directory), 'pods', folderName(owner));
    let opened = this.#owners.get(folder);
    if (!opened) {
      const pods = new OwnerPods(folder, this.#site);
      this.#owners.set(folder, (opened = pods.open(this.#options.executorAddress).then(() => pods)));
      opened.catch(() => this.#owners.delete(folder));
    }
    return opened;
  }

  async #job(pod: PodRef, ctx: Context): Promise<PodJob> {
    const job = await (await this.#podsOf(ctx)).find(pod.uid);
    if (!job) throw new ProviderError('NotFound', `pod ${pod.namespace}/${pod.name} is not here`);
    return job;
  }

  async #afterQuery(listing: Listing | undefined): Promise<void> {
    if (this.#problem !== this.#site.queue.problem) {
      this.#problem = this.#site.queue.problem;
      for (const pods of this.#owners.values()) for (const job of (await pods).jobs) if (job.isWaiting) job.changed();
    }
    for (const [directory, jobs] of listing?.byDirectory ?? [])
      await (await this.#owners.get(dirname(directory)))?.cancelStrays(directory, jobs);
  }
}
