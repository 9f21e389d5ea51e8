import { Readable } from 'node:stream';
import { LRUCache } from 'lru-cache';
import pLimit, { type LimitFunction } from 'p-limit';
import { messageOf } from '../../common/logger.js';
import { pause, untilAborted } from '../../common/time.js';
import {
  type Context,
  type Feature,
  type ListContext,
  type Logger,
  type LogOptions,
  type NodeStatus,
  type PodRef,
  type PodReport,
  type Provider,
  ProviderError,
  type ResolvedPod,
} from '../../provider/index.js';
import { Refused } from '../../link/client/connection.js';
import { Unreachable } from '../../link/client/http.js';
import { JOB_ANNOTATION } from '../wire.js';
import { Job, type JobPresence } from './job.js';
import type { InterlinkSettings } from './options.js';
import { PeerError } from './peer-error.js';
import { Peer } from './peer.js';
import { Poller } from './poller.js';
import { listedSchema } from './replies.js';

/** How far the API server's clock may be ahead of ours. */
const CLOCK_SKEW_MS = 1000;
/** A plugin gives the same error for a bad pod as for a passing fault, so a pod fails only after so many. */
const MAX_REFUSALS = 3;
const REMEMBERED_DELETIONS = 4096;

const rejection = (message: string): Error => new ProviderError('Rejected', message, { reason: 'ProviderFailed' });

function neverArrived(error: unknown): boolean {
  if (error instanceof PeerError) return error.status < 500 && error.status >= 300;
  return error instanceof Refused || (error instanceof Unreachable && !error.mayHaveArrived);
}

/**
 * Runs pods through an interLink API server or plugin, for one node. The protocol cannot list, and a second create
 * makes a second job. So a pod that may have been sent before is sent only once the peer has been seen not to have it.
 */
export class InterlinkProvider implements Provider {
  readonly #settings: InterlinkSettings;
  readonly #startedAt = Date.now();
  readonly #jobs = new Map<string, Job>();
  readonly #deleted = new LRUCache<string, true>({ max: REMEMBERED_DELETIONS });
  readonly #peer: Peer;
  readonly #poller: Poller;
  readonly #limit: LimitFunction;
  #mustSweep: boolean;

  constructor(settings: InterlinkSettings, logger: Logger) {
    this.#settings = settings;
    this.#peer = new Peer(settings, logger);
    this.#poller = new Poller(this.#peer, this.#jobs, settings);
    this.#limit = pLimit(settings.concurrency);
    this.#mustSweep = settings.deleteUnknownJobs;
  }

