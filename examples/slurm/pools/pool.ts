import { randomBytes } from 'node:crypto';
import { appendFile, mkdir } from 'node:fs/promises';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Cause, type Logger, ProviderError } from 'podferry';
import type { BatchJob } from 'podferry/runner';
import type { JobRow } from '../states.js';
import { Allocations, nextName, type PoolSite } from './allocations.js';
import {
  type Backlog,
  demandsOf,
  failureOf,
  queuedAllocations,
  shortfallOf,
  unwantedAllocations,
  waitingWith,
} from './demand.js';
import { offerOf, openPoolFolder, type PoolFolder } from './format.js';
import type { End, Taker, Ticket } from './records.js';
import { endOf, isStranded, type PoolState, readPoolState, type TicketState } from './pool-state.js';
import { type Outlook, standingOf } from './standing.js';
import { sweep } from './sweep.js';

const TEND_EVERY_MS = 1000;
/** The tickets of a burst are seen to together. */
const LEAST_PAUSE_MS = 100;
const CALL_MS = 60_000;
const LONGEST_BACKOFF_MS = 30_000;

/** Spaces out calls to Slurm that keep being needed. */
class Backoff {
  #tries = 0;
  #dueAt = 0;

  /** Whether a try is due, which then counts as made. */
  take(): boolean {
    if (performance.now() < this.#dueAt) return false;
    this.#dueAt = performance.now() + Math.min(500 * 2 ** this.#tries++, LONGEST_BACKOFF_MS);
    return true;
  }

  reset(): void {
    this.#tries = 0;
    this.#dueAt = 0;
  }
}

/** `the pool NAME` or `the group NAME`, from the name of its folder. */
export function titleOf(folder: string): string {
  const hashStart = folder.lastIndexOf('.');
  return hashStart < 0 ? `the pool ${folder}` : `the group ${folder.slice(0, hashStart)}`;
}

/** The executor's side of one pool or group: it leaves tickets, reads what became of them, and submits allocations. */
export class Pool {
  readonly name: string;
  readonly #folder: PoolFolder;
  readonly #site: PoolSite;
  readonly #allocations: Allocations;
  readonly #outlook: Outlook;
  readonly #closed: AbortSignal;
  readonly #logger: Logger | undefined;
  readonly #asking = new Backoff();
  readonly #submitting = new Backoff();
  readonly #withdrawing = new Backoff();
  readonly #watchedSince = Date.now();
  #tending: Promise<void> | undefined;
  #adding = 0;
  #wake = new AbortController();

  constructor(path: string, site: PoolSite, closed: AbortSignal, logger: Logger | undefined) {
    this.name = basename(path);
    this.#folder = openPoolFolder(path);
    this.#site = site;
    this.#allocations = new Allocations(this.#folder.jobs, site);
    this.#outlook = { title: titleOf(this.name), rows: this.#allocations.rows, problems: new Map() };
    this.#closed = closed;
    this.#logger = logger;
  }

  /** Gives the ticket's name. Names sort by age. */
  async add(ticket: Ticket): Promise<string> {
    const { tickets, jobs } = this.#folder;
    this.#adding++;
    try {
      for (const { path } of [jobs, tickets]) await mkdir(path, { recursive: true, mode: 0o700 });
      // In a pool a second ticket runs nothing, but in a group it would count as another member.
      const earlier = ticket.recipe.groupSize === undefined ? undefined : await this.#openTicketOf(ticket.directory);
      const name = earlier ?? `${ticket.madeAt.toString(36)}-${randomBytes(4).toString('hex')}`;
      if (earlier === undefined) await tickets.write(`${name}.ticket`, ticket);
      this.#tendSoon();
      return name;
    } finally {
      this.#adding--;
    }
  }

  async cancel(names: string[]): Promise<void> {
    const { tickets } = this.#folder;
    const files = await tickets.names();
    for (const name of names.filter((each) => files.has(`${each}.ticket`))) {
      const { offer } = offerOf(name, files);
      if (files.has(`${offer}.end`)) continue;
      await tickets.write(`${name}.cancel`);
      await this.#endUntaken(offer, 'CANCELLED');
    }
    this.#tendSoon();
  }

  read(): Promise<PoolState> {
    return readPoolState(this.#folder);
  }

  /** Records what Slurm's list tells of the allocations, and gives the state that follows. */
  async observe(rows: JobRow[], signal: AbortSignal): Promise<PoolState> {
    const state = await this.#observe(await this.read(), rows, signal);
    this.#tendSoon();
    return state;
  }

  /** A ticket as the job of its pod. */
  jobOf(ticket: TicketState, state: PoolState): BatchJob {
    const standing = standingOf(ticket, state, this.#outlook);
    return { ...standing, id: `${this.name}/${ticket.name}`, directory: ticket.ticket.directory };
  }

  get isIdle(): boolean {
    return this.#tending === undefined && this.#adding === 0;
  }

  /** Resolves once nothing more is under way, after `closed` has aborted. */
  async idle(): Promise<void> {
    this.#wake.abort();
    await this.#tending;
  }

  async #openTicketOf(directory: string): Promise<string | undefined> {
    const { tickets } = await this.read();
    return tickets.find((each) => each.ticket.directory === directory && !each.isCancelled && !endOf(each))?.name;
  }

  #warn(message: string, error: unknown): void {
    if (!this.#closed.aborted) this.#logger?.warn(message, { pool: this.name, error: (error as Error).message });
  }

  async #observe(state: PoolState, rows: JobRow[], signal: AbortSignal): Promise<PoolState> {
    for (const allocation of state.allocations) {
      await this.#allocations
        .observe(allocation, rows, signal)
        .catch((error: unknown) => this.#warn('cannot tell what became of an allocation', error));
    }
    return this.read();
  }

  async #endUntaken(offer: string, state: string, cause?: Cause): Promise<void> {
    await this.#folder.tickets.write(`${offer}.taken`, { end: { state, cause, at: Date.now() } } satisfies Taker);
  }

