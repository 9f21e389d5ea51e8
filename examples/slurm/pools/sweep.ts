import { access, mkdir, rmdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { PoolFolder } from './format.js';
import { endOf, type PoolState, type TicketState } from './pool-state.js';

/** Long enough for the pod's end to have been read, and short enough to keep the agents' folder small. */
const TICKET_MS = 2 * 60_000;
/** An allocation's output stays a while, for whoever looks into a failure. */
const ALLOCATION_MS = 60 * 60_000;

const ownerOf = (file: string): string => file.split('.')[0] ?? '';
const isOlderThan = (ms: number, at = Infinity): boolean => Date.now() - at > ms;

const exists = (path: string): Promise<boolean> =>
  access(path).then(
    () => true,
    () => false,
  );

/** An executor that has just started may not yet have told a pod how its step ended, however long ago that was. */
async function isSpent(state: TicketState, watchedSince: number): Promise<boolean> {
  if (!isOlderThan(TICKET_MS, endOf(state)?.at)) return false;
  return isOlderThan(TICKET_MS, watchedSince) || !(await exists(state.ticket.directory));
}

async function removeIfEmpty({ tickets, jobs }: PoolFolder): Promise<void> {
  try {
    for (const path of [tickets.path, jobs.path, dirname(jobs.path)]) await rmdir(path);
  } catch {
    // A ticket has come meanwhile, and needs both folders.
    for (const { path } of [jobs, tickets]) await mkdir(path, { mode: 0o700 }).catch(() => undefined);
  }
}

/** Removes the files of tickets and allocations that ended long enough ago, and then the folder if it is empty. */
export async function sweep(
  folder: PoolFolder,
  state: PoolState,
  rows: Map<string, unknown>,
  watchedSince: number,
): Promise<void> {
  // The ticket itself goes first, or it would look open again. Its other files follow in the next sweep.
  for (const ticket of state.tickets) {
    if (await isSpent(ticket, watchedSince)) await folder.tickets.remove([`${ticket.name}.ticket`]);
  }
  const isLeftOver = (file: string): boolean =>
    ownerOf(file) !== '' && !state.files.tickets.has(`${ownerOf(file)}.ticket`);
  const leftOver = [...state.files.tickets].filter(isLeftOver);
  await folder.tickets.remove(leftOver);

  const inUse = new Set(state.tickets.map(({ allocation }) => allocation));
  const oldAllocations = state.allocations.filter((allocation) => {
    const keptMs = allocation.id === undefined ? TICKET_MS : ALLOCATION_MS;
    return !inUse.has(allocation) && isOlderThan(keptMs, allocation.end?.at);
  });
  for (const { name } of oldAllocations) {
    await folder.jobs.remove([`${name}.plan`, ...[...state.files.jobs].filter((file) => ownerOf(file) === name)]);
    rows.delete(name);
  }

  const isUnused = state.tickets.length === 0 && oldAllocations.length === state.allocations.length;
  if (isUnused && oldAllocations.length + leftOver.length > 0) await removeIfEmpty(folder);
}