  async createPod(pod: ResolvedPod, ctx: Context): Promise<void> {
    if (this.#deleted.has(pod.uid)) throw new Error('the pod has been deleted');
    const job = this.#jobOf(pod);
    await this.#settle(job, ctx.signal);
    if (job.presence === 'yes') return;
    const refusal = job.refusals[MAX_REFUSALS - 1];
    if (refusal) throw rejection(refusal);
    await this.#change(job, ctx.signal, () => this.#submit(job, pod));
    if (pod.pullCredentials.length > 0) {
      ctx.event({
        type: 'Warning',
        reason: 'Unsupported',
        message: "imagePullSecrets are not passed on: interLink's protocol has no place for them",
      });
    }
  }

  /** Plugins fail to delete a pod that they do not have, so a failure stands only while the peer may still have it. */
  async deletePod(pod: PodRef, { signal }: Context): Promise<void> {
    if (this.#deleted.has(pod.uid) && !this.#jobs.has(pod.uid)) return;
    const job = this.#jobOf(pod);
    this.#deleted.set(pod.uid, true);
    try {
      await this.#change(job, signal, () => this.#remove(job));
    } catch (error) {
      if (signal.aborted || neverArrived(error)) throw error;
      if (job.presence === 'yes') job.doubt();
      await this.#settle(job, signal);
      if (job.presence !== 'no') throw error;
    }
    this.#jobs.delete(pod.uid);
  }

  async listPods({ handedOver, signal }: ListContext): Promise<PodReport[]> {
    for (const pod of handedOver) if (!this.#deleted.has(pod.uid)) this.#jobOf(pod, 'yes');
    await untilAborted(signal, async () => {
      if (this.#mustSweep) await this.#adoptUnknownJobs();
      await this.#poller.refresh();
    });
    return [...this.#jobs.values()].filter(({ presence }) => presence === 'yes').map((job) => job.report());
  }

  async features(): Promise<Feature[]> {
    return this.#settings.features;
  }

  async nodeStatus({ signal }: Pick<Context, 'signal'>): Promise<NodeStatus> {
    const { capacity } = this.#settings;
    return untilAborted(signal, () => this.#peer.ping()).then(
      (reported) => ({ capacity: { ...capacity, ...reported } }),
      (error: unknown) => ({ capacity, problem: messageOf(error) }),
    );
  }

  async logs(pod: PodRef, container: string, options: LogOptions, { signal }: Context): Promise<Readable> {
    if (options.tailLines === 0 && !options.follow) return Readable.from([], { objectMode: false });
    return this.#peer.logs(pod, container, options, signal).catch((error: unknown) => {
      throw error instanceof PeerError && error.deniesPod ? new ProviderError('NotFound', error.message) : error;
    });
  }

  close(): Promise<void> {
    return this.#peer.close();
  }

  #jobOf(ref: PodRef, presence?: JobPresence): Job {
    const job = this.#jobs.get(ref.uid) ?? new Job(ref, presence ?? this.#presenceOf(ref));
    this.#jobs.set(ref.uid, job);
    if (ref.pod) job.pod = ref.pod;
    return job;
  }

  /** Only a pod that is older than this process can have been sent without its knowing. */
  #presenceOf({ pod }: PodRef): JobPresence {
    if (Date.parse(pod?.metadata.creationTimestamp ?? '') > this.#startedAt + CLOCK_SKEW_MS) return 'no';
    return pod?.metadata.annotations?.[JOB_ANNOTATION] && pod.status?.startTime ? 'yes' : 'maybe';
  }

  /** Waits until it is known whether the peer has the job. */
  #settle(job: Job, signal: AbortSignal): Promise<void> {
    return untilAborted(signal, async () => {
      while (!signal.aborted && (job.pending || job.presence === 'maybe')) {
        await (job.pending ?? this.#poller.refresh());
        if (job.presence === 'maybe') await pause(this.#settings.pollSeconds * 250, signal);
      }
    });
  }

  /** Runs `step` after the job's earlier ones. Once begun, it goes on even if the caller leaves. */
  #change(job: Job, signal: AbortSignal, step: () => Promise<void>): Promise<void> {
    const done = Promise.resolve(job.pending).then(() => this.#limit(() => (signal.aborted ? undefined : step())));
    const pending: Promise<void> = done
      .catch(() => undefined)
      .then(() => {
        if (job.pending === pending) job.pending = undefined;
      });
    job.pending = pending;
    return untilAborted(
      signal,
      pending.then(() => done),
    );
  }

  async #submit(job: Job, pod: ResolvedPod): Promise<void> {
    if (job.presence === 'yes') return;
    if (job.presence === 'maybe' || this.#deleted.has(pod.uid)) throw new Error('another call for this pod came first');
    try {
      job.id = await this.#peer.create(pod);
      job.presence = 'yes';
    } catch (error) {
      if (!neverArrived(error)) job.doubt();
      if (!(error instanceof PeerError)) throw error;
      if ([400, 413, 422].includes(error.status)) throw rejection(error.message);
      if (error.isFromPlugin) job.refusals.push(error.message);
      throw error;
    }
  }

  async #remove(job: Job): Promise<void> {
    if (job.presence === 'no') return;
    await this.#peer.delete(job.pod).catch((error: unknown) => {
      if (!(error instanceof PeerError && error.deniesPod)) throw error;
    });
    job.presence = 'no';
  }

  /**
   * Asked about no pod, an API server lists all that it has seen since it started. The library deletes those that it
   * does not know.
   */
  async #adoptUnknownJobs(): Promise<void> {
    for (const status of await this.#peer.status([])) {
      const { data } = listedSchema.safeParse(status);
      if (!data || this.#jobs.has(data.UID)) continue;
      const metadata = { uid: data.UID, namespace: data.namespace, name: data.name };
      const spec = { containers: status.containers.map(({ name }) => ({ name, image: 'unknown' })) };
      this.#jobOf({ ...metadata, pod: { metadata, spec } }, 'maybe');
    }
    this.#mustSweep = false;
  }
}
