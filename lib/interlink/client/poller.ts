import pLimit from 'p-limit';
import type { Job } from './job.js';
import type { InterlinkSettings } from './options.js';
import { PeerError } from './peer-error.js';
import type { Peer } from './peer.js';
import type { Status } from './replies.js';

/** Each job lengthens the interval by this much, since every round sends every Pod. */
const MS_PER_JOB = 2;
const APART_MS = 60_000;
const CONCURRENCY = 4;
/** When so many pods fail in turn and none succeeds, it is the backend that is down. */
const HOPELESS = 8;

interface Round {
  askedAt: number;
  /** The jobs of which the peer gave an entry, or said that it has none. */
  entries: Map<Job, Status | 'denied'>;
  failures: Map<Job, PeerError>;
  answers: number;
}

/**
 * Asks for the status of all jobs, in a way that suits both kinds of plugin. The Slurm plugin must get all pods in one
 * request, since it repeats its last reply whatever it is asked. A plugin on the Python SDK answers only for the first
 * pod of a request.
 */
export class Poller {
  readonly #peer: Peer;
  readonly #jobs: Map<string, Job>;
  readonly #settings: InterlinkSettings;
  readonly #limit = pLimit(CONCURRENCY);
  #round: Promise<void> = Promise.resolve();
  #dueAt = 0;
  #answersMany = false;

  constructor(peer: Peer, jobs: Map<string, Job>, settings: InterlinkSettings) {
    this.#peer = peer;
    this.#jobs = jobs;
    this.#settings = settings;
  }

  /** Starts a round if one is due, and ends as the latest round does. */
  refresh(): Promise<void> {
    if (Date.now() < this.#dueAt) return this.#round;
    const jobs = [...this.#jobs.values()].filter((job) => job.needsStatus && !job.pending);
    if (jobs.length === 0) return Promise.resolve();
    this.#dueAt = Infinity;
    this.#round = this.#poll(jobs).finally(() => {
      this.#limit.clearQueue();
      this.#dueAt = Date.now() + this.#settings.pollSeconds * 1000 + jobs.length * MS_PER_JOB;
    });
    return this.#round;
  }

  async #poll(jobs: Job[]): Promise<void> {
    const round: Round = { askedAt: Date.now(), entries: new Map(), failures: new Map(), answers: 0 };
    const together = jobs.filter(({ apartUntil }) => apartUntil <= round.askedAt);
    const isClean = together.length < 2 || (await this.#askTogether(together, round));
    const covered = new Set(isClean && this.#answersMany && together.length > 1 ? together : round.entries.keys());
    // The job that makes the Slurm plugin fail is never answered, so it comes first and meets an expired cache.
    const alone = jobs.filter((job) => !covered.has(job)).sort((one, other) => one.answeredAt - other.answeredAt);
    await Promise.all(alone.map((job) => this.#limit(() => this.#askAlone(job, round))));
    const [failure] = round.failures.values();
    if (failure && round.answers === 0) {
      for (const job of jobs) job.undecided();
      throw failure;
    }
    for (const job of jobs) this.#conclude(job, round, isClean && job.apartUntil <= round.askedAt);
  }

  /** Says whether the request succeeded. */
  async #askTogether(jobs: Job[], round: Round): Promise<boolean> {
    // An API server fills what its plugin leaves out from a cache, which would hide that only the first pod was
    // answered.
    if (!this.#answersMany) await Promise.all(jobs.map(({ uid }) => this.#limit(() => this.#peer.evict(uid))));
    try {
      await this.#ask(jobs, round);
    } catch (error) {
      if (error instanceof PeerError && (error.isFromPlugin || error.deniesPod)) return false;
      throw error;
    }
    this.#answersMany ||= round.entries.size > 1;
    return true;
  }

  async #askAlone(job: Job, round: Round): Promise<void> {
    if (round.answers === 0 && round.failures.size >= HOPELESS) return;
    try {
      await this.#peer.evict(job.uid);
      await this.#ask([job], round);
    } catch (error) {
      if (!(error instanceof PeerError)) throw error;
      if (!error.deniesPod) return void round.failures.set(job, error);
      round.answers += 1;
      round.entries.set(job, 'denied');
    }
  }

  async #ask(jobs: Job[], round: Round): Promise<void> {
    const statuses = new Map(
      (await this.#peer.status(jobs.map(({ pod }) => pod))).map((status) => [status.UID, status]),
    );
    round.answers += 1;
    for (const job of jobs) {
      const status = statuses.get(job.uid);
      if (status) round.entries.set(job, status);
    }
  }

  #conclude(job: Job, { askedAt, entries, failures }: Round, silenceCounts: boolean): void {
    const entry = entries.get(job);
    const hasFailed = failures.has(job);
    if (hasFailed || entry === 'denied') job.apartUntil = Date.now() + APART_MS;
    else if (entry) job.apartUntil = 0;
    if (job.pending || job.heard(entry === 'denied' ? undefined : entry)) return;
    if (entry === 'denied' || (silenceCounts && !hasFailed))
      job.denied(askedAt, this.#settings.statusCacheSeconds * 1000);
    else job.undecided();
  }
}
