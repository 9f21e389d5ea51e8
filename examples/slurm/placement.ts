import { isDeepStrictEqual } from 'node:util';
import { parseQuantity, type Pod, ProviderError } from 'podferry';
import type { Wishes } from './annotations.js';
import { type Flags, mergeFlags, parseFlags, SBATCH, valueOf } from './flags.js';
import { GPU_RESOURCES, gpusInFlags, gresFor } from './gpus.js';
import type { ComputeNode, Flavor, Settings } from './options.js';
import { effectiveAmount } from './resources.js';
import { splitWords } from './words.js';

const MEBIBYTE = 2 ** 20;

const flagsFrom = (values: Record<string, string | number | undefined>): Flags =>
  new Map(Object.entries(values).flatMap(([name, value]) => (value ? [[name, String(value)]] : [])));

const sizeFlags = (cpus: number, bytes: number, extraBytes: number): Flags =>
  flagsFrom({ 'cpus-per-task': Math.ceil(cpus), mem: bytes && `${Math.ceil((bytes + extraBytes) / MEBIBYTE)}M` });

/** The options of the site's defaults, a flavor or a namespace's rule. `extraBytes` is added to the memory that it names. */
export function flavorFlags(
  { partition, account, qos, time, cpu = 0, memory = 0, flags = [] }: Flavor,
  extraBytes = 0,
): Flags {
  return mergeFlags(
    sizeFlags(parseQuantity(String(cpu)), parseQuantity(String(memory)), extraBytes),
    parseFlags(flags.flatMap(splitWords), SBATCH, 'all'),
    flagsFrom({ partition, account, qos, time }),
  );
}

/** The one named; for a pod with GPUs, one with as many, or else with any; otherwise the default. */
function chooseFlavor(wishes: Wishes, gpus: number, { flavors, defaultFlavor }: Settings): Flavor {
  const withGpus =
    gpus === 0 || wishes.flavor !== undefined
      ? []
      : Object.values(flavors).filter((each) => gpusInFlags(flavorFlags(each)));
  const fitting = withGpus.find((each) => gpusInFlags(flavorFlags(each))?.count === gpus) ?? withGpus[0];
  return fitting ?? flavors[wishes.flavor ?? defaultFlavor ?? ''] ?? {};
}

/** The pod has a runner, and so has each of its ranks. */
function runnersPerNode({ flags, mpiFlags }: Wishes): number {
  if (!mpiFlags) return 1;
  const count = (name: string): number => parseInt(valueOf(mpiFlags, name) ?? valueOf(flags, name) ?? '');
  return 1 + (count('ntasks-per-node') || Math.ceil(count('ntasks') / (count('nodes') || 1)) || 1);
}

/** The options of a pod's job, and those of its annotation that something else replaced. */
export function jobFlags(pod: Pod, wishes: Wishes, settings: Settings): { flags: Flags; overridden: string[] } {
  const { namespace, name } = pod.metadata;
  const gpus = Object.values(GPU_RESOURCES).reduce((sum, resource) => sum + effectiveAmount(pod, resource), 0);
  const runnerBytes = parseQuantity(settings.runnerMemory) * runnersPerNode(wishes);
  const asked = mergeFlags(
    flagsFrom({ 'job-name': `${namespace}/${name}` }),
    flavorFlags(settings.defaults, runnerBytes),
    flavorFlags(chooseFlavor(wishes, gpus, settings), runnerBytes),
    wishes.flags,
  );
  const flags = mergeFlags(
    asked,
    sizeFlags(effectiveAmount(pod, 'cpu'), effectiveAmount(pod, 'memory'), runnerBytes),
    flagsFrom({ gres: gpus && gresFor(gpus, asked) }),
    flavorFlags(settings.namespaces[Object.hasOwn(settings.namespaces, namespace) ? namespace : '*'] ?? {}),
  );
  return {
    flags,
    overridden: [...wishes.flags]
      .filter(([option, value]) => flags.get(option) !== value)
      .map(([option]) => `--${option}`),
  };
}

/** The site's settings for the compute nodes of a partition, or of a list of partitions that share them. */
export function computeNodeOf(partitions: string | undefined, settings: Settings): ComputeNode {
  const [own, ...others] = (partitions ?? '').split(',').map((name) => settings.partitions[name]);
  if (others.some((other) => !isDeepStrictEqual(other, own))) {
    throw new ProviderError(
      'Rejected',
      `the partitions ${partitions} need different programs on their nodes: name one of them`,
    );
  }
  const { node, apptainer, prologue, gpuVendor, scratch } = settings;
  return { node, apptainer, prologue, gpuVendor, scratch, ...own, env: { ...settings.env, ...own?.env } };
}
