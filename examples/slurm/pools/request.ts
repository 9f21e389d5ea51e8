// Whether a pod runs as a step, and what it and its allocation then ask of Slurm.
import { createHash } from 'node:crypto';
import { parseQuantity, ProviderError, type ResolvedPod } from 'podferry';
import type { JobSettings } from 'podferry/runner';
import { readAnnotations, type Wishes } from '../annotations.js';
import { countOf, type Flags, flagsFrom, mergeFlags, SIZE_FLAGS, toArguments, valueOf, without } from '../flags.js';
import { gpusInFlags, type Gres, gresText, isGpu, parseGresList } from '../gres.js';
import { graceSecondsOf, jobRequestOf } from '../job-request.js';
import { commandsOf } from '../job-script.js';
import { cpusIn, inSiteSpelling, memoryIn, memoryText, toMebibytes } from '../job-size.js';
import type { Settings } from '../options.js';
import { computeNodeOf, flavorFlags, namespaceFlags, placementOf } from '../placement.js';
import { limitSeconds } from '../time-limit.js';
import { type Amounts, excessOf, roomFor } from './amounts.js';
import type { Recipe, Ticket } from './records.js';

const DEFAULT_POOL_MINUTES = 60;
const TASK_FLAGS = ['nodes', 'ntasks', 'ntasks-per-node'];
/** What a step has of its own. Every other option belongs to its allocation. */
const STEP_FLAGS = [...SIZE_FLAGS, ...TASK_FLAGS, 'job-name', 'no-requeue'];

/** A pod that runs as a step. */
export interface StepRequest {
  /** The name of its pool, or `GROUP.HASH`. */
  folder: string;
  ticket: Omit<Ticket, 'madeAt' | 'directory' | 'outputFile' | 'command'>;
  run: JobSettings;
}

/** A pod that is meant for a pool, but runs as a job of its own. */
export interface Misfit {
  misfit: string;
}

export const hashOf = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 16);

export function secondsIn(flags: Flags): number | undefined {
  const seconds = limitSeconds(valueOf(flags, 'time') ?? '');
  return seconds === Infinity ? undefined : seconds;
}

function gresIn(flags: Flags): Gres[] {
  const others = parseGresList(valueOf(flags, 'gres')).filter((gres) => !isGpu(gres));
  const gpus = gpusInFlags(flags);
  return gpus ? [gpus, ...others] : others;
}

function amountsIn(flags: Flags): Amounts {
  const memory = memoryIn(flags);
  return {
    cpu: cpusIn(flags) || 1,
    ...(memory > 0 ? { memory: Math.ceil(memory) } : {}),
    ...Object.fromEntries(gresIn(flags).map(({ name, count }) => [`gres/${name}`, count])),
  };
}

function portsOf({ pod, network }: ResolvedPod): Amounts {
  if (network?.mode === 'cluster') return {};
  const ports = [...(pod.spec.initContainers ?? []), ...pod.spec.containers].flatMap(({ ports = [] }) => ports);
  return Object.fromEntries(
    ports.map(({ protocol = 'TCP', containerPort }) => [`port/${protocol}/${containerPort}`, 1]),
  );
}

/** A step that names no memory would take all of the allocation's from the others. With 0 it takes none from them. */
export function sizeOptions({ cpu = 1, memory = 0 }: Amounts, { memoryOption }: Settings): string[] {
  const mem = memoryOption === 'none' ? undefined : memoryText(memory);
  return [`--cpus-per-task=${cpu}`, `--mem=${mem ?? 0}`];
}

function ticketOf(resolved: ResolvedPod, own: Flags, recipe: Recipe, settings: Settings): StepRequest['ticket'] {
  const needs = { ...amountsIn(own), ...portsOf(resolved) };
  const gres = gresIn(own).filter((each) => !isGpu(each) || settings.gpuOption !== 'none');
  // Where Slurm is not asked for GPUs, a step has those of its node.
  const gresOption = gresText(gres) || (settings.gpuOption === 'none' ? undefined : 'none');
  const named = flagsFrom({ 'job-name': valueOf(own, 'job-name'), gres: gresOption });
  return {
    key: hashOf([recipe.flags, recipe.node, recipe.commands, recipe.room]),
    recipe,
    options: [...toArguments(named, '--exact'), ...sizeOptions(needs, settings)],
    needs,
    gres: gresIn(own),
    graceSeconds: graceSecondsOf(resolved.pod),
  };
}

/** The agent warns the runner when it is time, so the runner need not ask. */
const runAsStep = (resolved: ResolvedPod, settings: Settings): JobSettings => ({
  ...jobRequestOf(resolved, settings).run,
  endTimeCommand: undefined,
});

const hasSeveralTasks = (flags: Flags): boolean => TASK_FLAGS.some((name) => countOf(flags, name) > 1);
const inOrder = (flags: Flags): Recipe['flags'] => [...flags].sort(([a], [b]) => (a < b ? -1 : 1));

function groupRequestOf(resolved: ResolvedPod, wishes: Wishes, size: number, settings: Settings): StepRequest {
  const { namespace } = resolved;
  const { flags, node } = placementOf(resolved.pod, wishes, settings);
  if (wishes.mpiFlags || hasSeveralTasks(flags) || memoryIn(flags) === Infinity) {
    const message = 'a pod of a group is one task of its job, so it cannot have mpi-flags, more tasks or --mem=0';
    throw new ProviderError('Rejected', message, { reason: 'InvalidAnnotation' });
  }
  const shared = mergeFlags(without(flags, STEP_FLAGS), flagsFrom({ 'job-name': `${namespace}/${wishes.group}` }));
  const commands = commandsOf(node, wishes.hostCommands);
  const recipe: Recipe = { flags: inOrder(shared), node, commands, room: {}, idleSeconds: 0, groupSize: size };
  return {
    folder: `${wishes.group}.${hashOf([namespace, size])}`,
    ticket: ticketOf(resolved, flags, recipe, settings),
    run: runAsStep(resolved, settings),
  };
}

