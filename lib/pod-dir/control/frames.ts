import type { Duplex, Readable } from 'node:stream';

/** What a frame carries. `message` and `resize` hold JSON; an empty `stdin` frame ends the input. */
export const FrameKind = { message: 0, stdin: 1, stdout: 2, stderr: 3, resize: 4, ping: 5 } as const;

/** One kind byte, four bytes of length, then the data. */
export interface ControlFrame {
  kind: number;
  data: Buffer;
}

const HEADER_BYTES = 5;
const MAX_FRAME_BYTES = 4 * 1024 * 1024;

export function frame(kind: number, data: Uint8Array = Buffer.alloc(0)): Buffer {
  const header = Buffer.alloc(HEADER_BYTES, kind);
  header.writeUInt32BE(data.length, 1);
  return Buffer.concat([header, data]);
}

export const jsonFrame = (value: unknown, kind: number = FrameKind.message): Buffer =>
  frame(kind, Buffer.from(JSON.stringify(value)));
export const jsonOf = <T>({ data }: ControlFrame): T => JSON.parse(data.toString()) as T;

/** Resolves at the first of some events, or when the stream closes. */
function firstOf(stream: NodeJS.EventEmitter, ...events: string[]): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      for (const event of [...events, 'close']) stream.off(event, finish);
      resolve();
    };
    for (const event of [...events, 'close']) stream.on(event, finish);
  });
}

async function readExactly(source: Readable, size: number): Promise<Buffer | undefined> {
  if (size === 0) return Buffer.alloc(0);
  const parts: Buffer[] = [];
  for (let missing = size; missing > 0;) {
    const part = source.read(Math.min(missing, source.readableLength) || undefined) as Buffer | null;
    if (part === null && (source.readableEnded || source.destroyed)) return undefined;
    if (part === null) await firstOf(source, 'readable', 'end');
    else parts.push(part);
    missing -= part?.length ?? 0;
  }
  return Buffer.concat(parts);
}

/** The next frame, or `undefined` at the end. It takes no byte more, so the rest of the stream can be used as it is. */
export async function readFrame(source: Readable): Promise<ControlFrame | undefined> {
  const header = await readExactly(source, HEADER_BYTES);
  if (header === undefined) return undefined;
  if (header.readUInt32BE(1) > MAX_FRAME_BYTES) throw new Error(`a frame is larger than ${MAX_FRAME_BYTES} bytes`);
  const data = await readExactly(source, header.readUInt32BE(1));
  return data && { kind: header.readUInt8(0), data };
}

export async function* readFrames(source: Readable): AsyncGenerator<ControlFrame> {
  for (let next = await readFrame(source); next; next = await readFrame(source)) yield next;
}

/** Writes, and waits while the receiver is behind. What is written to a closed stream is dropped. */
export async function send(
  target: Pick<Duplex, 'writable' | 'write'> & NodeJS.EventEmitter,
  data: Uint8Array,
): Promise<void> {
  if (target.writable && !target.write(data)) await firstOf(target, 'drain');
}
