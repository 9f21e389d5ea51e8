import { randomUUID } from 'node:crypto';
import { programOf } from '../commands.js';
import { type Flags, flagsFrom, mergeFlags, valueOf } from '../flags.js';
import { amountText, type Gres, gresText, isGpu } from '../gres.js';
import { inSiteSpelling, memoryText } from '../job-size.js';
import type { Settings } from '../options.js';
import { warningSeconds } from '../time-limit.js';
import { type Amounts, isPort, largestOf, sumOf } from './amounts.js';
import type { AllocationPlan, Ticket } from './records.js';
import { secondsIn, sizeOptions } from './request.js';

/** So long before its end, the agent is told to look at the clock, in case the end was brought forward. */
const NOTICE_SECONDS = 60;

/** For each kind of GRES, the most that a member asks for, and the model if one names it. */
function largestGres(members: Ticket[], place: Amounts): Gres[] {
  const all = members.flatMap(({ gres }) => gres);
  return [...new Set(all.map(({ name }) => name))].map((name) => ({
    name,
    type: all.find((gres) => gres.name === name && gres.type !== undefined)?.type,
    count: place[`gres/${name}`] ?? 0,
  }));
}

/** A task for each member, as large as the largest, so that Slurm finds a place that suits any of them. */
function groupSizeFlags(members: Ticket[], place: Amounts, settings: Settings): Flags {
  const { cpu = 1, memory = 0 } = place;
  const gres = largestGres(members, place);
  const tasks = flagsFrom({ ntasks: members.length, 'cpus-per-task': cpu });
  const together = sumOf(members.map(({ needs }) => needs));
  const sharePort = Object.entries(together).some(([name, count]) => isPort(name) && count > 1);
  const isCountedByNode = (each: Gres): boolean => !isGpu(each) || settings.gpuOption === 'none';

  if (sharePort || settings.memoryOption === 'none' || gres.some(isCountedByNode)) {
    const perNode = { nodes: members.length, 'ntasks-per-node': 1, mem: memoryText(memory), gres: gresText(gres) };
    return inSiteSpelling(mergeFlags(tasks, flagsFrom(perNode)), settings);
  }
  const perTask = { 'mem-per-cpu': memoryText(memory / cpu), 'gpus-per-task': gres.map(amountText).join(',') };
  return mergeFlags(tasks, flagsFrom(perTask));
}

/** The options of sbatch, and the agent's plan, for an allocation that serves these tickets of one key. */
export function allocationRequestOf(
  tickets: [Ticket, ...Ticket[]],
  settings: Settings,
): { flags: Flags; plan: AllocationPlan } {
  const [{ key, recipe }] = tickets;
  const { room, idleSeconds, groupSize } = recipe;
  const flags: Flags = new Map(recipe.flags);
  flags.set('signal', `B:URG@${warningSeconds(NOTICE_SECONDS, valueOf(flags, 'time'))}`);
  const programs = {
    srun: programOf('srun', settings),
    scancel: programOf('scancel', settings),
    squeue: programOf('squeue', settings),
  };
  const plan = { key, madeAt: Date.now(), mark: randomUUID(), room, seconds: secondsIn(flags), idleSeconds, programs };
  if (groupSize === undefined) return { flags, plan };

  const members = tickets.slice(0, groupSize);
  const place = largestOf(members.map(({ needs }) => needs));
  return {
    flags: mergeFlags(flags, groupSizeFlags(members, place, settings)),
    plan: { ...plan, group: { size: groupSize, place, options: sizeOptions(place, settings) } },
  };
}
