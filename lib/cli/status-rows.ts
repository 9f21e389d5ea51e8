import type { HeldPod } from '../provider/index.js';

/** One pod, as `podferry status` prints it. */
export interface StatusRow {
  uid: string;
  namespace: string;
  name: string;
  node: string;
  job?: string;
  state: string;
  reason?: string;
  createdAt: string;
  /** When its node last asked about it, if that is known. */
  lastAskedAt?: string;
  /** No node has asked about it for a long time, so nothing will end it or remove it. */
  unattended: boolean;
}

/** A node asks at least twice a minute, so this is far more than a restart takes. */
const UNATTENDED_MS = 3_600_000;
const UNITS: [suffix: string, seconds: number][] = [
  ['d', 86_400],
  ['h', 3600],
  ['m', 60],
];

export const isLongAgo = (time: string, now: number): boolean => now - Date.parse(time) > UNATTENDED_MS;

export function rowOfHeld(pod: HeldPod, now: number): StatusRow {
  return { ...pod, unattended: isLongAgo(pod.lastAskedAt ?? pod.createdAt, now) };
}

/** In the largest unit of which there are at least two. */
function ageOf(time: string, now: number): string {
  const seconds = Math.max(0, (now - Date.parse(time)) / 1000);
  const [suffix, size] = UNITS.find(([, unit]) => seconds >= 2 * unit) ?? ['s', 1];
  return `${Math.floor(seconds / size)}${suffix}`;
}

/** A backend's words must not steer the terminal. */
const printable = (text: string | undefined): string => text?.replace(/\p{Cc}/gu, ' ') || '-';

function aligned(lines: string[][]): string[] {
  const widths: number[] = [];
  for (const cells of lines) {
    for (const [column, cell] of cells.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const pad = (cell: string, column: number): string => cell.padEnd(widths[column] ?? 0);
  return lines.map((cells) => cells.map(pad).join('   ').trimEnd());
}

function unattendedNotes(rows: StatusRow[], now: number): string[] {
  const unattended = rows.filter((row) => row.unattended);
  const nodes = new Set(unattended.map(({ node }) => node));
  return [...nodes].map((node) => {
    const own = unattended.filter((row) => row.node === node);
    const times = own.map(({ lastAskedAt, createdAt }) => lastAskedAt ?? createdAt);
    const silence = ageOf(times.sort().at(-1) ?? '', now);
    return (
      `\n! The node ${printable(node)} has not asked about ${own.length} of these pods for ${silence}. ` +
      'Their work goes on, and stays until that node runs again with the same name and cluster id.'
    );
  });
}

export function statusTable(rows: StatusRow[], now: number): string {
  if (rows.length === 0) return 'No pods.';
  const cellsOf = (row: StatusRow): string[] => {
    const state = row.unattended ? `${row.state}!` : row.state;
    return [row.namespace, row.name, row.job, state, row.reason, ageOf(row.createdAt, now)].map(printable);
  };
  const table = aligned([['NAMESPACE', 'NAME', 'JOB', 'STATE', 'REASON', 'AGE'], ...rows.map(cellsOf)]);
  return [...table, ...unattendedNotes(rows, now)].join('\n');
}
