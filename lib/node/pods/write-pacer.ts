const GAP_MS = 5000;
const BURST = 3;

/** A text apart from its times and counts. Backends revise such estimates for all waiting pods at once. */
export const withoutNumbers = (text = ''): string => text.replace(/\d+/g, '#');

/** Spreads out the status writes that only revise an estimate, over all pods of a node. */
export class WritePacer {
  #nextAt = 0;

  /** Books a write, and gives its time. */
  reserve(now: number): number {
    const at = Math.max(this.#nextAt, now - (BURST - 1) * GAP_MS);
    this.#nextAt = at + GAP_MS;
    return at;
  }
}
