import type { BatchJob } from 'podferry/runner';

/** A job as `squeue` or `sacct` shows it. */
export interface JobRow {
  id: string;
  directory: string;
  state: string;
  nodes?: string;
  reason?: string;
  /** When Slurm expects it to start, RFC 3339. */
  start?: string;
}

type Meaning = [state: BatchJob['state'], reason?: string, text?: string];

const WAITING: Meaning = ['queued', 'Queued', 'is queued'];
const HELD: Meaning = ['queued', 'Queued', 'is held'];

/** Every state that Slurm prints, from 22.05 to 26.05. */
const STATES = new Map(
  Object.entries<Meaning>({
    PENDING: WAITING,
    EXPEDITING: WAITING,
    REQUEUED: WAITING,
    REQUEUE_FED: WAITING,
    REQUEUE_HOLD: HELD,
    RESV_DEL_HOLD: HELD,
    SPECIAL_EXIT: HELD,
    CONFIGURING: ['queued', 'Queued', 'has its nodes, and waits for them to boot'],

    RUNNING: ['running'],
    COMPLETING: ['running'],
    RESIZING: ['running'],
    SIGNALING: ['running'],
    STAGE_OUT: ['running'],
    SUSPENDED: ['running', 'Suspended', 'is suspended'],
    STOPPED: ['running', 'Suspended', 'is stopped by a signal'],

    COMPLETED: ['ended'],
    FAILED: ['ended', 'JobFailed', 'failed'],
    CANCELLED: ['ended', 'Cancelled', 'was cancelled outside Kubernetes'],
    TIMEOUT: ['ended', 'TimeLimit', 'reached its time limit'],
    DEADLINE: ['ended', 'DeadlineExceeded', 'could not finish by its deadline'],
    OUT_OF_MEMORY: ['ended', 'OOMKilled', 'ran out of memory'],
    PREEMPTED: ['ended', 'Preempted', 'was preempted by another job'],
    NODE_FAIL: ['ended', 'NodeFailure', 'lost a node'],
    BOOT_FAIL: ['ended', 'NodeFailure', 'could not boot its nodes'],
    REVOKED: ['ended', 'Revoked', 'was moved to another cluster of the federation'],
  }),
);

/** What a job's state means for its pod. States are matched whole, and one that is not known never ends a pod. */
export function toBatchJob({ id, directory, state: name, nodes, reason: why, start }: JobRow): BatchJob {
  const [state, reason, text] = STATES.get(name) ?? [
    'running',
    'UnknownJobState',
    'is in a state that podferry does not know',
  ];
  const detail = why && why !== 'None' ? `${name}, reason: ${why}` : name;
  const expected = state === 'queued' && start ? `; expected to start at ${start}` : '';
  const cause =
    reason === undefined ? undefined : { reason, message: `Slurm job ${id} ${text} (${detail})${expected}` };
  return { id, directory, state, host: state === 'queued' ? undefined : nodes || undefined, cause };
}
