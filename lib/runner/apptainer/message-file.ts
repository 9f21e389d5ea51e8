import { closeSync, fchmodSync, fstatSync, openSync, readSync } from 'node:fs';

const MESSAGE_BYTES = 4096;

/** The file for a container's termination message. It is kept open, so it can be read whatever becomes of its name. */
export class MessageFile {
  #fd: number | undefined;
  #text = '';

  constructor(readonly path: string) {
    this.#fd = openSync(path, 'w+');
    fchmodSync(this.#fd, 0o666);
  }

  /** Gives the end of the file, and closes it. */
  take(): string {
    const fd = this.#fd;
    if (fd === undefined) return this.#text;
    this.#fd = undefined;
    try {
      const bytes = Buffer.alloc(MESSAGE_BYTES);
      const length = readSync(fd, bytes, 0, MESSAGE_BYTES, Math.max(0, fstatSync(fd).size - MESSAGE_BYTES));
      this.#text = bytes.toString('utf8', 0, length);
      closeSync(fd);
    } catch {
      // A failing disk costs the message, and not the exit code.
    }
    return this.#text;
  }
}
