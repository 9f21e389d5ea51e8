import { NEWLINE, RECORD_BYTES } from './format.js';

/** Holds back the start of a line until its end comes or it fills a record, so that no other stream cuts into it. */
export class LineCutter {
  readonly #pass: (text: Buffer) => void;
  #held: Buffer = Buffer.alloc(0);

  constructor(pass: (text: Buffer) => void) {
    this.#pass = pass;
  }

  write(chunk: Buffer): void {
    const text = this.#held.length === 0 ? chunk : Buffer.concat([this.#held, chunk]);
    const linesEnd = text.lastIndexOf(NEWLINE) + 1;
    const heldStart = text.length - ((text.length - linesEnd) % RECORD_BYTES);
    this.#held = text.subarray(heldStart);
    if (heldStart > 0) this.#pass(text.subarray(0, heldStart));
  }

  /** Passes on a last line that has no end. */
  end(): void {
    if (this.#held.length > 0) this.#pass(this.#held);
    this.#held = Buffer.alloc(0);
  }
}
