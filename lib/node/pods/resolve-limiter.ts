import { type Priority, Slots } from '../kube/slots.js';

/** Enough to keep every API call in use. */
const AT_ONCE = 256;
/** Work that takes longer goes on without its slot, so that pods which are stuck cannot hold up the rest. */
const LONGEST_HOLD_MS = 1000;

/** Lets a burst of pods be resolved a few at a time: one that is half resolved takes much more memory. */
export class ResolveLimiter {
  readonly #isBackedUp: () => boolean;
  readonly #slots: Slots;

  /** While `isBackedUp`, slow work keeps its slot, since the next pod would only join the same queue. */
  constructor(isBackedUp: () => boolean, atOnce = AT_ONCE) {
    this.#isBackedUp = isBackedUp;
    this.#slots = new Slots(atOnce);
  }

  take<T>(priority: Priority, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const begin = (): Promise<void> => this.#holdSlotDuring(work().then(resolve, reject));
      this.#slots.run(priority, signal, begin).catch(reject);
    });
  }

  #holdSlotDuring(work: Promise<void>): Promise<void> {
    return new Promise((freeSlot) => {
      const end = (): void => {
        clearInterval(timer);
        freeSlot();
      };
      const timer = setInterval(() => {
        if (!this.#isBackedUp()) end();
      }, LONGEST_HOLD_MS);
      void work.then(end);
    });
  }
}
