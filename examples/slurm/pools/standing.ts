import type { Cause } from 'podferry';
import type { BatchJob } from 'podferry/runner';
import { type JobRow, toBatchJob } from '../states.js';
import type { Ticket } from './records.js';
import { type AllocationState, isStranded, isWaiting, type PoolState, type TicketState } from './pool-state.js';

/** What is known of a pool beyond its folder. */
export interface Outlook {
  /** Such as `the pool gpu`. */
  title: string;
  /** By allocation: what Slurm last said of it. */
  rows: Map<string, JobRow>;
  /** By key: why the last submission failed. */
  problems: Map<string, string>;
}

type Standing = Omit<BatchJob, 'id' | 'directory'>;

function waitingFor({ key, recipe }: Ticket, pool: PoolState, { title, rows, problems }: Outlook): Standing {
  const queued = (reason: string, message: string): Standing => ({ state: 'queued', cause: { reason, message } });
  if (recipe.groupSize !== undefined) {
    const members = pool.tickets.filter((each) => isWaiting(each) && each.ticket.key === key).length;
    const message = `Waiting for ${title}: ${members} of its ${recipe.groupSize} pods are here with the same options`;
    if (members < recipe.groupSize) return queued('GroupIncomplete', message);
  }
  const coming = pool.allocations.find(({ plan, phase }) => plan.key === key && phase === 'coming');
  const row = coming && rows.get(coming.name);
  const { state, cause, expectedStart } = row ? toBatchJob(row) : ({} as Partial<BatchJob>);
  if (state === 'queued') return { ...queued('Queued', `Waiting for ${title}: ${cause?.message}`), expectedStart };
  const problem = coming ? undefined : problems.get(key);
  if (problem !== undefined) return queued('SubmissionFailed', `Cannot submit a job for ${title}: ${problem}`);
  return queued('Queued', `Waiting for ${recipe.groupSize === undefined ? 'room in' : 'a job for'} ${title}`);
}

function endOfAllocation({ id = '', directory, end }: AllocationState, { title }: Outlook): Standing {
  const told = toBatchJob({ id, directory, state: end?.state ?? 'COMPLETED' });
  const lost: Cause = { reason: 'AllocationLost', message: `Slurm job ${id} of ${title} ended before the pod did` };
  return { state: 'ended', cause: told.disruption ? told.cause : lost, disruption: true };
}

/** A ticket as the job of its pod. */
export function standingOf(state: TicketState, pool: PoolState, outlook: Outlook): Standing {
  const { allocation, step, end, ticket } = state;
  if (!state.isTaken || isStranded(state)) return waitingFor(ticket, pool, outlook);

  const row = allocation && outlook.rows.get(allocation.name);
  const job = row && toBatchJob(row);
  const details = { ...job?.details, 'job-id': allocation?.id ?? '', step: step?.id ?? '' };
  const place = { host: step?.host, details: Object.fromEntries(Object.entries(details).filter(([, value]) => value)) };
  if (end) {
    const id = step?.id ?? allocation?.id ?? '';
    const { cause, disruption } = toBatchJob({ id, directory: ticket.directory, state: end.state ?? 'FAILED' });
    return { ...place, state: 'ended', cause: end.cause ?? cause, disruption };
  }
  if (allocation?.end) return { ...place, ...endOfAllocation(allocation, outlook) };
  if (!state.hasStep && state.delay !== undefined) {
    const message = `Slurm has not yet started the pod's step: ${state.delay}`;
    return { ...place, state: 'running', cause: { reason: 'StepDelayed', message } };
  }
  return { ...place, state: 'running', cause: job?.state === 'running' ? job.cause : undefined };
}
