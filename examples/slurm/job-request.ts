import { type Cause, parseQuantity, type Pod, type ResolvedPod } from 'podferry';
import type { JobSettings, RanksPlan } from 'podferry/runner';
import { readAnnotations } from './annotations.js';
import { programOf } from './commands.js';
import { type Flags, mergeFlags, toArguments, valueOf } from './flags.js';
import { GPU_RESOURCES, gpusInFlags, type GpuVendor, vendorOf } from './gpus.js';
import { commandsOf } from './job-script.js';
import type { ComputeNode, Settings } from './options.js';
import { computeNodeOf, jobFlags } from './placement.js';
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
const GPU_ENV = ['CUDA_VISIBLE_DEVICES', 'ROCR_VISIBLE_DEVICES', 'HIP_VISIBLE_DEVICES', 'GPU_DEVICE_ORDINAL'];
const RANK_ENV = ['SLURM_*', 'SLURMD_NODENAME', 'PMI_*', 'PMIX_*'];
const REPEATS =
  "This pod has no owner and restartPolicy: Always, so its containers start again each time they finish, until the job's time limit. " +
  "To run it once, set restartPolicy: Never, or ask the site's operator for runOwnerlessPodsOnce";

function gpuVendorsOf(pod: Pod, flags: Flags, node: ComputeNode): GpuVendor[] {
  const named = (['nvidia', 'amd'] as const).filter((vendor) => effectiveAmount(pod, GPU_RESOURCES[vendor]) > 0);
  const gpus = gpusInFlags(flags);
  return named.length === 0 && gpus ? [vendorOf(gpus, node.gpuVendor)] : named;
}

function ranksOf({ metadata, spec }: Pod, flags: Flags, mpiFlags: Flags, settings: Settings): RanksPlan {
  const names = spec.containers.map(({ name }) => name);
  const container =
    names.find((name) => name === metadata.annotations?.['kubectl.kubernetes.io/default-container']) ?? names[0] ?? '';
  // In Slurm 22.05, srun does not inherit this from the job.
  const inherited: Flags = new Map([...flags].filter(([name]) => name === 'cpus-per-task'));
  return {
    container,
    launch: [
      programOf('srun', settings),
      ...toArguments(mergeFlags(inherited, mpiFlags), '--export=ALL'),
      '--kill-on-bad-exit=1',
    ],
  };
}

/** Nothing would stop such a pod from doing its work over and over. */
export const repeats = ({ restartPolicy, pod }: ResolvedPod): boolean =>
  restartPolicy === 'Always' && !pod.metadata.ownerReferences?.length;

function warningsOf(pod: ResolvedPod, ignored: string[], overridden: string[]): Cause[] {
  const warning = (reason: string, message: string): Cause => ({ reason, message });
  return [
    ...(repeats(pod) ? [warning('RestartPolicyAlways', REPEATS)] : []),
    ...ignored.map((key) => warning('AnnotationIgnored', `The annotation ${key} has no effect here`)),
    ...overridden.map((flag) =>
      warning(
        'FlagOverridden',
        `${flag} in slurm-job.vk.io/flags gives way to the pod's resources or its namespace's rules`,
      ),
    ),
  ];
}

/** Works out a pod's job. It reads nothing but the pod and the settings, and rejects a pod that breaks the site's rules. */
export function jobRequestOf(resolved: ResolvedPod, settings: Settings): JobRequest {
  const { pod } = resolved;
  const wishes = readAnnotations(pod, settings);
  const { flags, overridden } = jobFlags(pod, wishes, settings);
  const warning = warningSeconds(pod.spec.terminationGracePeriodSeconds ?? 30, valueOf(flags, 'time'));
  flags.set('signal', `B:URG@${warning}`);
  const node = computeNodeOf(valueOf(flags, 'partition'), settings);
  const vendors = gpuVendorsOf(pod, flags, node);
  const run: JobSettings = {
    apptainer: {
      program: node.apptainer,
      options: [
        ...vendors.map((vendor) => GPU_OPTIONS[vendor]),
        ...(settings.apptainerOptions ?? []),
        ...wishes.runtimeOptions,
      ],
      binds: wishes.binds,
      mappedRoot: settings.mappedRoot,
    },
    imagePrefix: wishes.imageRoot ?? settings.images.prefix,
    env: node.env,
    passEnv: [...GPU_ENV, ...(wishes.mpiFlags ? RANK_ENV : [])],
    scratch: node.scratch,
    logBytes: parseQuantity(settings.logSize),
    address: settings.podAddress,
    ranks: wishes.mpiFlags && ranksOf(pod, flags, wishes.mpiFlags, settings),
    endTimeCommand: [
      '/bin/sh',
      '-c',
      'SLURM_TIME_FORMAT=%s exec "$0" --noheader --jobs="$SLURM_JOB_ID" --format=%e',
      programOf('squeue', settings),
    ],
    warnings: warningsOf(resolved, wishes.ignored, overridden),
  };
  return {
    flags,
    node: { ...node, gpuVendor: vendors[0] ?? node.gpuVendor },
    commands: commandsOf(node, wishes.hostCommands),
    run,
  };
}
