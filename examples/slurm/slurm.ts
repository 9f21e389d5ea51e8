import { ProviderError, type ResolvedPod } from 'podferry';
import type { BatchJob, BatchSystem, JobSettings, Submission } from 'podferry/runner';
import { CommandError, runSlurm } from './commands.js';
import { toArguments } from './flags.js';
import { jobRequestOf } from './job-request.js';
import { scriptBody, shellFor } from './job-script.js';
import type { Settings } from './options.js';
import {
  isRefusal,
  parseSacct,
  parseSinfo,
  parseSqueue,
  SACCT_ARGS,
  SINFO_ARGS,
  SQUEUE_ARGS,
  SQUEUE_ENV,
  stateInOutput,
} from './output.js';
import { type JobRow, toBatchJob } from './states.js';

const SACCT_BATCH = 2000;
const ALREADY_OVER = /Invalid job id|already completing or completed|already finished/;

/** Slurm, through its commands. */
export class Slurm implements BatchSystem {
  readonly #site: Settings;
  readonly name = 'Slurm';

  constructor(site: Settings) {
    this.#site = site;
  }

  settings(pod: ResolvedPod): JobSettings {
    return jobRequestOf(pod, this.#site).run;
  }

  async submit(submission: Submission, signal: AbortSignal): Promise<string> {
    const { flags, node, commands } = jobRequestOf(submission.pod, this.#site);
    const args = [
      ...toArguments(flags, '--export=ALL'),
      '--parsable',
      '--no-requeue',
      `--chdir=${submission.directory}`,
      `--output=${submission.outputFile}`,
      '--open-mode=append',
    ];
    const input = `#!${shellFor(this.#site, commands).join(' ')}\n${scriptBody(node, commands, submission.command(node.node))}`;
    const output = await runSlurm('sbatch', args, this.#site, { signal, input, giveUpOn: /retrying/ }).catch(
      (error: unknown) => {
        const isFinal = error instanceof CommandError && error.exitCode !== null && isRefusal(error.message);
        throw isFinal ? new ProviderError('Rejected', error.message, { reason: 'SubmissionRejected' }) : error;
      },
    );
    const id = /^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$/m.exec(output)?.[1];
    if (id === undefined) throw new Error(`sbatch printed no job id: ${JSON.stringify(output.slice(0, 200))}`);
    return id;
  }

  async list(signal: AbortSignal): Promise<BatchJob[]> {
    return parseSqueue(await runSlurm('squeue', SQUEUE_ARGS, this.#site, { signal, env: SQUEUE_ENV })).map(toBatchJob);
  }

  async cancel(ids: string[], signal: AbortSignal): Promise<void> {
    await runSlurm('scancel', ids, this.#site, { signal }).catch((error: unknown) => {
      if (!(error instanceof CommandError && error.message.split('; ').every((line) => ALREADY_OVER.test(line))))
        throw error;
    });
  }

  async history(jobs: { id: string; directory: string; output: string }[], signal: AbortSignal): Promise<BatchJob[]> {
    const accounted = new Map<string, JobRow>();
    for (let first = 0; first < jobs.length; first += SACCT_BATCH) {
      const ids = jobs
        .slice(first, first + SACCT_BATCH)
        .map(({ id }) => id)
        .join(',');
      // Many sites have no accounting.
      const output = await runSlurm('sacct', [...SACCT_ARGS, `--jobs=${ids}`], this.#site, { signal }).catch(() => '');
      for (const row of parseSacct(output)) accounted.set(row.directory, row);
    }
    return jobs.flatMap(({ id, directory, output }) => {
      const state = stateInOutput(output);
      const rows = [accounted.get(directory), state === undefined ? undefined : { id, directory, state }];
      return rows.flatMap((row) => (row ? toBatchJob(row) : [])).find((job) => job.state === 'ended') ?? [];
    });
  }

  async capacity(signal: AbortSignal): Promise<Record<string, string>> {
    return {
      ...parseSinfo(await runSlurm('sinfo', SINFO_ARGS, this.#site, { signal }), this.#site),
      ...this.#site.capacity,
    };
  }
}
