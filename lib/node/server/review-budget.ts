import { LRUCache } from 'lru-cache';

class Bucket {
  readonly #size: number;
  readonly #perSecond: number;
  #credit: number;
  #countedAt = performance.now();

  constructor(size: number, perSecond: number) {
    this.#size = size;
    this.#perSecond = perSecond;
    this.#credit = size;
  }

  hasCredit(): boolean {
    const now = performance.now();
    this.add(((now - this.#countedAt) / 1000) * this.#perSecond);
    this.#countedAt = now;
    return this.#credit >= 1;
  }

  add(credit: number): void {
    this.#credit = Math.min(this.#size, this.#credit + credit);
  }
}

/**
 * Bounds the TokenReviews that strangers can cause: for each address, so that one cannot shut out the rest, and in all.
 */
export class ReviewBudget {
  readonly #total = new Bucket(200, 20);
  readonly #byAddress = new LRUCache<string, Bucket>({ max: 1024, memoMethod: () => new Bucket(50, 5) });

  /** Pays for one review and gives the function that refunds it, or undefined if the budget is spent. */
  take(address: string): (() => void) | undefined {
    const buckets = [this.#byAddress.memo(address), this.#total];
    if (!buckets.every((bucket) => bucket.hasCredit())) return undefined;
    buckets.forEach((bucket) => bucket.add(-1));
    return () => buckets.forEach((bucket) => bucket.add(1));
  }
}
