import { Readable } from 'node:stream';
import type { TerminalSize } from '../../../provider/index.js';
import { LIMITS } from '../limits.js';

const SIZES_KEPT = 16;

function parseSize(json: string): TerminalSize {
  // Go reads these names in any case, so clients differ.
  const { width = 0, height = 0 } = Object.fromEntries(
    Object.entries(JSON.parse(json) as object).map(([key, value]) => [key.toLowerCase(), value]),
  );
  if (![width, height].every((size) => Number.isInteger(size) && size >= 0 && size <= 0xffff)) throw new RangeError();
  return { columns: width as number, rows: height as number };
}

/**
 * Turns the run of JSON objects on a resize stream into sizes. If nobody reads them the oldest go, so the connection
 * never waits.
 */
export function terminalSizes(input: Readable, onMalformed: (error: Error) => void): Readable {
  const sizes = new Readable({ objectMode: true, read: () => undefined }).on('error', () => undefined);
  let rest = '';
  input
    .setEncoding('latin1')
    .on('close', () => sizes.push(null))
    .on('data', (text: string) => {
      const objects = (rest + text).split('}');
      rest = objects.pop() ?? '';
      try {
        if (rest.length > LIMITS.resizeMessageBytes) throw new RangeError();
        for (const object of objects) {
          if (sizes.readableLength >= SIZES_KEPT) sizes.read();
          sizes.push(parseSize(`${object}}`));
        }
      } catch {
        input.destroy();
        onMalformed(new Error('a resize message is not of the form {"Width":80,"Height":24}'));
      }
    });
  return sizes;
}
