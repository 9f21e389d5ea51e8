import { constants } from 'node:os';

/** The real-time signals as container runtimes number them. */
const REAL_TIME = { first: 34, last: 64 };
const ALIASES: Record<string, string> = { CLD: 'CHLD' };

function numberOf(name: string): number | undefined {
  if (/^\d+$/.test(name)) return Number(name);
  const [, end, offset = '0'] = /^RT(MIN|MAX)([+-]\d+)?$/.exec(name) ?? [];
  if (end !== undefined) return (end === 'MIN' ? REAL_TIME.first : REAL_TIME.last) + Number(offset);
  return (constants.signals as Record<string, number>)[`SIG${ALIASES[name] ?? name}`];
}

/** The number of a signal that is named as in an image's `STOPSIGNAL`, or `undefined` if there is no such signal. */
export function parseSignal(text: string): number | undefined {
  const number = numberOf(text.trim().toUpperCase().replace(/^SIG/, ''));
  return number !== undefined && number >= 1 && number <= REAL_TIME.last ? number : undefined;
}
