import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { access, mkdir, readdir, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger, ResolvedPod } from 'podferry';
import type { BatchJob, BatchSystem, JobSettings, JobStart, Submission } from 'podferry/runner';
import type { Settings } from '../options.js';
import { type PastJob, Slurm } from '../slurm.js';
import { type JobRow, toBatchJob } from '../states.js';
import { POOLS_FOLDER } from './format.js';
import { type PoolContent, poolMetrics } from './metrics.js';
import { Pool, titleOf } from './pool.js';
import type { TicketState } from './pool-state.js';
import { hashOf, stepRequestOf } from './request.js';

const AGENT = new URL('agent.cjs', import.meta.url);
const PATIENCE_MS = 10_000;
/** A pool has a folder only while it is in use. */
const UNUSED: PoolContent = { allocations: [], tickets: [] };

/** A ticket's id is `FOLDER/NAME`, and a Slurm job's a number. */
const isTicket = (id: string): boolean => id.includes('/');
const partsOf = (id: string): [folder: string, name: string] => id.split('/') as [string, string];

/** Slurm has forgotten its allocation and told no end, so only the silence of its runner can confirm one. */
const isUnaccounted = ({ end, allocation, hasStep }: TicketState): boolean =>
  hasStep && !end && allocation?.end !== undefined && allocation.end.state === undefined;

/** Keeps a shared folder that hangs from holding up a call that has other things to tell. */
class FolderWork {
  #isBusy = false;

  /** Gives nothing if the work takes too long, or if that of an earlier call still does. */
  async run<T>(work: () => Promise<T>): Promise<T | undefined> {
    if (this.#isBusy) return undefined;
    this.#isBusy = true;
    const done = new AbortController();
    const working = work().finally(() => {
      this.#isBusy = false;
    });
    return Promise.race([working, sleep(PATIENCE_MS, undefined, { signal: done.signal })]).finally(() => done.abort());
  }
}

/** Slurm, where a pod's job may also be a ticket for a step in the allocation of a pool or a group. */
export class PooledSlurm implements BatchSystem {
  readonly name = 'Slurm';
  readonly #settings: Settings;
  readonly #slurm: Slurm;
  readonly #logger: Logger | undefined;
  readonly #root: string;
  readonly #pools = new Map<string, Pool>();
  readonly #closed = new AbortController();
  readonly #listing = new FolderWork();
  readonly #measuring = new FolderWork();

