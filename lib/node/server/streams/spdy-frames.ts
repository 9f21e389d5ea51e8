import { LIMITS } from '../limits.js';

/** The frames that a node acts on. `block` is a compressed header block. */
export type SpdyFrame =
  | { type: 'data'; id: number; data: Buffer; fin: boolean }
  | { type: 'open' | 'headers'; id: number; block: Buffer; fin: boolean }
  | { type: 'reset' | 'ping'; id: number };

const HEAD_BYTES = 8;
const CONTROL_V3 = 0x8003;
const FLAG_FIN = 1;
const ID_MASK = 0x7fffffff;
const CONTROL = { synStream: 1, synReply: 2, rstStream: 3, ping: 6, headers: 8 };
export const LONGEST_PAYLOAD = 0xffffff;
const REFUSED_STREAM = 3;

function controlFrame(type: number, fin: boolean, body: Buffer): SpdyFrame | undefined {
  const id = (leastBytes: number): number => {
    if (body.length < leastBytes) throw new Error(`a SPDY control frame of type ${type} is too short`);
    return body.readUInt32BE(0);
  };
  switch (type) {
    case CONTROL.synStream:
      return { type: 'open', id: id(10) & ID_MASK, block: body.subarray(10), fin };
    case CONTROL.headers:
      return { type: 'headers', id: id(4) & ID_MASK, block: body.subarray(4), fin };
    case CONTROL.rstStream:
      return { type: 'reset', id: id(8) & ID_MASK };
    case CONTROL.ping:
      return { type: 'ping', id: id(4) };
    case CONTROL.synReply:
      throw new Error('a SPDY reply came for a stream that the node never opened');
    // Kubernetes' peers use neither settings nor windows, and they hang up after a GOAWAY.
    default:
      return undefined;
  }
}

/** Cuts a byte stream into SPDY/3.1 frames. Data is passed on as it comes, so it holds one control frame at most. */
export class FrameDecoder {
  #held: Buffer = Buffer.alloc(0);
  /** The data frame that is under way. */
  #data: { id: number; fin: boolean; left: number } | undefined;

  /** Throws on malformed input, and is of no use after that. */
  *decode(chunk: Buffer): Generator<SpdyFrame> {
    this.#held = this.#held.length === 0 ? chunk : Buffer.concat([this.#held, chunk]);
    while (this.#held.length >= (this.#data ? Math.min(1, this.#data.left) : HEAD_BYTES)) {
      if (this.#data) {
        const { id, fin, left } = this.#data;
        const data = this.#take(left);
        this.#data = data.length < left ? { id, fin, left: left - data.length } : undefined;
        yield { type: 'data', id, data, fin: fin && !this.#data };
        continue;
      }
      const word = this.#held.readUInt32BE(0);
      const fin = (this.#held.readUInt8(4) & FLAG_FIN) !== 0;
      const length = this.#held.readUIntBE(5, 3);
      if (word <= ID_MASK) {
        if (word === 0) throw new Error('a SPDY data frame names stream 0');
        this.#take(HEAD_BYTES);
        this.#data = { id: word, fin, left: length };
        continue;
      }
      if (word >>> 16 !== CONTROL_V3) throw new Error('a control frame is not of SPDY version 3');
      if (length > LIMITS.controlFrameBytes)
        throw new Error(`a SPDY control frame is larger than ${LIMITS.controlFrameBytes} bytes`);
      if (this.#held.length < HEAD_BYTES + length) return;
      const frame = controlFrame(word & 0xffff, fin, this.#take(HEAD_BYTES + length).subarray(HEAD_BYTES));
      if (frame) yield frame;
    }
  }

  #take(bytes: number): Buffer {
    const taken = this.#held.subarray(0, bytes);
    this.#held = this.#held.subarray(bytes);
    return taken;
  }
}

function words(...values: number[]): Buffer {
  const bytes = Buffer.alloc(4 * values.length);
  values.forEach((value, index) => bytes.writeUInt32BE(value, 4 * index));
  return bytes;
}

const control = (type: number, ...body: Buffer[]): Buffer =>
  Buffer.concat([
    words(
      CONTROL_V3 * 0x10000 + type,
      body.reduce((sum, part) => sum + part.length, 0),
    ),
    ...body,
  ]);

export const dataFrame = (id: number, data: Buffer): Buffer => Buffer.concat([words(id, data.length), data]);
export const finFrame = (id: number): Buffer => words(id, FLAG_FIN << 24);
export const replyFrame = (id: number, block: Buffer): Buffer => control(CONTROL.synReply, words(id), block);
export const refusalFrame = (id: number): Buffer => control(CONTROL.rstStream, words(id, REFUSED_STREAM));
export const pingFrame = (id: number): Buffer => control(CONTROL.ping, words(id));
