// From a pod's resources to the options that size its job, and from those to the spelling that a site takes.
import type { Cause, Pod } from 'podferry';
import { countOf, type Flags, flagsFrom, mergeFlags, tasksPerNode, valueOf, without } from './flags.js';
import { amountText, gpusInFlags, type Gres, gresText, isGpu, isGpuShare, parseGresList } from './gres.js';
import type { ComputeNode, Settings } from './options.js';
import { effectiveAmount, unsizedContainers } from './resources.js';

/** For a pod whose main work has no size, where a helper's amount would otherwise replace Slurm's default. */
const UNSIZED_MEBIBYTES = 2048;
const MEBIBYTES_IN: Record<string, number> = { K: 1 / 1024, M: 1, G: 1024, T: 1024 ** 2 };

export const toMebibytes = (bytes: number): number => Math.ceil(bytes / 2 ** 20);
export const memoryText = (mebibytes: number): string | undefined =>
  mebibytes > 0 ? `${Math.ceil(mebibytes)}M` : undefined;

/** Reads a size as Slurm does. 0 means all that a node has. */
function mebibytesOf(flags: Flags, name: string): number | undefined {
  const [, amount, unit = 'M'] = /^(\d+)([KMGT])?B?$/i.exec(valueOf(flags, name) ?? '') ?? [];
  if (amount === undefined) return undefined;
  return Number(amount) * (MEBIBYTES_IN[unit.toUpperCase()] ?? 1) || Infinity;
}

/** The CPUs that options give each task. 0 if they leave it to Slurm. */
export function cpusIn(flags: Flags): number {
  return countOf(flags, 'cpus-per-task') || countOf(flags, 'cpus-per-gpu') * (gpusInFlags(flags)?.count ?? 0);
}

const cpusPerNode = (flags: Flags): number => (cpusIn(flags) || 1) * tasksPerNode(flags);

/** The mebibytes that options give each node. 0 if they leave it to Slurm. */
export function memoryIn(flags: Flags): number {
  const perCpu = mebibytesOf(flags, 'mem-per-cpu');
  const perGpu = mebibytesOf(flags, 'mem-per-gpu');
  if (perCpu !== undefined) return perCpu * cpusPerNode(flags);
  if (perGpu !== undefined) return perGpu * (gpusInFlags(flags)?.count ?? 1);
  return mebibytesOf(flags, 'mem') ?? 0;
}

function withGres(asked: Flags, wanted: Gres[]): Flags {
  const written = parseGresList(valueOf(asked, 'gres'));
  const askedGpus = gpusInFlags(asked);
  const isPerTask = asked.has('gpus-per-task') && askedGpus !== undefined;
  const added = wanted
    .filter((gres) => !(isGpu(gres) && written.some(isGpuShare)))
    .map((gres) => (isGpu(gres) ? { ...gres, type: gres.type ?? askedGpus?.type } : gres));
  if (added.length === 0) return asked;

  const gpus = added.find(isGpu);
  const replacesGpus = gpus !== undefined || added.some(isGpuShare);
  const isReplaced = (gres: Gres): boolean =>
    (replacesGpus && isGpu(gres)) || added.some(({ name }) => name === gres.name);
  const list = [...written.filter((gres) => !isReplaced(gres)), ...added];
  if (!replacesGpus) return new Map([...asked, ['gres', gresText(list)]]);
  if (!gpus || !isPerTask) return mergeFlags(asked, flagsFrom({ gres: gresText(list) }));

  const count = Math.max(askedGpus.count, Math.ceil(gpus.count / tasksPerNode(asked)));
  const others = list.filter((gres) => gres !== gpus);
  return mergeFlags(asked, flagsFrom({ gres: gresText(others), 'gpus-per-task': amountText({ ...gpus, count }) }));
}

function withCpus(asked: Flags, pod: Pod): Flags {
  const cpus = effectiveAmount(pod, 'cpu');
  const isLowerBound = unsizedContainers(pod, 'cpu').length > 0;
  if (isLowerBound && cpusIn(asked) >= cpus) return asked;
  return mergeFlags(asked, flagsFrom({ 'cpus-per-task': cpus }));
}

