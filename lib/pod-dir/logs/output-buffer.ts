import { NEWLINE, PREFIX_BYTES, RECORD_BYTES, logTime } from './format.js';

/** What a piece costs besides its text, so that many small ones are bounded too. */
const PIECE_BYTES = 512;
const TAG = { full: 0x46, partial: 0x50 };

/** Output that came at one moment. */
interface Piece {
  timeMs: number;
  text: Buffer;
}

/** Output that waits for the disk. It is kept as it came and made into records late, which takes far less memory. */
export class OutputBuffer {
  readonly #limitBytes: number;
  readonly #pieces: Piece[] = [];
  #bytes = 0;
  #droppedBytes = 0;

  constructor(limitBytes: number) {
    this.#limitBytes = limitBytes;
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** Adds text, and tells whether older text had to be dropped for it. The end of a log says most about a failure. */
  add(text: Buffer): boolean {
    const droppedBefore = this.#droppedBytes;
    this.#pieces.push({ timeMs: Date.now(), text });
    this.#bytes += text.length + PIECE_BYTES;
    while (this.#bytes > this.#limitBytes && this.#pieces.length > 1) this.#droppedBytes += this.#removeFirst();
    return this.#droppedBytes > droppedBefore;
  }

  clear(): void {
    while (this.#pieces.length > 0) this.#removeFirst();
  }

  /** Moves as many records as fit into `block`, and gives the part of it that they fill. */
  take(block: Buffer): Buffer {
    this.#noteGap();
    let filled = 0;
    for (let piece = this.#pieces[0]; piece; piece = this.#pieces[0]) {
      const { read, written } = writeRecords(piece, block.subarray(filled));
      filled += written;
      piece.text = piece.text.subarray(read);
      this.#bytes -= read;
      if (piece.text.length > 0) break;
      this.#removeFirst();
    }
    return block.subarray(0, filled);
  }

  #noteGap(): void {
    if (this.#droppedBytes === 0) return;
    const text = Buffer.from(`podferry: ${this.#droppedBytes} bytes of output were lost while the log was blocked\n`);
    this.#pieces.unshift({ timeMs: this.#pieces[0]?.timeMs ?? Date.now(), text });
    this.#bytes += text.length + PIECE_BYTES;
    this.#droppedBytes = 0;
  }

  /** Gives the length of the piece that it removed. */
  #removeFirst(): number {
    const length = this.#pieces.shift()?.text.length ?? 0;
    this.#bytes -= length + PIECE_BYTES;
    return length;
  }
}

/** Writes whole records for as long as they fit. It makes no object for a line, as a flood has millions a second. */
function writeRecords({ timeMs, text }: Piece, block: Buffer): { read: number; written: number } {
  const prefix = Buffer.from(`${logTime(new Date(timeMs).toISOString())} F `);
  let read = 0;
  let written = 0;
  while (read < text.length) {
    const newline = text.indexOf(NEWLINE, read);
    const endsLine = newline >= 0 && newline - read <= RECORD_BYTES;
    const end = endsLine ? newline : Math.min(text.length, read + RECORD_BYTES);
    if (written + PREFIX_BYTES + (end - read) + 1 > block.length) break;
    prefix[PREFIX_BYTES - 2] = endsLine ? TAG.full : TAG.partial;
    block.set(prefix, written);
    written += PREFIX_BYTES;
    while (read < end) block[written++] = text[read++] ?? 0;
    block[written++] = NEWLINE;
    if (endsLine) read += 1;
  }
  return { read, written };
}
