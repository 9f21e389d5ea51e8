import type { PodEvent, PodReport } from '../../provider/index.js';

type NumberedEvent = NonNullable<PodReport['events']>[number];

const KEPT = 40;

// The numbers must rise across restarts of the executor, with nothing stored. Events before submission are numbered by
// the clock. Later ones lie above any time, and leave room after each of the runner's for the executor's own.
export const SUBMITTED = 1e14;
export const PLACED = SUBMITTED + 500;
export const fromRunner = (sequence: number): number => SUBMITTED + (sequence + 1) * 1000;

/** The latest events of one pod, the executor's and the runner's, in one rising sequence. */
export class EventLog {
  events: NumberedEvent[] = [];

  /** An event with a number of its own is dropped if the log is past it. */
  add(event: PodEvent, sequence?: number): void {
    const last = this.events.at(-1)?.sequence ?? 0;
    sequence ??= Math.max(last + 1, Date.now());
    if (sequence > last) this.events = [...this.events.slice(1 - KEPT), { ...event, sequence }];
  }
}
