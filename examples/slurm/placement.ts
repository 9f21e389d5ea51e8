import { isDeepStrictEqual } from 'node:util';
import { type Cause, parseQuantity, type Pod, ProviderError } from 'podferry';
import type { Wishes } from './annotations.js';
import { type Flags, flagsFrom, mergeFlags, parseFlags, SBATCH, tasksPerNode, valueOf } from './flags.js';
import { gpusInFlags, isGpu } from './gres.js';
import { memoryText, sizeJob, toMebibytes } from './job-size.js';
import type { ComputeNode, Flavor, Settings } from './options.js';
import { gresOf } from './resources.js';
import { splitWords } from './words.js';

/** The options of the site's defaults, a flavor or a namespace's rule. `extraBytes` is added to its memory. */
export function flavorFlags(flavor: Flavor, extraBytes = 0): Flags {
  const { partition, account, qos, time, cpu = 0, memory = 0, flags = [] } = flavor;
  const cpus = Math.ceil(parseQuantity(String(cpu)));
  const bytes = parseQuantity(String(memory));
  return mergeFlags(
    flagsFrom({ 'cpus-per-task': cpus, mem: bytes && memoryText(toMebibytes(bytes + extraBytes)) }),
    parseFlags(flags.flatMap(splitWords), SBATCH, 'all'),
    flagsFrom({ partition, account, qos, time }),
  );
}

/** The options that nothing of a pod in this namespace overrides. */
export function namespaceFlags(namespace: string, { namespaces }: Settings): Flags {
  return flavorFlags(namespaces[Object.hasOwn(namespaces, namespace) ? namespace : '*'] ?? {});
}

/** The one named; for a pod with GPUs, one with as many, or else with any; otherwise the default. */
function chooseFlavor(wishes: Wishes, gpus: number, { flavors, defaultFlavor }: Settings): Flavor {
  const gpusOf = (flavor: Flavor): number | undefined => gpusInFlags(flavorFlags(flavor))?.count;
  const goesByGpus = gpus > 0 && wishes.flavor === undefined;
  const withGpus = goesByGpus ? Object.values(flavors).filter(gpusOf) : [];
  const fitting = withGpus.find((flavor) => gpusOf(flavor) === gpus) ?? withGpus[0];
  return fitting ?? flavors[wishes.flavor ?? defaultFlavor ?? ''] ?? {};
}

/** The pod has a runner, and so has each of its ranks. */
function runnersPerNode({ flags, mpiFlags }: Wishes): number {
  return mpiFlags ? 1 + tasksPerNode(mergeFlags(flags, mpiFlags)) : 1;
}

function overrideWarning(option: string): Cause {
  const message = `--${option} in slurm-job.vk.io/flags gives way to the pod's resources or its namespace's rules`;
  return { reason: 'FlagOverridden', message };
}

/** Where a pod's job goes, and how large it is. */
export interface Placement {
  /** With memory as `--mem` and GPUs as `--gres`, unless a source wrote them otherwise. */
  flags: Flags;
  node: ComputeNode;
  warnings: Cause[];
}

/** Lays each source of options over those before it. */
export function placementOf(pod: Pod, wishes: Wishes, settings: Settings): Placement {
  const { namespace, name } = pod.metadata;
  const gres = gresOf(pod, settings);
  const runnerBytes = parseQuantity(settings.runnerMemory) * runnersPerNode(wishes);
  const asked = mergeFlags(
    flagsFrom({ 'job-name': `${namespace}/${name}` }),
    flavorFlags(settings.defaults, runnerBytes),
    flavorFlags(chooseFlavor(wishes, gres.find(isGpu)?.count ?? 0, settings), runnerBytes),
    wishes.flags,
  );
  const rule = namespaceFlags(namespace, settings);
  const node = computeNodeOf(valueOf(mergeFlags(asked, rule), 'partition'), settings);
  const sized = sizeJob(asked, { pod, gres, runnerBytes, node });
  const flags = mergeFlags(sized.flags, rule);
  const overridden = [...wishes.flags].filter(([option, value]) => flags.get(option) !== value);
  return { flags, node, warnings: [...sized.warnings, ...overridden.map(([option]) => overrideWarning(option))] };
}

/** The site's settings for the compute nodes of a partition, or of a list of partitions that share them. */
export function computeNodeOf(partitions: string | undefined, settings: Settings): ComputeNode {
  const [own, ...others] = (partitions ?? '').split(',').map((name) => settings.partitions[name]);
  if (others.some((other) => !isDeepStrictEqual(other, own))) {
    const message = `the partitions ${partitions} need different programs on their nodes: name one of them`;
    throw new ProviderError('Rejected', message);
  }
  const { node, apptainer, prologue, gpuVendor, scratch, scratchOption } = settings;
  const env = { ...settings.env, ...own?.env };
  return { node, apptainer, prologue, gpuVendor, scratch, scratchOption, ...own, env };
}
