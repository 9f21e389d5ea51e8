import { getStreamAsBuffer, MaxBufferError } from 'get-stream';
import { messageOf } from './logger.js';

/** A body was longer than it may be. */
export class BodyTooLong extends Error {}

/** A whole request or reply. get-stream's own errors carry what was read, which can be a Secret, so they stay here. */
export async function readText(body: AsyncIterable<Uint8Array>, maxBytes = Infinity): Promise<string> {
  try {
    return (await getStreamAsBuffer(body, { maxBuffer: maxBytes })).toString();
  } catch (error) {
    throw error instanceof MaxBufferError
      ? new BodyTooLong(`it is longer than ${maxBytes} bytes`)
      : new Error(messageOf(error));
  }
}
