import { ProviderError, type ResolvedPod } from 'podferry';
import type { BatchJob, BatchSystem, JobSettings, JobStart, Submission } from 'podferry/runner';
import { Capacity } from './capacity.js';
import { CommandError, runSlurm } from './commands.js';
import { type Flags, toArguments, valueOf } from './flags.js';
import { jobRequestOf } from './job-request.js';
import { batchScript } from './job-script.js';
import type { Settings } from './options.js';
import { parseSacct, parseSqueue, SACCT_ARGS, SQUEUE_ARGS, SQUEUE_ENV, stateInOutput } from './output.js';
import { classifyRefusal } from './refusals.js';
import { Restarts } from './restarts.js';
import { type JobRow, toBatchJob } from './states.js';

const SACCT_BATCH = 2000;
const NO_SUCH_JOB = /Invalid job id specified/i;
const ALREADY_OVER = /Invalid job id|already completing or completed|already finished|^CLUSTER: /i;

/** One call of sbatch. */
export interface SbatchRequest {
  flags: Flags;
  script: string;
  directory: string;
  outputFile: string;
}

/** A job that Slurm may have forgotten, with the end of its output. */
export interface PastJob {
  id: string;
  directory: string;
  output: string;
}

/** Slurm, through its commands. */
export class Slurm implements BatchSystem {
  readonly name = 'Slurm';
  readonly #site: Settings;
  readonly #capacity: Capacity;
  readonly #restarts: Restarts;

  constructor(site: Settings) {
    this.#site = site;
    this.#capacity = new Capacity(site);
    this.#restarts = new Restarts((args, signal) => this.#squeue(args, signal));
  }

