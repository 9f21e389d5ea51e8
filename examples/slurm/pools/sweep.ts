import { rmdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { PoolFolder } from './format.js';
import { endOf, type PoolState } from './pool-state.js';

/** Long enough for the pod's end to have been read, and short enough to keep the agents' folder small. */
const TICKET_MS = 2 * 60_000;
/** An allocation's output stays a while, for whoever looks into a failure. */
const ALLOCATION_MS = 60 * 60_000;

const ownerOf = (file: string): string => file.split('.')[0] ?? '';
const isOlderThan = (ms: number, at = Infinity): boolean => Date.now() - at > ms;

/** Removes the files of tickets and allocations that ended long enough ago, and then the folder if it is empty. */
export async function sweep(folder: PoolFolder, state: PoolState, rows: Map<string, unknown>): Promise<void> {
  const oldTickets = state.tickets.filter((ticket) => isOlderThan(TICKET_MS, endOf(ticket)?.at));
  // The ticket itself goes first, or it would look open again. Its other files follow in the next sweep.
  await folder.tickets.remove(oldTickets.map(({ name }) => `${name}.ticket`));
  const isLeftOver = (file: string): boolean =>
    ownerOf(file) !== '' && !state.files.tickets.has(`${ownerOf(file)}.ticket`);
  await folder.tickets.remove([...state.files.tickets].filter(isLeftOver));

  const inUse = new Set(state.tickets.map(({ allocation }) => allocation));
  for (const allocation of state.allocations) {
    const { name, id, end } = allocation;
    const keptMs = id === undefined ? TICKET_MS : ALLOCATION_MS;
    if (inUse.has(allocation) || !isOlderThan(keptMs, end?.at)) continue;
    await folder.jobs.remove([`${name}.plan`, ...[...state.files.jobs].filter((file) => ownerOf(file) === name)]);
    rows.delete(name);
  }

  if (state.files.tickets.size > 0 || state.files.jobs.size > 0) return;
  // This fails, as it should, if a ticket has come meanwhile.
  const removeAll = async (): Promise<void> => {
    for (const path of [folder.tickets.path, folder.jobs.path, dirname(folder.jobs.path)]) await rmdir(path);
  };
  await removeAll().catch(() => undefined);
}
