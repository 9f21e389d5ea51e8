import pLimit from 'p-limit';
import { runSlurm } from './commands.js';
import type { Settings } from './options.js';

// The count has no letter in `--format`, so the usual listing cannot carry it.
const QUERY = ['--me', '--all', '--noheader', '--states=CANCELLED', '--Format=JobID,RestartCnt'];

/** Tells which cancelled jobs Slurm had put back in the queue. Jobs that were cancelled together share a query. */
export class Restarts {
  readonly #site: Settings;
  readonly #inTurn = pLimit(1);
  /** By id, as of the last query. */
  #counts = new Map<string, number>();

  constructor(site: Settings) {
    this.#site = site;
  }

  /** False for a job that Slurm has forgotten. */
  wasRestarted(id: string, signal: AbortSignal): Promise<boolean> {
    return this.#inTurn(async () => {
      if (!this.#counts.has(id)) this.#counts = await this.#query(signal);
      return (this.#counts.get(id) ?? 0) > 0;
    });
  }

  async #query(signal: AbortSignal): Promise<Map<string, number>> {
    const output = await runSlurm('squeue', QUERY, this.#site, { signal });
    const rows = [...output.matchAll(/^ *(\d+) +(\d+) *$/gm)];
    return new Map(rows.map(([, id = '', count]) => [id, Number(count)]));
  }
}