/** The options of a pool's allocations for one namespace, before the site's spelling. */
function allocationFlags(name: string, namespace: string, settings: Settings): Flags {
  const agentBytes = parseQuantity(settings.runnerMemory);
  const flags = mergeFlags(
    flagsFrom({ time: DEFAULT_POOL_MINUTES }),
    flavorFlags(settings.defaults, agentBytes),
    flagsFrom({ 'job-name': `podferry-pool-${name}` }),
    flavorFlags(settings.pools[name] ?? {}, agentBytes),
    namespaceFlags(namespace, settings),
  );
  return mergeFlags(without(flags, [...TASK_FLAGS, 'time-min']), flagsFrom({ nodes: 1, ntasks: 1 }));
}

/** The same, as sbatch gets them. */
export const poolFlags = (name: string, namespace: string, settings: Settings): Flags =>
  inSiteSpelling(allocationFlags(name, namespace, settings), settings);

/** The settings by which a pod is sized in a pool: what it does not name is its CPUs' share of the allocation. */
function settingsInPool(allocation: Flags, room: Amounts, wishes: Wishes, settings: Settings): Settings {
  const share = Math.floor((room.memory ?? 0) / (room.cpu ?? 1));
  const least = toMebibytes(parseQuantity(settings.runnerMemory));
  const flags = share > 0 && share < Infinity ? [`--mem-per-cpu=${Math.max(share, least)}M`] : [];
  return {
    ...settings,
    defaults: { partition: valueOf(allocation, 'partition'), flags },
    flavors: wishes.flavor === undefined ? {} : settings.flavors,
    defaultFlavor: undefined,
  };
}

function whyUnfit(own: Flags, ticket: StepRequest['ticket'], allocation: Flags, wishes: Wishes): string | undefined {
  const { needs, recipe, seconds = 0 } = ticket;
  if (wishes.mpiFlags || hasSeveralTasks(own)) return 'it asks for several tasks';
  if (wishes.hostCommands.length > 0) return 'it has commands for the compute node itself';
  const [other] = [...without(own, [...STEP_FLAGS, 'time'])].filter(([name, value]) => allocation.get(name) !== value);
  if (other) return `it asks for another --${other[0]} than the pool has`;
  const excess = excessOf(needs, recipe.room);
  if (excess !== undefined) {
    const unit = excess === 'memory' ? 'Mi' : '';
    return `it needs ${excess} ${needs[excess]}${unit}, and the pool has ${roomFor(excess, recipe.room)}${unit}`;
  }
  const isOffered = ({ name, type }: Gres): boolean =>
    type === undefined || gresIn(allocation).some((each) => each.name === name && each.type === type);
  if (!gresIn(own).every(isOffered)) return 'it asks for another model than the pool has';
  return seconds > (secondsIn(allocation) ?? Infinity) ? 'it asks for more time than the pool has' : undefined;
}

function poolRequestOf(resolved: ResolvedPod, wishes: Wishes, name: string, settings: Settings): StepRequest | Misfit {
  const allocation = allocationFlags(name, resolved.namespace, settings);
  const room = amountsIn(allocation);
  // Slurm could not keep the steps' GPUs apart, and does not say how much all of a node's memory is.
  if (settings.gpuOption === 'none') delete room['gres/gpu'];
  if (room.memory === Infinity) delete room.memory;
  const node = computeNodeOf(valueOf(allocation, 'partition'), settings);
  const { maxJobs, idleSeconds = 0 } = settings.pools[name] ?? {};
  const flags = inOrder(inSiteSpelling(allocation, settings));
  const recipe: Recipe = { flags, node, commands: commandsOf(node), room, maxJobs, idleSeconds };

  const inPool = settingsInPool(allocation, room, wishes, settings);
  const own = placementOf(resolved.pod, wishes, inPool).flags;
  const seconds = secondsIn(mergeFlags(flavorFlags(inPool.flavors[wishes.flavor ?? ''] ?? {}), wishes.flags));
  const { activeDeadlineSeconds: deadline = Infinity } = resolved.pod.spec;
  const deadlineSeconds = deadline < (secondsIn(allocation) ?? Infinity) ? deadline : undefined;
  const ticket = { ...ticketOf(resolved, own, recipe, settings), seconds, deadlineSeconds };
  const reason = whyUnfit(own, ticket, allocation, wishes);
  if (reason === undefined) return { folder: name, ticket, run: runAsStep(resolved, inPool) };
  return { misfit: `The pod runs as a job of its own and not in the pool ${name}, since ${reason}` };
}

/** Gives nothing for a pod that is meant to be a job of its own. */
export function stepRequestOf(resolved: ResolvedPod, settings: Settings): StepRequest | Misfit | undefined {
  const wishes = readAnnotations(resolved.pod, settings);
  if (wishes.groupSize !== undefined) return groupRequestOf(resolved, wishes, wishes.groupSize, settings);
  return wishes.pool === undefined ? undefined : poolRequestOf(resolved, wishes, wishes.pool, settings);
}