  constructor(settings: Settings, logger?: Logger) {
    this.#settings = settings;
    this.#slurm = new Slurm(settings);
    this.#logger = logger;
    this.#root = join(settings.directory, POOLS_FOLDER);
    setMaxListeners(0, this.#closed.signal);
  }

  settings(pod: ResolvedPod): JobSettings {
    const request = stepRequestOf(pod, this.#settings);
    if (request && 'run' in request) return request.run;
    const run = this.#slurm.settings(pod);
    if (!request) return run;
    return { ...run, warnings: [...(run.warnings ?? []), { reason: 'PoolNotUsed', message: request.misfit }] };
  }

  async submit(submission: Submission, signal: AbortSignal): Promise<string> {
    const request = stepRequestOf(submission.pod, this.#settings);
    if (!request || 'misfit' in request) return this.#slurm.submit(submission, signal);
    const { directory, outputFile } = submission;
    const { recipe } = request.ticket;
    // Namespaces of the same name in two clusters have nothing to do with each other.
    const key = recipe.groupSize === undefined ? request.ticket.key : hashOf([request.ticket.key, dirname(directory)]);
    const command = submission.command(recipe.node.node);
    // Where the shared file system is away, no folder must be made in its place.
    await access(directory);
    const pool = this.#pool(request.folder);
    const name = await pool.add({ ...request.ticket, key, madeAt: Date.now(), directory, outputFile, command });
    return `${pool.name}/${name}`;
  }

  async list(signal: AbortSignal): Promise<BatchJob[]> {
    const rows = await this.#slurm.rows(signal);
    // Tickets that are left out are asked for by id, so no pod is judged by their absence.
    const tickets = await this.#listing.run(() => this.#listTickets(rows, signal));
    return [...rows.map(toBatchJob), ...(tickets ?? [])];
  }

  async find(job: { id: string }, signal: AbortSignal): Promise<BatchJob | undefined> {
    if (!isTicket(job.id)) return this.#slurm.find(job, signal);
    const found = await this.#readTicket(job.id);
    return found && !isUnaccounted(found.ticket) ? found.job : undefined;
  }

  async history(jobs: PastJob[], signal: AbortSignal): Promise<BatchJob[]> {
    const told = await this.#slurm.history(
      jobs.filter(({ id }) => !isTicket(id)),
      signal,
    );
    for (const { id } of jobs.filter((job) => isTicket(job.id))) {
      const found = await this.#readTicket(id);
      if (found?.job.state === 'ended') told.push(found.job);
    }
    return told;
  }

  async cancel(ids: string[], signal: AbortSignal): Promise<void> {
    const jobs = ids.filter((id) => !isTicket(id));
    const tickets = ids.filter(isTicket).map(partsOf);
    if (jobs.length > 0) await this.#slurm.cancel(jobs, signal);
    if (tickets.length === 0) return;
    for (const folder of await this.#folders()) {
      const names = tickets.filter(([own]) => own === folder).map(([, name]) => name);
      if (names.length > 0) await this.#pool(folder).cancel(names);
    }
  }

  /** A step that never got a host has been offered to other allocations already. */
  async hasFailedToLaunch(job: BatchJob, start: JobStart, signal: AbortSignal): Promise<boolean> {
    if (!isTicket(job.id)) return this.#slurm.hasFailedToLaunch(job, start, signal);
    return job.disruption === true && start.wasGivenHost;
  }

  label(id: string): string {
    return isTicket(id) ? `a step in ${titleOf(partsOf(id)[0])}` : `Slurm job ${id}`;
  }

  capacity(signal: AbortSignal): Promise<Record<string, string>> {
    return this.#slurm.capacity(signal);
  }

  /** Of the pools that the operator has defined. */
  async metrics(): Promise<string> {
    const states = new Map<string, PoolContent>();
    await this.#measuring.run(async () => {
      for (const name of Object.keys(this.#settings.pools)) {
        const state = await this.#pool(name)
          .read()
          .catch(({ code }: NodeJS.ErrnoException) => (code === 'ENOENT' ? UNUSED : undefined));
        if (state) states.set(name, state);
      }
    });
    return states.size === 0 ? '' : poolMetrics(states);
  }

  /** Allocations go on, and end by themselves when they are idle. */
  async close(): Promise<void> {
    this.#closed.abort(new Error('the provider is closed'));
    await Promise.all([...this.#pools.values()].map((pool) => pool.idle()));
  }

  #pool(folder: string): Pool {
    const site = { slurm: this.#slurm, settings: this.#settings, storeAgent: () => this.#storeAgent() };
    const pool = this.#pools.get(folder) ?? new Pool(join(this.#root, folder), site, this.#closed.signal, this.#logger);
    this.#pools.set(folder, pool);
    return pool;
  }

  /** Their absence counts only while the pods' own folder is there. */
  async #folders(): Promise<string[]> {
    await access(join(this.#settings.directory, 'pods'));
    return readdir(this.#root).catch(async (error: NodeJS.ErrnoException) => {
      if (error.code !== 'ENOENT') throw error;
      await access(join(this.#settings.directory, 'pods'));
      return [];
    });
  }

  async #listTickets(rows: JobRow[], signal: AbortSignal): Promise<BatchJob[]> {
    const folders = await readdir(this.#root).catch((): string[] => []);
    const jobs: BatchJob[] = [];
    for (const folder of folders) {
      const pool = this.#pool(folder);
      const state = await pool.observe(rows, signal).catch(() => undefined);
      if (state)
        jobs.push(...state.tickets.filter((each) => !isUnaccounted(each)).map((each) => pool.jobOf(each, state)));
    }
    for (const [folder, pool] of this.#pools) if (!folders.includes(folder) && pool.isIdle) this.#pools.delete(folder);
    return jobs;
  }

  /** Gives nothing only if the folders can be read and lack the ticket. */
  async #readTicket(id: string): Promise<{ ticket: TicketState; job: BatchJob } | undefined> {
    const [folder, name] = partsOf(id);
    if (!(await this.#folders()).includes(folder)) return undefined;
    const pool = this.#pool(folder);
    const state = await pool.read();
    if (!state.files.tickets.has(`${name}.ticket`)) return undefined;
    const ticket = state.tickets.find((each) => each.name === name);
    if (!ticket) throw new Error(`cannot read the ticket ${id} in ${this.#root}`);
    return { ticket, job: pool.jobOf(ticket, state) };
  }

  /** A queued allocation then needs nothing of this install. It is written anew each time, so no purge can take it. */
  async #storeAgent(): Promise<string> {
    const program = await readFile(AGENT, 'utf8');
    const path = join(dirname(this.#root), 'agents', `${hashOf(program)}.cjs`);
    const draft = `${path}.${randomUUID()}`;
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    await writeFile(draft, program, { mode: 0o600 });
    await rename(draft, path);
    return path;
  }
}
