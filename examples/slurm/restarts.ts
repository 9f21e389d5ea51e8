import pLimit from 'p-limit';

// The count has no letter in `--format`, so the usual listing cannot carry it.
const QUERY = ['--me', '--all', '--noheader', '--states=CANCELLED', '--Format=JobID,RestartCnt'];

type Squeue = (args: string[], signal: AbortSignal) => Promise<string>;

/** Tells how often Slurm had put cancelled jobs back in the queue. Jobs that were cancelled together share a query. */
export class Restarts {
  readonly #squeue: Squeue;
  readonly #inTurn = pLimit(1);
  /** By id, as of the last query. */
  #counts = new Map<string, number>();

  constructor(squeue: Squeue) {
    this.#squeue = squeue;
  }

  /** Gives nothing if the answer lacks the job. */
  countOf(id: string, signal: AbortSignal): Promise<number | undefined> {
    return this.#inTurn(async () => {
      if (!this.#counts.has(id)) this.#counts = await this.#query(signal);
      return this.#counts.get(id);
    });
  }

  async #query(signal: AbortSignal): Promise<Map<string, number>> {
    const output = await this.#squeue(QUERY, signal);
    const rows = [...output.matchAll(/^ *(\d+) +(\d+) *$/gm)];
    return new Map(rows.map(([, id = '', count]) => [id, Number(count)]));
  }
}