  settings(pod: ResolvedPod): JobSettings {
    return jobRequestOf(pod, this.#site).run;
  }

  async submit(submission: Submission, signal: AbortSignal): Promise<string> {
    const { directory, outputFile, avoidHosts } = submission;
    const { flags, node, commands } = jobRequestOf(submission.pod, this.#site);
    const script = batchScript({ node, commands, command: submission.command(node.node) }, this.#site);
    const request = { flags, script, directory, outputFile };
    return this.sbatch(await this.#steered(request, avoidHosts, signal), signal);
  }

  /** Submits a job that is never requeued. Its errors are those of `BatchSystem.submit`. */
  async sbatch(request: SbatchRequest, signal: AbortSignal): Promise<string> {
    const output = await this.#sbatch(request, [], signal);
    const id = /^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?[ \t\r]*\n/m.exec(output)?.[1];
    if (id === undefined) throw new Error(`sbatch printed no job id: ${JSON.stringify(output.slice(0, 200))}`);
    return id;
  }

  /** Throws as `sbatch` would, and makes no job. */
  async rehearse(request: SbatchRequest, signal: AbortSignal): Promise<void> {
    await this.#sbatch(request, ['--test-only'], signal);
  }

  async list(signal: AbortSignal): Promise<BatchJob[]> {
    return (await this.rows(signal)).map(toBatchJob);
  }

  /** All of the account's jobs. */
  rows(signal: AbortSignal): Promise<JobRow[]> {
    return this.#table('--me', signal);
  }

  async find({ id }: { id: string }, signal: AbortSignal): Promise<BatchJob | undefined> {
    const row = await this.row(id, signal);
    return row && toBatchJob(row);
  }

  /** One job, or nothing if Slurm says that it has none of this id. A table without the job says no such thing. */
  async row(id: string, signal: AbortSignal): Promise<JobRow | undefined> {
    try {
      const row = (await this.#table(`--jobs=${id}`, signal)).find((each) => each.id === id);
      if (!row) throw new Error(`squeue neither shows job ${id} nor says that there is none`);
      return row;
    } catch (error) {
      if (error instanceof CommandError && NO_SUCH_JOB.test(error.message)) return undefined;
      throw error;
    }
  }

  async cancel(ids: string[], signal: AbortSignal): Promise<void> {
    await runSlurm('scancel', ids, this.#site, { signal }).catch((error: unknown) => {
      const areAllOver = error instanceof CommandError && error.lines.every((line) => ALREADY_OVER.test(line));
      if (!areAllOver) throw error;
    });
  }

  /**
   * Slurm itself cancels a job that it failed to launch on a busy host and may not requeue. It may first put the job
   * back in the queue, which takes its host away and counts as a restart.
   */
  async hasFailedToLaunch({ id, cause }: BatchJob, start: JobStart, signal: AbortSignal): Promise<boolean> {
    if (cause?.reason !== 'Cancelled' || start.hasOutputFile) return false;
    if (start.wasGivenHost) return true;
    const restarts = await this.#restarts.countOf(id, signal);
    if (restarts !== undefined) return restarts > 0;
    if (await this.row(id, signal)) throw new Error(`squeue left job ${id} out of the cancelled ones`);
    return false;
  }

  async history(jobs: PastJob[], signal: AbortSignal): Promise<BatchJob[]> {
    return (await this.pastRows(jobs, signal)).map(toBatchJob);
  }

  /** Those of the jobs whose end is told by accounting, or else by their output. */
  async pastRows(jobs: PastJob[], signal: AbortSignal): Promise<JobRow[]> {
    const accounted = new Map<string, JobRow>();
    for (let first = 0; first < jobs.length; first += SACCT_BATCH) {
      const ids = jobs.slice(first, first + SACCT_BATCH).map(({ id }) => id);
      const args = [...SACCT_ARGS, `--jobs=${ids.join(',')}`];
      // Many sites have no accounting.
      const output = await runSlurm('sacct', args, this.#site, { signal }).catch(() => '');
      for (const row of parseSacct(output)) accounted.set(row.directory, row);
    }
    return jobs.flatMap(({ id, directory, output }) => {
      const state = stateInOutput(output);
      const rows = [accounted.get(directory), state === undefined ? undefined : { id, directory, state }];
      return rows.find((row) => row && toBatchJob(row).state === 'ended') ?? [];
    });
  }

  capacity(signal: AbortSignal): Promise<Record<string, string>> {
    return this.#capacity.read(signal);
  }

  /** Excludes the hosts, unless the job names its nodes or could then run nowhere. */
  async #steered(request: SbatchRequest, hosts: string[], signal: AbortSignal): Promise<SbatchRequest> {
    if (hosts.length === 0 || request.flags.has('nodelist')) return request;
    const excluded = [valueOf(request.flags, 'exclude') ?? [], hosts].flat();
    const steered = { ...request, flags: new Map([...request.flags, ['exclude', excluded.join(',')]]) };
    return this.rehearse(steered, signal).then(
      () => steered,
      () => request,
    );
  }

  async #sbatch(request: SbatchRequest, options: string[], signal: AbortSignal): Promise<string> {
    const args = [
      ...toArguments(request.flags, '--parsable'),
      '--parsable',
      '--no-requeue',
      `--chdir=${request.directory}`,
      `--output=${request.outputFile}`,
      '--open-mode=append',
      ...options,
    ];
    try {
      return await runSlurm('sbatch', args, this.#site, { signal, input: request.script, giveUpOn: /retrying/ });
    } catch (error) {
      if (!(error instanceof CommandError) || error.exitCode === null) throw error;
      const kind = classifyRefusal(error.lines, this.#site.refusals);
      if (kind === 'final') throw new ProviderError('Rejected', error.message, { reason: 'SubmissionRejected' });
      if (kind === 'full') throw new ProviderError('Waiting', error.message, { reason: 'SubmissionFailed' });
      throw error;
    }
  }

  async #table(selection: string, signal: AbortSignal): Promise<JobRow[]> {
    return parseSqueue(await this.#squeue([selection, ...SQUEUE_ARGS], signal));
  }

  #squeue(args: string[], signal: AbortSignal): Promise<string> {
    // A job that is not pinned to one cluster may be run by any of a federation.
    const scope = this.#site.cluster === undefined ? ['--federation'] : [];
    return runSlurm('squeue', [...args, ...scope], this.#site, { signal, env: SQUEUE_ENV });
  }
}
