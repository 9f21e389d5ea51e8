import { constants, createInflate, deflateRawSync, deflateSync } from 'node:zlib';
import { LIMITS } from '../limits.js';
import { DICTIONARY } from './spdy-dictionary.js';

/** By lower-case name. */
export type Headers = Map<string, string>;

const NO_HEADERS = Buffer.alloc(4);

function parseBlock(block: Buffer): Headers {
  let offset = 0;
  const take = (bytes: number): Buffer => {
    if (offset + bytes > block.length) throw new Error('a SPDY header block is cut short');
    offset += bytes;
    return block.subarray(offset - bytes, offset);
  };
  const text = (): string => take(take(4).readUInt32BE()).toString();
  const headers: Headers = new Map();
  for (let left = take(4).readUInt32BE(); left > 0; left -= 1) headers.set(text().toLowerCase(), text());
  return headers;
}

/** The header blocks of one connection, which share one zlib stream in each direction. */
export class HeaderCodec {
  readonly #inflate = createInflate({ dictionary: DICTIONARY, flush: constants.Z_SYNC_FLUSH }).on(
    'error',
    () => undefined,
  );
  #hasReplied = false;

  /** Blocks must be given in order, one at a time. */
  async decode(block: Buffer): Promise<Headers> {
    const inflate = this.#inflate;
    let plain = Buffer.alloc(0);
    const collect = (): void => {
      for (let part: unknown = inflate.read(); part instanceof Buffer; part = inflate.read()) {
        plain = Buffer.concat([plain, part]);
      }
      if (plain.length > LIMITS.controlFrameBytes)
        inflate.destroy(new Error(`it is larger than ${LIMITS.controlFrameBytes} bytes`));
    };
    await new Promise<void>((resolve) => {
      const done = (): void => {
        inflate.off('readable', collect).off('close', done);
        resolve();
      };
      inflate.on('readable', collect).on('close', done).write(block, done);
    });
    if (!inflate.destroyed) collect();
    if (inflate.destroyed)
      throw new Error(`a SPDY header block cannot be read: ${inflate.errored?.message ?? 'its stream has ended'}`);
    return parseBlock(plain);
  }

  /**
   * The next block, which is always empty. Flushed deflate blocks can be joined, so this direction needs no live
   * compressor.
   */
  nextReply(): Buffer {
    const finishFlush = constants.Z_SYNC_FLUSH;
    const block = this.#hasReplied
      ? deflateRawSync(NO_HEADERS, { finishFlush })
      : deflateSync(NO_HEADERS, { finishFlush, dictionary: DICTIONARY });
    this.#hasReplied = true;
    return block;
  }

  close(): void {
    this.#inflate.destroy();
  }
}