function withMemory(asked: Flags, pod: Pod, runnerBytes: number): { flags: Flags; warnings: Cause[] } {
  const bytes = effectiveAmount(pod, 'memory');
  const needed = toMebibytes(bytes + runnerBytes);
  const unsized = unsizedContainers(pod, 'memory');
  const given = memoryIn(asked) || (asked.has('exclusive') ? Infinity : 0);
  if (bytes === 0 || (unsized.length > 0 && given >= needed)) return { flags: asked, warnings: [] };

  const unsizedMain = unsized.find((container) => pod.spec.containers.includes(container));
  const isGuess = given === 0 && unsizedMain !== undefined;
  const mem = memoryText(isGuess ? needed + UNSIZED_MEBIBYTES : needed);
  const message =
    `The container ${unsizedMain?.name} names no memory, so the job asks for 2Gi beyond the other containers' ` +
    `amounts: ${mem} in all. Give the container an amount, or the job a --mem`;
  return {
    flags: mergeFlags(asked, flagsFrom({ mem })),
    warnings: isGuess ? [{ reason: 'MemoryGuessed', message }] : [],
  };
}

function withScratch(flags: Flags, pod: Pod, { scratchOption }: ComputeNode): Flags {
  const needed = toMebibytes(effectiveAmount(pod, 'ephemeral-storage'));
  if (needed === 0 || scratchOption === undefined || scratchOption === 'none') return flags;
  if (scratchOption === 'tmp') {
    return needed > (mebibytesOf(flags, 'tmp') ?? 0)
      ? mergeFlags(flags, flagsFrom({ tmp: memoryText(needed) }))
      : flags;
  }
  const memory = memoryIn(flags) || UNSIZED_MEBIBYTES;
  return memory === Infinity ? flags : mergeFlags(flags, flagsFrom({ mem: memoryText(memory + needed) }));
}

/** What sizes a job, beside the options of its other sources. */
export interface Demand {
  pod: Pod;
  gres: Gres[];
  runnerBytes: number;
  node: ComputeNode;
}

/**
 * Lays a pod's resources over the options of its other sources. Where a container names no amount, the pod's sum is
 * only a lower bound, as a kubelet would set no limit on that pod.
 */
export function sizeJob(asked: Flags, { pod, gres, runnerBytes, node }: Demand): { flags: Flags; warnings: Cause[] } {
  const { flags, warnings } = withMemory(withCpus(withGres(asked, gres), pod), pod, runnerBytes);
  return { flags: withScratch(flags, pod, node), warnings };
}

function respellMemory(flags: Flags, { memoryOption }: Settings): Flags {
  const mebibytes = mebibytesOf(flags, 'mem');
  if (memoryOption === 'none') return without(flags, ['mem']);
  if (memoryOption === 'mem' || mebibytes === undefined || mebibytes === Infinity) return flags;
  return mergeFlags(flags, flagsFrom({ 'mem-per-cpu': memoryText(mebibytes / cpusPerNode(flags)) }));
}

function respellGpus(flags: Flags, { gpuOption }: Settings): Flags {
  const list = parseGresList(valueOf(flags, 'gres'));
  if (gpuOption === 'gres' || !list.some(isGpu)) return flags;
  const nodes = gpuOption === 'gpus' ? countOf(flags, 'nodes') || 1 : 1;
  const amounts = list.filter(isGpu).map((gres) => amountText({ ...gres, count: gres.count * nodes }));
  const others = flagsFrom({ gres: gresText(list.filter((gres) => !isGpu(gres))) });
  const gpus = gpuOption === 'none' ? [] : flagsFrom({ [gpuOption]: amounts.join(',') });
  return new Map([...without(flags, ['gres']), ...others, ...gpus]);
}

/** Says `--mem` and `--gres=gpu` as the site wants them, and asks for one node where nothing implies more. */
export function inSiteSpelling(flags: Flags, settings: Settings): Flags {
  const mayTakeSeveralNodes = ['nodes', 'ntasks', 'nodelist', 'ntasks-per-gpu'].some((name) => flags.has(name));
  const spansByGpus = flags.has('gpus') && (flags.has('gpus-per-task') || flags.has('ntasks-per-node'));
  const placed = mayTakeSeveralNodes || spansByGpus ? flags : mergeFlags(flags, flagsFrom({ nodes: 1 }));
  return respellGpus(respellMemory(placed, settings), settings);
}
