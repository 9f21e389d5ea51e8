import { createReadStream } from 'node:fs';
import { open } from 'node:fs/promises';
import { pipeline as pipe, type Readable, type Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import { extract, type Header } from 'tar-stream';
import { isZstd, unzstd } from './zstd.js';

/** One member of a layer. Its content must be read, or left alone, before the next is asked for. */
export type LayerEntry = Readable & { header: Header };

const TAR_BLOCK = 512;
const GZIP_MAGIC = '1f8b08';

const ignore = (): void => undefined;

/** Goes by the first bytes, as containerd does, since media types are often wrong. */
async function decompressed(file: string, signal: AbortSignal): Promise<AsyncIterable<Uint8Array>> {
  const handle = await open(file);
  const { buffer: start } = await handle.read(Buffer.alloc(4), 0, 4, 0).finally(() => handle.close());
  if (isZstd(start)) return unzstd(file, signal);
  const input = createReadStream(file);
  const isGzip = start.toString('hex').startsWith(GZIP_MAGIC);
  return isGzip ? pipe(input, createGunzip({ chunkSize: 2 ** 17 }), ignore) : input;
}

async function* tarOf(file: string, signal: AbortSignal, onBytes: (count: number) => void): AsyncGenerator<Uint8Array> {
  let size = 0;
  for await (const chunk of await decompressed(file, signal)) {
    size += chunk.length;
    onBytes(chunk.length);
    yield Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
  }
  // Some builders end a layer without filling its last block.
  if (size % TAR_BLOCK > 0) yield Buffer.alloc(TAR_BLOCK - (size % TAR_BLOCK));
}

/** The members of a plain, gzip or zstd layer. `onBytes` hears of all that is unpacked, and may throw. */
export async function* entriesOf(
  file: string,
  signal: AbortSignal,
  onBytes: (count: number) => void = ignore,
): AsyncGenerator<LayerEntry> {
  // tar-stream's types lack this option, and describe streams of its own, which work with Node's.
  const entries = extract({ allowUnknownFormat: true } as object) as unknown as Writable & AsyncIterable<LayerEntry>;
  // A failure destroys `entries`, and so comes out of the loop.
  const feeding = pipeline(tarOf(file, signal, onBytes), entries, { signal }).catch(ignore);
  try {
    for await (const entry of entries) {
      yield entry;
      entry.resume();
    }
  } finally {
    entries.destroy();
    await feeding;
  }
}
