import { untilAborted } from '../../common/time.js';

interface Claim {
  bytes: number;
  grant(): void;
}

/** Bounds the bytes in flight, first come first served. What is larger than the whole budget goes alone. */
export class ByteBudget {
  readonly #size: number;
  readonly #waiting = new Set<Claim>();
  readonly #granted = new Set<Claim>();
  #used = 0;

  constructor(size: number) {
    this.#size = size;
  }

  /** Waits for room. The result gives it back, and may be called more than once. */
  async take(bytes: number, signal: AbortSignal): Promise<() => void> {
    const claim: Claim = { bytes, grant: () => undefined };
    const granted = new Promise<void>((resolve) => {
      claim.grant = resolve;
    });
    const release = (): void => {
      this.#waiting.delete(claim);
      if (this.#granted.delete(claim)) this.#used -= bytes;
      this.#admit();
    };
    this.#waiting.add(claim);
    this.#admit();
    try {
      await untilAborted(signal, granted);
    } catch (error) {
      release();
      throw error;
    }
    return release;
  }

  #admit(): void {
    for (const claim of this.#waiting) {
      if (this.#used > 0 && this.#used + claim.bytes > this.#size) return;
      this.#waiting.delete(claim);
      this.#granted.add(claim);
      this.#used += claim.bytes;
      claim.grant();
    }
  }
}
