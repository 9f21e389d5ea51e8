import { createReadStream } from 'node:fs';
import { open } from 'node:fs/promises';
import { setImmediate } from 'node:timers/promises';
import { Decompress } from 'fzstd';
import { mebibytes, UnusableImageError } from './limits.js';

// The layout of frames is that of RFC 8878.
const FRAME_MAGIC = 0xfd2fb528;
/** With any last four bits. */
const SKIPPABLE_MAGIC = 0x184d2a5;
const LONGEST_FRAME_HEADER = 18;
const BLOCK_HEADER = 3;
const REPEATED_BYTE_BLOCK = 1;
/** The decoder keeps a frame's window in memory. The zstd program has the same limit. */
const LARGEST_WINDOW = 2 ** 27;
/** Four bytes can stand for 128 KiB, and all that one slice stands for is in memory at once. */
const SLICE = 1024;

type ReadAt = (position: number, length: number) => Promise<Buffer>;

const isSkippable = (start: Buffer): boolean => start.readUInt32LE(0) >>> 4 === SKIPPABLE_MAGIC;

export const isZstd = (start: Buffer): boolean => start.readUInt32LE(0) === FRAME_MAGIC || isSkippable(start);

function parseFrameHeader(header: Buffer): { length: number; window: number; checksumBytes: number } {
  const flags = header.readUInt8(4);
  const isSingleSegment = (flags & 0x20) !== 0;
  const dictionaryBytes = [0, 1, 2, 4][flags & 3] ?? 0;
  const sizeBytes = [Number(isSingleSegment), 2, 4, 8][flags >> 6] ?? 0;
  const sizeAt = (isSingleSegment ? 5 : 6) + dictionaryBytes;
  const contentSize = header.subarray(sizeAt, sizeAt + sizeBytes).reduceRight((sum, byte) => sum * 256 + byte, 0);
  const descriptor = header.readUInt8(5);
  const window = isSingleSegment ? contentSize : 2 ** (10 + (descriptor >> 3)) * (1 + (descriptor & 7) / 8);
  return { length: sizeAt + sizeBytes, window, checksumBytes: flags & 4 };
}

/** Checks the window of the frame at a position, and gives where that frame ends. */
async function checkFrame(read: ReadAt, start: number, size: number): Promise<number> {
  const header = await read(start, LONGEST_FRAME_HEADER);
  if (!isZstd(header)) throw new Error('its zstd data is damaged');
  if (isSkippable(header)) return start + 8 + header.readUInt32LE(4);
  const { length, window, checksumBytes } = parseFrameHeader(header);
  if (window > LARGEST_WINDOW) {
    throw new UnusableImageError(`a zstd layer needs a window of more than ${mebibytes(LARGEST_WINDOW)}`);
  }
  let position = start + length;
  for (let isLast = false; !isLast && position < size;) {
    const block = (await read(position, BLOCK_HEADER)).readUIntLE(0, BLOCK_HEADER);
    isLast = (block & 1) === 1;
    position += BLOCK_HEADER + (((block >> 1) & 3) === REPEATED_BYTE_BLOCK ? 1 : block >> 3);
  }
  return position + checksumBytes;
}

async function checkFrames(file: string, signal: AbortSignal): Promise<void> {
  const handle = await open(file);
  const read: ReadAt = async (position, length) => {
    signal.throwIfAborted();
    return (await handle.read(Buffer.alloc(length), 0, length, position)).buffer;
  };
  try {
    const { size } = await handle.stat();
    let position = 0;
    while (position < size) position = await checkFrame(read, position, size);
  } finally {
    await handle.close();
  }
}

/** The content of a zstd file, in bounded memory. Node 20 has no decoder of its own. */
export async function* unzstd(file: string, signal: AbortSignal): AsyncGenerator<Uint8Array> {
  await checkFrames(file, signal);
  const output: Uint8Array[] = [];
  const decoder = new Decompress((chunk) => output.push(chunk));
  for await (const chunk of createReadStream(file) as AsyncIterable<Buffer>) {
    for (let at = 0; at < chunk.length; at += SLICE) {
      decoder.push(chunk.subarray(at, at + SLICE));
      if (output.length > 0) await setImmediate();
      yield* output.splice(0);
    }
  }
  decoder.push(new Uint8Array(0), true);
  yield* output;
}
