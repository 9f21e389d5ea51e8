/** In a burst, requests go out this far apart. */
const LINGER_MS = 25;
/** So many calls in one request, or so many requests that the executor has yet to accept, show a burst. */
const BURST_CALLS = 3;
const BURST_REQUESTS = 2;

/**
 * Says when the waiting calls go out: at once as a rule,
 * but at intervals in a burst, since a request costs far more than a call.
 */
export class Pacer {
  readonly #flush: () => void;
  #cancel: (() => void) | undefined;
  #last = { at: 0, calls: 0 };
  #unaccepted = 0;

  constructor(flush: () => void) {
    this.#flush = flush;
  }

  schedule(): void {
    if (this.#cancel) return;
    const run = (): void => {
      this.#cancel = undefined;
      this.#flush();
    };
    const isBurst = this.#last.calls >= BURST_CALLS || this.#unaccepted >= BURST_REQUESTS;
    const waitMs = isBurst ? this.#last.at + LINGER_MS - performance.now() : 0;
    if (waitMs > 0) {
      const timer = setTimeout(run, waitMs);
      this.#cancel = () => clearTimeout(timer);
    } else {
      const immediate = setImmediate(run);
      this.#cancel = () => clearImmediate(immediate);
    }
  }

  /** Notes a request. Call the result, as often as you like, once it is accepted or has failed. */
  sent(calls: number): () => void {
    let isCounted = true;
    this.#last = { at: performance.now(), calls };
    this.#unaccepted += 1;
    return () => {
      if (isCounted) this.#unaccepted -= 1;
      isCounted = false;
    };
  }

  stop(): void {
    this.#cancel?.();
    this.#cancel = undefined;
  }
}
