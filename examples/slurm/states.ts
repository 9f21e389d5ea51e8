import type { BatchJob } from 'podferry/runner';

/** A job as `squeue` or `sacct` shows it. */
export interface JobRow {
  id: string;
  directory: string;
  state: string;
  nodes?: string;
  reason?: string;
  partition?: string;
  account?: string;
  /** When it started and when it ends, or when Slurm expects that. RFC 3339. */
  start?: string;
  end?: string;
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
    // Another cluster of the federation runs it.
    REVOKED: ['running'],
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
  }),
);

const UNKNOWN: Meaning = ['running', 'UnknownJobState', 'is in a state that podferry does not know'];

/** The reasons for which a pod ends through no fault of its own. */
const DISRUPTIONS = ['Cancelled', 'TimeLimit', 'Preempted', 'NodeFailure'];

function detailsOf({ partition, account, end }: JobRow, state: BatchJob['state']): Record<string, string> {
  // The end of a queued job is a guess that keeps moving.
  const details = { partition, account, 'end-time': state === 'queued' ? undefined : end };
  return Object.fromEntries(Object.entries(details).filter((entry): entry is [string, string] => Boolean(entry[1])));
}

/** What a job's state means for its pod. States are matched whole, and one that is not known never ends a pod. */
export function toBatchJob(row: JobRow): BatchJob {
  const { id, directory } = row;
  const [state, reason, text] = STATES.get(row.state) ?? UNKNOWN;
  const inSlurmsWords = row.reason && row.reason !== 'None' ? `${row.state}, reason: ${row.reason}` : row.state;
  const isQueued = state === 'queued';
  return {
    id,
    directory,
    state,
    host: isQueued ? undefined : row.nodes || undefined,
    cause: reason === undefined ? undefined : { reason, message: `Slurm job ${id} ${text} (${inSlurmsWords})` },
    disruption: DISRUPTIONS.includes(reason ?? ''),
    expectedStart: isQueued ? row.start : undefined,
    details: detailsOf(row, state),
  };
}
