// What a pool's folder holds at one moment.
import { join } from 'node:path';
import { namesWith, offerOf, type PoolFolder } from './format.js';
import type { AllocationPlan, End, RecordKind, RecordOf, StepStart, Ticket } from './records.js';
import type { RecordFolder } from './record-folder.js';

/** A ticket that so many allocations have taken and died with is not offered again. */
const MOST_RETURNS = 3;

export interface AllocationState {
  name: string;
  /** Its working directory, by which it is found if its id was never recorded. */
  directory: string;
  plan: AllocationPlan;
  id?: string;
  /** `coming` lasts until its agent has taken its first tickets. */
  phase: 'coming' | 'ready' | 'closed' | 'ended';
  /** Who came first: its agent, or an executor that has withdrawn it. */
  claimedBy?: 'agent' | 'executor';
  end?: End;
}

export interface TicketState {
  name: string;
  offer: string;
  returns: number;
  ticket: Ticket;
  isTaken: boolean;
  isCancelled: boolean;
  hasStep: boolean;
  allocation?: AllocationState;
  step?: StepStart;
  /** What srun said while Slurm did not start the step. */
  delay?: string;
  end?: End;
}

export interface PoolState {
  allocations: AllocationState[];
  tickets: TicketState[];
  files: Record<keyof PoolFolder, Set<string>>;
}

const readerOf =
  (folder: RecordFolder, files: Set<string>) =>
  async <Kind extends RecordKind>(stem: string, kind: Kind): Promise<RecordOf<Kind> | undefined> =>
    files.has(`${stem}.${kind}`) ? folder.read(stem, kind) : undefined;

async function readAllocations(jobs: RecordFolder, files: Set<string>): Promise<AllocationState[]> {
  const read = readerOf(jobs, files);
  const allocations: AllocationState[] = [];
  for (const name of namesWith('.plan', files)) {
    const plan = await read(name, 'plan');
    if (!plan) continue;
    const start = await read(name, 'start');
    const id = start?.id ?? (await read(name, 'id'));
    const end = await read(name, 'end');
    const reached = (['closed', 'ready'] as const).find((phase) => files.has(`${name}.${phase}`));
    const phase = end ? 'ended' : (reached ?? 'coming');
    const claimedBy = start && (start.id === undefined ? 'executor' : 'agent');
    allocations.push({ name, directory: join(jobs.path, name), plan, id, phase, claimedBy, end });
  }
  return allocations;
}

export async function readPoolState(folder: PoolFolder): Promise<PoolState> {
  // In this order, so that all that an allocation did before it was ready, or ended, is seen.
  const jobFiles = await folder.jobs.names();
  const files = await folder.tickets.names();
  const allocations = await readAllocations(folder.jobs, jobFiles);
  const read = readerOf(folder.tickets, files);
  const tickets: TicketState[] = [];
  for (const name of namesWith('.ticket', files)) {
    const ticket = await read(name, 'ticket');
    if (!ticket) continue;
    const { offer, returns } = offerOf(name, files);
    const taker = await read(offer, 'taken');
    tickets.push({
      name,
      offer,
      returns,
      ticket,
      isTaken: files.has(`${offer}.taken`),
      isCancelled: files.has(`${name}.cancel`),
      hasStep: files.has(`${offer}.step`),
      allocation: allocations.find((each) => taker && 'allocation' in taker && taker.allocation === each.name),
      step: await read(offer, 'step'),
      delay: await read(offer, 'delay'),
      end: taker && 'end' in taker ? taker.end : await read(offer, 'end'),
    });
  }
  return { allocations, tickets, files: { jobs: jobFiles, tickets: files } };
}

export const isWaiting = ({ isTaken, isCancelled }: TicketState): boolean => !isTaken && !isCancelled;

/** Its allocation died before its step began, so it can go to another. */
export const isStranded = ({ allocation, hasStep, end, isCancelled, returns }: TicketState): boolean =>
  allocation?.phase === 'ended' && !hasStep && !end && !isCancelled && returns < MOST_RETURNS;

/** How the ticket's step ended, or the allocation beneath it. */
export const endOf = (state: TicketState): End | undefined =>
  state.end ?? (isStranded(state) ? undefined : state.allocation?.end);
