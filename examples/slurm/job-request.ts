import { type Cause, parseQuantity, type Pod, type ResolvedPod } from 'podferry';
import type { JobSettings, RanksPlan } from 'podferry/runner';
import { readAnnotations, type Wishes } from './annotations.js';
import { programOf } from './commands.js';
import { countOf, type Flags, flagsFrom, forSrun, mergeFlags, toArguments, valueOf } from './flags.js';
import { GPU_RESOURCES, gpusInFlags, type GpuVendor, isGpuShare, parseGresList, vendorOf } from './gres.js';
import { commandsOf } from './job-script.js';
import { inSiteSpelling } from './job-size.js';
import type { ComputeNode, Settings } from './options.js';
import { type Placement, placementOf } from './placement.js';
import { effectiveAmount } from './resources.js';
import { warningSeconds } from './time-limit.js';

/** All that one pod asks of Slurm and Apptainer. */
export interface JobRequest {
  flags: Flags;
  node: ComputeNode;
  /** Shell text to run before the runner. */
  commands: string[];
  run: JobSettings;
}

const GPU_OPTIONS: Record<GpuVendor, string> = { nvidia: '--nv', amd: '--rocm' };
const GPU_ENV = [
  'CUDA_VISIBLE_DEVICES',
  'CUDA_MPS_*',
  'ROCR_VISIBLE_DEVICES',
  'HIP_VISIBLE_DEVICES',
  'GPU_DEVICE_ORDINAL',
  'ZE_AFFINITY_MASK',
];
/** Not `SLURM_NTASKS` or `SLURM_JOBID`, from which Lightning and Open MPI conclude that they can use srun's ranks. */
const ALLOCATION_ENV = [
  'SLURM_JOB_*',
  'SLURM_CLUSTER_NAME',
  'SLURM_CPUS_*',
  'SLURM_GPUS*',
  'SLURM_MEM_PER_*',
  'SLURM_NNODES',
  'SLURM_STEP_ID',
  'SLURMD_NODENAME',
];
const RANK_ENV = ['SLURM_*', 'PMI_*', 'PMIX_*', 'PALS_*', 'SLINGSHOT_*', 'FI_CXI_*'];
const PRINT_END_TIME = 'SLURM_TIME_FORMAT=%s exec "$0" --noheader --jobs="$SLURM_JOB_ID" --format=%e';

const REPEATS: Cause = {
  reason: 'RestartPolicyAlways',
  message:
    'This pod has no owner and restartPolicy: Always, so its containers start again each time they finish, until ' +
    "the job's time limit. To run it once, set restartPolicy: Never, or ask the site's operator for " +
    'runOwnerlessPodsOnce',
};

function gpuVendorsOf(pod: Pod, { flags, node }: Placement): GpuVendor[] {
  const named = (['nvidia', 'amd'] as const).filter((vendor) => effectiveAmount(pod, GPU_RESOURCES[vendor]) > 0);
  const gpus = gpusInFlags(flags) ?? parseGresList(valueOf(flags, 'gres')).find(isGpuShare);
  return named.length === 0 && gpus ? [vendorOf(gpus, node.gpuVendor)] : named;
}

function ranksOf({ metadata, spec }: Pod, flags: Flags, mpiFlags: Flags, settings: Settings): RanksPlan {
  const names = spec.containers.map(({ name }) => name);
  const preferred = metadata.annotations?.['kubectl.kubernetes.io/default-container'];
  const container = names.find((name) => name === preferred) ?? names[0] ?? '';
  // In Slurm 22.05, srun does not inherit this from the job.
  const inherited = flagsFrom({ 'cpus-per-task': valueOf(flags, 'cpus-per-task') });
  const options = toArguments(forSrun(mergeFlags(inherited, mpiFlags)), '--export=ALL');
  return { container, launch: [programOf('srun', settings), ...options, '--kill-on-bad-exit=1'] };
}

/** Nothing would stop such a pod from doing its work over and over. */
export const repeats = ({ restartPolicy, pod }: ResolvedPod): boolean =>
  restartPolicy === 'Always' && !pod.metadata.ownerReferences?.length;

export const graceSecondsOf = ({ spec }: Pod): number => spec.terminationGracePeriodSeconds ?? 30;

function idleNodesWarning(flags: Flags, { mpiFlags }: Wishes): Cause[] {
  const nodes = countOf(flags, 'nodes');
  if (nodes < 2 || mpiFlags) return [];
  const message =
    `The job takes ${nodes} nodes, but the pod runs only on the first, and the others stay idle. ` +
    'To run its main container on all of them, add the annotation slurm-job.vk.io/mpi-flags: "true"';
  return [{ reason: 'NodesIdle', message }];
}

/** Works out a pod's job from the pod and the settings alone. It rejects a pod that breaks the site's rules. */
export function jobRequestOf(resolved: ResolvedPod, settings: Settings): JobRequest {
  const { pod } = resolved;
  const wishes = readAnnotations(pod, settings);
  const placement = placementOf(pod, wishes, settings);
  const { node } = placement;
  const flags = inSiteSpelling(placement.flags, settings);
  flags.set('signal', `B:URG@${warningSeconds(graceSecondsOf(pod), valueOf(flags, 'time'))}`);

  const vendors = gpuVendorsOf(pod, placement);
  const gpuOptions = vendors.map((vendor) => GPU_OPTIONS[vendor]);
  const run: JobSettings = {
    apptainer: {
      program: node.apptainer,
      options: [...gpuOptions, ...(settings.apptainerOptions ?? []), ...wishes.runtimeOptions],
      binds: wishes.binds,
      mappedRoot: settings.mappedRoot,
    },
    imagePrefix: wishes.imageRoot ?? settings.images.prefix,
    architecture: node.architecture,
    env: node.env,
    passEnv: [...GPU_ENV, ...ALLOCATION_ENV, ...(wishes.mpiFlags ? RANK_ENV : [])],
    scratch: node.scratch,
    logBytes: parseQuantity(settings.logSize),
    address: settings.podAddress,
    ranks: wishes.mpiFlags && ranksOf(pod, flags, wishes.mpiFlags, settings),
    endTimeCommand: ['/bin/sh', '-c', PRINT_END_TIME, programOf('squeue', settings)],
    warnings: [
      ...(repeats(resolved) ? [REPEATS] : []),
      ...wishes.warnings,
      ...placement.warnings,
      ...idleNodesWarning(flags, wishes),
    ],
  };
  return {
    flags,
    node: { ...node, gpuVendor: vendors[0] ?? node.gpuVendor },
    commands: commandsOf(node, wishes.hostCommands),
    run,
  };
}