  #tendSoon(): void {
    this.#wake.abort();
    this.#tending ??= this.#keepTending();
  }

  /** Goes on while tickets or allocations wait. */
  async #keepTending(): Promise<void> {
    const pause = (ms: number, signal: AbortSignal): Promise<void> =>
      sleep(ms, undefined, { signal }).catch(() => undefined);
    let isNeeded: boolean;
    do {
      this.#wake = new AbortController();
      isNeeded = await this.#tend().catch((error: unknown) => {
        // The next listing of jobs tries again.
        this.#warn('cannot see to a pool', error);
        return false;
      });
      await pause(LEAST_PAUSE_MS, this.#closed);
      if (isNeeded && !this.#closed.aborted) await pause(TEND_EVERY_MS, this.#wake.signal);
    } while (!this.#closed.aborted && (isNeeded || this.#wake.signal.aborted));
    this.#tending = undefined;
  }

  async #tend(): Promise<boolean> {
    const state = await this.read();
    const stranded = state.tickets.filter(isStranded);
    for (const { offer } of stranded) await this.#folder.tickets.write(`${offer}.returned`);
    for (const { offer, isTaken, isCancelled } of state.tickets) {
      if (isCancelled && !isTaken) await this.#endUntaken(offer, 'CANCELLED');
    }
    await this.#withdrawUnwanted(state);
    const demands = demandsOf(state);
    for (const demand of demands) {
      // The state is out of date after a change.
      if (!(await this.#meet(demand, state))) continue;
      this.#wake.abort();
      break;
    }
    await sweep(this.#folder, state, this.#allocations.rows, this.#watchedSince);
    return stranded.length > 0 || demands.length > 0 || queuedAllocations(state).length > 0;
  }

  async #withdrawUnwanted(state: PoolState): Promise<void> {
    const unwanted = unwantedAllocations(state);
    if (unwanted.length === 0 || !this.#withdrawing.take()) return;
    try {
      for (const allocation of unwanted) await this.#call((signal) => this.#allocations.withdraw(allocation, signal));
      this.#withdrawing.reset();
    } catch (error) {
      this.#warn('cannot withdraw an allocation', error);
    }
  }

  /** Does one thing towards a demand, if any is due, and tells whether it did. */
  async #meet(demand: Backlog, state: PoolState): Promise<boolean> {
    const { key, recipe } = demand.waiting[0];
    const failure = failureOf(demand, state);
    if (failure) return this.#refuse(failure.tickets, failure.end);

    const live = state.allocations.filter(({ end }) => !end);
    const isShort = shortfallOf(demand, Date.now()) > 0;
    const isFull = live.length >= (recipe.maxJobs ?? Infinity);
    const isInDoubt =
      demand.live.some((allocation) => this.#allocations.isOverdue(allocation)) ||
      (isShort && isFull && live.some(({ phase }) => phase === 'closed'));
    if (isInDoubt && this.#asking.take()) {
      await this.#call(async (signal) => this.#observe(state, await this.#site.slurm.rows(signal), signal));
      return true;
    }
    if (isShort && isFull && demand.live.length === 0) {
      const unasked = live.filter(({ name }) => !state.files.jobs.has(`${name}.yield`));
      for (const { name } of unasked) await this.#folder.jobs.write(`${name}.yield`);
    }
    if (!isShort || isFull || !this.#submitting.take()) return false;

    try {
      await this.#call((signal) => this.#allocations.submit(nextName(state.files.jobs), demand, signal));
      this.#outlook.problems.delete(key);
      this.#submitting.reset();
      this.#asking.reset();
    } catch (error) {
      const { message } = error as Error;
      this.#outlook.problems.set(key, message);
      // The allocations that the pool has can still serve the tickets.
      if (error instanceof ProviderError && error.code === 'Rejected' && demand.live.length === 0) {
        const refused = waitingWith(key, state);
        return this.#refuse(refused, { cause: { reason: 'SubmissionRejected', message } });
      }
    }
    return true;
  }

  async #refuse(tickets: TicketState[], { cause, output }: Partial<End>): Promise<true> {
    for (const { offer, ticket } of tickets) {
      // The pod shows it as its own job's output. With none, the shared folder may have been away, and it tries again.
      if (output) await appendFile(ticket.outputFile, output).catch(() => undefined);
      await this.#endUntaken(offer, 'FAILED', cause);
    }
    return true;
  }

  /** Closing lets a submission finish, so that its id is recorded. */
  #call<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    this.#closed.throwIfAborted();
    return work(AbortSignal.timeout(CALL_MS));
  }
}
