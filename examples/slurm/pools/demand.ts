// Which allocations a pool's tickets call for. Nothing here writes.
import { roomFor, sumOf } from './amounts.js';
import type { End, Ticket } from './records.js';
import { type AllocationState, endOf, isWaiting, type PoolState, type TicketState } from './pool-state.js';

/** A running allocation that has room takes a ticket well within this time. */
const TAKING_MS = 2000;

/** The tickets of one key that wait, and the allocations that could serve them. */
export interface Backlog {
  waiting: [Ticket, ...Ticket[]];
  live: AllocationState[];
}

export const waitingWith = (key: string, { tickets }: PoolState): TicketState[] =>
  tickets.filter((each) => isWaiting(each) && each.ticket.key === key);

/** That of the oldest ticket comes first. An incomplete group has none. */
export function demandsOf(state: PoolState): Backlog[] {
  const keys = new Set(state.tickets.filter(isWaiting).map(({ ticket }) => ticket.key));
  const demands = [...keys].map((key) => ({
    waiting: waitingWith(key, state).map(({ ticket }) => ticket) as Backlog['waiting'],
    live: state.allocations.filter(({ plan, end }) => plan.key === key && !end),
  }));
  return demands.filter(({ waiting }) => waiting.length >= (waiting[0].recipe.groupSize ?? 1));
}

/** How many more allocations the waiting tickets could fill. */
export function shortfallOf({ waiting, live }: Backlog, now: number): number {
  const [{ recipe }] = waiting;
  const isServed = live.some(({ phase }) => phase === 'ready');
  const left = isServed ? waiting.filter(({ madeAt }) => Math.abs(now - madeAt) > TAKING_MS) : waiting;
  const needs = Object.entries(sumOf(left.map((ticket) => ticket.needs)));
  const wanted =
    recipe.groupSize === undefined
      ? Math.max(0, ...needs.map(([name, amount]) => Math.ceil(amount / roomFor(name, recipe.room))))
      : Math.floor(left.length / recipe.groupSize);
  return wanted - live.filter(({ phase }) => phase === 'coming').length;
}

export const queuedAllocations = ({ allocations }: PoolState): AllocationState[] =>
  allocations.filter(({ id, phase, claimedBy }) => id !== undefined && phase === 'coming' && claimedBy !== 'agent');

/** Those in the queue that no pod is there for. While a pool has work, its allocations keep their places. */
export function unwantedAllocations(state: PoolState): AllocationState[] {
  const isWanted = ({ plan: { key, group }, claimedBy }: AllocationState): boolean => {
    if (claimedBy === 'executor') return false;
    if (group) return waitingWith(key, state).length >= group.size;
    return state.tickets.some((each) => each.ticket.key === key && !each.isCancelled && !endOf(each));
  };
  return queuedAllocations(state).filter((allocation) => !isWanted(allocation));
}

/** The tickets whose only allocation failed before it could start a pod, as another would. */
export function failureOf(demand: Backlog, state: PoolState): { tickets: TicketState[]; end: End } | undefined {
  const [{ key }] = demand.waiting;
  const end = state.allocations.findLast(({ plan }) => plan.key === key)?.end;
  if (!end?.cause || demand.live.length > 0) return undefined;
  const tickets = waitingWith(key, state).filter(({ ticket }) => ticket.madeAt <= end.at);
  return tickets.length > 0 ? { tickets, end } : undefined;
}
