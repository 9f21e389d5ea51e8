import { createReadStream } from 'node:fs';
import { open } from 'node:fs/promises';
import { pipeline as pipe, type Readable, type Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setImmediate } from 'node:timers/promises';
import { createGunzip } from 'node:zlib';
import { Decompress } from 'fzstd';
import { extract, type Header } from 'tar-stream';

/** One member of a layer. Its content must be read, or left alone, before the next is asked for. */
export type LayerEntry = Readable & { header: Header };

const TAR_BLOCK = 512;
/** Four bytes of zstd can stand for 128 KiB, and all that one slice stands for is in memory at once. */
const ZSTD_SLICE = 1024;

const ignore = (): void => undefined;

async function* unzstd(input: AsyncIterable<Buffer>): AsyncGenerator<Uint8Array> {
  const output: Uint8Array[] = [];
  const decoder = new Decompress((chunk) => output.push(chunk));
  for await (const chunk of input) {
    for (let at = 0; at < chunk.length; at += ZSTD_SLICE) {
      decoder.push(chunk.subarray(at, at + ZSTD_SLICE));
      if (output.length > 0) await setImmediate();
      yield* output.splice(0);
    }
  }
  decoder.push(new Uint8Array(0), true);
  yield* output;
}

/** Goes by the first bytes, as containerd does, since media types are often wrong. */
async function decompressed(file: string): Promise<AsyncIterable<Uint8Array>> {
  const handle = await open(file);
  const { buffer } = await handle.read(Buffer.alloc(4), 0, 4, 0).finally(() => handle.close());
  const magic = buffer.toString('hex');
  const input = createReadStream(file);
  if (magic.startsWith('1f8b08')) return pipe(input, createGunzip({ chunkSize: 2 ** 17 }), ignore);
  // The second form is a frame for zstd to skip.
  return /^(28b52ffd|5.2a4d18)$/.test(magic) ? unzstd(input) : input;
}

async function* tarOf(file: string, onBytes: (count: number) => void): AsyncGenerator<Uint8Array> {
  let size = 0;
  for await (const chunk of await decompressed(file)) {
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
  const feeding = pipeline(tarOf(file, onBytes), entries, { signal }).catch(ignore);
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
