import type { JobRow } from './states.js';

/** Between fields, and after the last. Reasons and other people's directories may hold any printable character. */
const FIELD_END = '\x1f';
const ROW_END = '\x1e';
const SQUEUE_FIELDS = ['%A', '%T', '%S', '%e', '%P', '%a', '%N', '%r', '%Z'];

// `--format` has kept its meaning through every release, which `--json` has not.
export const SQUEUE_ARGS = ['--all', '--states=all', `--format=${SQUEUE_FIELDS.join(FIELD_END)}${ROW_END}`];
export const SQUEUE_ENV = { SLURM_TIME_FORMAT: '%s' };
export const SACCT_ARGS = ['--noheader', '--parsable2', '--allocations', '--format=JobIDRaw,State,NodeList,WorkDir'];

export const rowsOf = (output: string, separator: string): string[][] =>
  output.split('\n').map((line) => line.split(separator));
const isId = (text: string): boolean => /^\d+$/.test(text);

function timeOf(seconds = ''): string | undefined {
  if (!/^\d{1,11}$/.test(seconds)) return undefined;
  return new Date(Number(seconds) * 1000).toISOString().replace('.000', '');
}

function squeueRow(fields: string[]): JobRow {
  const [id = '', state = '', start, end, partition, account, nodes, reason, path = ''] = fields;
  return {
    id,
    state,
    directory: path.replace(ROW_END, ''),
    nodes,
    reason,
    partition,
    account: account === '(null)' ? undefined : account,
    start: timeOf(start),
    end: timeOf(end),
  };
}

/** Output without the header, or that stops within a row, is not squeue's whole answer, and is never read as one. */
export function parseSqueue(output: string): JobRow[] {
  const [header, ...rows] = rowsOf(output, FIELD_END).filter((fields) => fields.length === SQUEUE_FIELDS.length);
  const isCut = !output.endsWith('\n') || output.lastIndexOf(FIELD_END) > output.lastIndexOf(ROW_END);
  if (header?.[0] !== 'JOBID' || isCut) {
    throw new Error(`squeue printed no whole table: ${JSON.stringify(output.slice(0, 200))}`);
  }
  const jobs = rows.filter(([id = '']) => isId(id)).map(squeueRow);
  // In a federation, the cluster that took a job keeps a revoked copy while another runs it.
  const live = new Set(jobs.filter(({ state }) => state !== 'REVOKED').map(({ id }) => id));
  return jobs.filter(({ id, state }) => state !== 'REVOKED' || !live.has(id));
}

function sacctRow([id = '', written = '', nodes, ...path]: string[]): JobRow {
  const [, state = '', canceller] = /^(\w*)(?: by (\d+))?/.exec(written) ?? [];
  return {
    id,
    state,
    directory: path.join('|'),
    nodes: nodes === 'None assigned' ? undefined : nodes,
    reason: canceller && `by user ${canceller}`,
  };
}

/** A last line that was cut short is left out. */
export function parseSacct(output: string): JobRow[] {
  const wholeLines = rowsOf(output, '|').slice(0, -1);
  return wholeLines.filter(([id = '']) => isId(id)).map(sacctRow);
}

const STATES_IN_OUTPUT: [RegExp, string][] = [
  [/\*\*\* JOB \d+ .*DUE TO TIME LIMIT/, 'TIMEOUT'],
  [/\*\*\* JOB \d+ .*DUE TO PREEMPTION/, 'PREEMPTED'],
  [/\*\*\* JOB \d+ .*DUE TO NODE FAILURE/, 'NODE_FAIL'],
  [/Detected \d+ oom[-_]kill event|exceeded (virtual )?memory limit/i, 'OUT_OF_MEMORY'],
  [/\*\*\* JOB \d+ .*CANCELLED AT/, 'CANCELLED'],
];

/**
 * The state that slurmstepd's last words in a job's output tell of. Where there is no accounting, they are all that
 * is left of a forgotten job.
 */
export const stateInOutput = (output: string): string | undefined =>
  STATES_IN_OUTPUT.find(([pattern]) => pattern.test(output))?.[1];
