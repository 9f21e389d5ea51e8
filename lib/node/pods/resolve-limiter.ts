import { type Priority, Slots } from '../kube/slots.js';

/** Enough to keep every API call in use. */
const AT_ONCE = 256;
/** Work that takes longer goes on without its turn, so that pods which are stuck cannot hold up the rest. */
const LONGEST_TURN_MS = 1000;

/** Lets a burst of pods be resolved a few at a time: one that is half resolved takes several times the memory of one that waits. */
export class ResolveLimiter {
  readonly #isBackedUp: () => boolean;
  readonly #slots: Slots;

  /** While `isBackedUp`, slow work keeps its turn, since the next pod would only join the same queue. */
  constructor(isBackedUp: () => boolean, atOnce = AT_ONCE) {
    this.#isBackedUp = isBackedUp;
    this.#slots = new Slots(atOnce);
  }

  take<T>(priority: Priority, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const turn = (): Promise<void> =>
        new Promise((endTurn) => {
          const timer = setInterval(() => this.#isBackedUp() || end(), LONGEST_TURN_MS);
          const end = (): void => {
            clearInterval(timer);
            endTurn();
          };
          void work().then(resolve, reject).then(end);
        });
      this.#slots.run(priority, signal, turn).catch(reject);
    });
  }
}
