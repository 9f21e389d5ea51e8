import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent } from '../files.js';

/*
 * A log is a run of records, one per line of the file: `TIME F text` for text that ended in a newline, `TIME P text`
 * for text that did not. TIME is RFC 3339 with nine fractional digits. Run 3 of a container is in 3.0.log, 3.1.log and
 * so on; files are never renamed.
 */

export const NEWLINE = 0x0a;
export const TIME_BYTES = 30;
export const PREFIX_BYTES = TIME_BYTES + 3;
/** The most text in one record. */
export const RECORD_BYTES = 16 * 1024;
/** The logs of a container's latest runs are kept. */
export const KEPT_RUNS = 3;

/** One record, with its text as the container wrote it. */
export interface LogRecord {
  time: string;
  endsLine: boolean;
  text: Buffer;
}

/** A time in the form of the records, which sorts as text. */
export function logTime(time: string): string {
  const fraction = /\.(\d+)/.exec(time)?.[1] ?? '';
  return `${new Date(time).toISOString().slice(0, 19)}.${fraction.padEnd(9, '0').slice(0, 9)}Z`;
}

/** Reads one line of a file, given with its newline. */
export function parseRecord(line: Buffer): LogRecord {
  const endsLine = line[TIME_BYTES + 1] === 0x46;
  return {
    time: line.toString('latin1', 0, TIME_BYTES),
    endsLine,
    text: line.subarray(PREFIX_BYTES, endsLine ? undefined : -1),
  };
}

export const partPath = (folder: string, attempt: number, part: number): string =>
  join(folder, `${attempt}.${part}.log`);

/** The numbers of the files that one run has at present, oldest first. */
export async function listParts(folder: string, attempt: number): Promise<number[]> {
  const names = (await readdir(folder).catch(ifAbsent)) ?? [];
  return names
    .filter((name) => name.startsWith(`${attempt}.`))
    .map((name) => Number(name.split('.')[1]))
    .sort((a, b) => a - b);
}
