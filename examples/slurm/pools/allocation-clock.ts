import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { AllocationPlan, Ticket } from './records.js';

const ASK_EVERY_MS = 10 * 60_000;
const ASK_AGAIN_MS = 30_000;
const ANSWER_MS = 10_000;

/** When an allocation ends: as it was asked for, until Slurm has said. An operator may move that. */
export class AllocationClock {
  endsAt: number;
  readonly #startedAt = Date.now();
  readonly #squeue: string;
  #askAt = 0;
  #asking: Promise<void> | undefined;

  constructor({ seconds = Infinity, programs }: AllocationPlan) {
    this.endsAt = this.#startedAt + seconds * 1000;
    this.#squeue = programs.squeue;
  }

  /** Asks Slurm if that is due, without waiting for the answer. */
  keepUp(): void {
    if (Date.now() >= this.#askAt) void this.ask();
  }

  /** For when the end may have moved. It never rejects. */
  ask(): Promise<void> {
    this.#askAt = Date.now() + ASK_EVERY_MS;
    this.#asking ??= this.#readEnd().finally(() => {
      this.#asking = undefined;
    });
    return this.#asking;
  }

  /** A pod that names no time is taken to need half of the allocation's. */
  hasTimeFor(ticket: Ticket): boolean {
    const seconds = ticket.seconds ?? ticket.deadlineSeconds;
    const neededMs = seconds === undefined ? (this.endsAt - this.#startedAt) / 2 : seconds * 1000;
    return this.endsAt - Date.now() >= neededMs;
  }

  async #readEnd(): Promise<void> {
    const args = ['--noheader', `--jobs=${process.env.SLURM_JOB_ID}`, '--format=%e'];
    const env = { ...process.env, SLURM_TIME_FORMAT: '%s' };
    try {
      const { stdout } = await promisify(execFile)(this.#squeue, args, { env, timeout: ANSWER_MS });
      if (/^\d+\n$/.test(stdout)) this.endsAt = Number(stdout) * 1000;
    } catch {
      this.#askAt = Date.now() + ASK_AGAIN_MS;
    }
  }
}
