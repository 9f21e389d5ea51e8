import { mkdir, readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { ProviderError } from 'podferry';
import { batchScript } from '../job-script.js';
import type { Settings } from '../options.js';
import type { Slurm } from '../slurm.js';
import { type JobRow, toBatchJob } from '../states.js';
import { allocationRequestOf } from './allocation-request.js';
import type { Backlog } from './demand.js';
import type { AllocationStart, End } from './records.js';
import type { AllocationState } from './pool-state.js';
import type { RecordFolder } from './record-folder.js';

/** How long a submission whose answer was lost is given to show up. Should it come later, its agent ends at once. */
const SUBMISSION_MS = 15_000;
const OUTPUT_CHARACTERS = 2000;
/** An allocation that ends so before its agent starts would do the same again. */
const OWN_FAULTS = ['FAILED', 'COMPLETED', 'TIMEOUT', 'OUT_OF_MEMORY', 'DEADLINE'];

/** What the pools of one provider share. */
export interface PoolSite {
  slurm: Slurm;
  settings: Settings;
  /** Gives the agent's path on the shared file system. */
  storeAgent: () => Promise<string>;
}

const isQueued = (row: JobRow | undefined): boolean => row !== undefined && toBatchJob(row).state === 'queued';
const outputFileOf = (directory: string): string => join(directory, 'job.out');

async function outputOf({ directory }: AllocationState): Promise<string> {
  const output = await readFile(outputFileOf(directory), 'utf8').catch(() => '');
  return output.slice(-OUTPUT_CHARACTERS).trim();
}

/** Two executors come to the same name, so only one of them submits. Names are not used again after a clean-up. */
export function nextName(files: Set<string>): string {
  const numbers = [...files].map((file) => parseInt(file)).filter((number) => number > 0);
  const thisMinute = Math.floor(Date.now() / 60_000) * 60;
  return String(numbers.length > 0 ? Math.max(...numbers) + 1 : thisMinute);
}

/** The Slurm jobs of one pool: it submits and withdraws them, and records their ends. */
export class Allocations {
  /** By name: what Slurm last said. */
  readonly rows = new Map<string, JobRow>();
  readonly #jobs: RecordFolder;
  readonly #site: PoolSite;
  #submitting: string | undefined;

  constructor(jobs: RecordFolder, site: PoolSite) {
    this.#jobs = jobs;
    this.#site = site;
  }

  /** Does nothing if another executor has taken the name. Its errors are those of `BatchSystem.submit`. */
  async submit(name: string, { waiting }: Backlog, signal: AbortSignal): Promise<void> {
    const { slurm, settings, storeAgent } = this.#site;
    const { node, commands } = waiting[0].recipe;
    const { flags, plan } = allocationRequestOf(waiting, settings);
    const directory = join(this.#jobs.path, name);
    const command = [node.node ?? process.execPath, await storeAgent(), dirname(this.#jobs.path), name];
    const script = batchScript({ node, commands, command }, settings);
    await mkdir(directory, { recursive: true, mode: 0o700 });
    if (!(await this.#jobs.write(`${name}.plan`, plan))) return;

    this.#submitting = name;
    try {
      const id = await slurm.sbatch({ flags, script, directory, outputFile: outputFileOf(directory) }, signal);
      await this.#jobs.write(`${name}.id`, id);
    } catch (error) {
      // Only these errors say for sure that there is no job.
      if (error instanceof ProviderError) await this.#giveUp(name);
      throw error;
    } finally {
      this.#submitting = undefined;
    }
  }

  /** Takes an allocation out of the queue. One that has started meanwhile is left to its agent. */
  async withdraw({ name, id }: AllocationState, signal: AbortSignal): Promise<void> {
    if (id === undefined || !(await this.#forbidStart(name))) return;
    await this.#site.slurm.cancel([id], signal);
    await this.#jobs.write(`${name}.closed`);
  }

  /** Whether its submission's answer was lost, and it has had time to show up. */
  isOverdue({ name, id, plan, end }: AllocationState): boolean {
    const isUnanswered = id === undefined && !end && name !== this.#submitting;
    return isUnanswered && Math.abs(Date.now() - plan.madeAt) > SUBMISSION_MS;
  }

  /** Takes in Slurm's list of jobs. An allocation that the list lacks is asked for by id. */
  async observe(allocation: AllocationState, listed: JobRow[], signal: AbortSignal): Promise<void> {
    const { name, id, directory } = allocation;
    const { slurm } = this.#site;
    if (allocation.end) return this.#cancelStrays(allocation, listed, signal);
    let row = listed.find((each) => (id === undefined ? each.directory === directory : each.id === id));
    if (id === undefined && !row) return this.isOverdue(allocation) ? this.#giveUp(name) : undefined;
    if (id === undefined && name !== this.#submitting) await this.#jobs.write(`${name}.id`, row?.id);

    const isRequeued = (): boolean => allocation.claimedBy === 'agent' && isQueued(row);
    // The list may be older than the agent's start.
    if (!row || isRequeued()) row = await slurm.row(id ?? '', signal);
    if (isRequeued()) await slurm.cancel([id ?? ''], signal);
    row ??= (await slurm.pastRows([{ id: id ?? '', directory, output: await outputOf(allocation) }], signal))[0];
    if (row) this.rows.set(name, row);
    if (row && toBatchJob(row).state !== 'ended' && !isRequeued()) return;
    const end: End = { state: row?.state, at: Date.now(), ...(await this.#failureToStart(allocation, row)) };
    await this.#jobs.write(`${name}.end`, end);
  }

  /** A submission that was given up for lost may have made a job after all. */
  async #cancelStrays({ directory }: AllocationState, listed: JobRow[], signal: AbortSignal): Promise<void> {
    const ids = listed.filter((row) => row.directory === directory && isQueued(row)).map(({ id }) => id);
    if (ids.length > 0) await this.#site.slurm.cancel(ids, signal);
  }

  async #failureToStart(allocation: AllocationState, row: JobRow | undefined): Promise<Partial<End>> {
    if ((await this.#jobs.read(allocation.name, 'start')) !== undefined) return {};
    const output = await outputOf(allocation);
    if (row ? !OWN_FAULTS.includes(row.state) : output === '') return {};
    const message = `Slurm job ${allocation.id ?? row?.id} ended before it could start a pod`;
    return { cause: { reason: 'JobFailed', message }, output };
  }

  #forbidStart(name: string): Promise<boolean> {
    return this.#jobs.write(`${name}.start`, {} satisfies AllocationStart);
  }

  async #giveUp(name: string): Promise<void> {
    if (await this.#forbidStart(name)) await this.#jobs.write(`${name}.end`, { at: Date.now() } satisfies End);
  }
}
