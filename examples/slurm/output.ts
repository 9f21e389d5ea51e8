import { GPU_RESOURCES, gpusInGres, type GpuVendor, vendorOf } from './gpus.js';
import type { Settings } from './options.js';
import type { JobRow } from './states.js';

/** Between fields. Reasons and other people's directories may hold any printable character. */
const UNIT = '\x1f';

// `--format` has kept its meaning through every release, which `--json` has not.
export const SQUEUE_ARGS = [
  '--me',
  '--all',
  '--states=all',
  `--format=${['%A', '%T', '%S', '%N', '%r', '%Z'].join(UNIT)}`,
];
export const SQUEUE_ENV = { SLURM_TIME_FORMAT: '%s' };
export const SACCT_ARGS = ['--noheader', '--parsable2', '--allocations', '--format=JobIDRaw,State,NodeList,WorkDir'];
export const SINFO_ARGS = ['--noheader', '--Node', '--format=%N|%R|%c|%m|%G'];

const rowsOf = (output: string, separator: string): string[][] =>
  output.split('\n').map((line) => line.split(separator));
const isId = (text: string): boolean => /^\d+$/.test(text);

/** Without its header the output is not squeue's, and must not be read as an empty queue. */
export function parseSqueue(output: string): JobRow[] {
  const rows = rowsOf(output, UNIT).filter((fields) => fields.length === 6);
  if (rows[0]?.[0] !== 'JOBID' || !output.endsWith('\n'))
    throw new Error(`squeue printed no whole table: ${JSON.stringify(output.slice(0, 200))}`);
  return rows
    .filter(([id = '']) => isId(id))
    .map(([id = '', state = '', start = '', nodes, reason, directory = '']) => ({
      id,
      state,
      directory,
      nodes,
      reason,
      start: /^\d{1,11}$/.test(start) ? new Date(Number(start) * 1000).toISOString().replace('.000', '') : undefined,
    }));
}

export function parseSacct(output: string): JobRow[] {
  return rowsOf(output, '|')
    .filter(([id = '']) => isId(id))
    .map(([id = '', written = '', nodes, ...path]) => {
      const [, state = '', canceller] = /^(\w*)(?: by (\d+))?/.exec(written) ?? [];
      return {
        id,
        state,
        directory: path.join('|'),
        nodes: nodes === 'None assigned' ? undefined : nodes,
        reason: canceller && `by user ${canceller}`,
      };
    });
}

const STATES_IN_OUTPUT: [RegExp, string][] = [
  [/\*\*\* JOB \d+ .*DUE TO TIME LIMIT/, 'TIMEOUT'],
  [/\*\*\* JOB \d+ .*DUE TO PREEMPTION/, 'PREEMPTED'],
  [/\*\*\* JOB \d+ .*DUE TO NODE FAILURE/, 'NODE_FAIL'],
  [/Detected \d+ oom[-_]kill event|exceeded (virtual )?memory limit/i, 'OUT_OF_MEMORY'],
  [/\*\*\* JOB \d+ .*CANCELLED AT/, 'CANCELLED'],
];

/** The state that slurmstepd's last words in a job's output tell of: all that is left of a forgotten job where there is no accounting. */
export const stateInOutput = (output: string): string | undefined =>
  STATES_IN_OUTPUT.find(([pattern]) => pattern.test(output))?.[1];

/** Adds up the nodes, each once however many partitions it is in. */
export function parseSinfo(
  output: string,
  { partitions, gpuVendor }: Pick<Settings, 'partitions' | 'gpuVendor'>,
): Record<string, string> {
  const nodes = new Map<string, { cpus: number; mebibytes: number; gres: string; vendor?: GpuVendor }>();
  for (const [name = '', partition = '', cpus = '', memory = '', gres] of rowsOf(output, '|')) {
    const vendor = nodes.get(name)?.vendor ?? partitions[partition]?.gpuVendor;
    if (gres !== undefined)
      nodes.set(name, { cpus: parseInt(cpus) || 0, mebibytes: parseInt(memory) || 0, gres, vendor });
  }
  if (nodes.size === 0) throw new Error('sinfo shows no node');
  const totals: Record<string, number> = { cpu: 0, memory: 0 };
  const add = (resource: string, amount: number): number => (totals[resource] = (totals[resource] ?? 0) + amount);
  for (const { cpus, mebibytes, gres, vendor } of nodes.values()) {
    add('cpu', cpus);
    add('memory', mebibytes);
    for (const gpus of gpusInGres(gres)) add(GPU_RESOURCES[vendorOf(gpus, vendor ?? gpuVendor)], gpus.count);
  }
  return Object.fromEntries(
    Object.entries(totals).map(([resource, amount]) => [
      resource,
      resource === 'memory' ? `${amount}Mi` : String(amount),
    ]),
  );
}

const PASSING = [
  // The controller is out of reach.
  /unable to contact|timed? ?out|zero bytes|connection (refused|reset|failure|rejected)|communication|transport endpoint|missing socket/i,
  /message (send|receive) failure|unexpected message|standby mode|shutting down|authentication|munge|configuration (source|file)|slurm\.conf/i,
  // It is busy, or full.
  /temporarily|try again|rate limit|queue full|MaxJobCount|(Max|Grp)Submit|nodes are busy|I\/O error|no space left/i,
  // It is closed for maintenance.
  /submissions disabled|not available now|inactive or drain|down, drained or reserved/i,
];

/** Whether sbatch's error output says that the same job would be refused again. */
export function isRefusal(errors: string): boolean {
  // First, since Slurm quotes the wrong value, which may be any word.
  if (/invalid .*specifi/i.test(errors)) return true;
  if (PASSING.some((pattern) => pattern.test(errors))) return false;
  // One sentence covers both a full queue and a job that is too large. Slurm puts the name of the limit before it, when it gives one.
  if (errors.includes('job submit limit')) return /\b(QOS|Assoc)[A-Z]\w+/.test(errors);
  return /\b(error|unrecognized|invalid|option)\b/i.test(errors);
}
