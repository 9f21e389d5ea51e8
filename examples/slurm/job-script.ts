import { dirname } from 'node:path';
import type { ComputeNode, Settings } from './options.js';
import { quote } from './words.js';

/** What runs on a compute node. */
export interface JobScript {
  node: ComputeNode;
  /** Shell text that runs first. */
  commands: string[];
  /** What the script becomes. */
  command: string[];
}

const DETAILS = ['job-id=$SLURM_JOB_ID', 'partition=$SLURM_JOB_PARTITION', 'account=$SLURM_JOB_ACCOUNT'];

/** Shell text that tells the runner where it is. */
export const INTRODUCTION = `export PODFERRY_HOST="$SLURMD_NODENAME" PODFERRY_DETAILS="${DETAILS.join('\n')}"`;

/** A login shell when there is shell text to run, since that is where `module` is defined. */
export const shellFor = (settings: Settings, commands: string[]): string[] => [
  settings.shell ?? '/bin/bash',
  ...(commands.length > 0 ? ['-l'] : []),
];

/** The shell text that runs on a compute node before anything else. */
export const commandsOf = (node: ComputeNode, hostCommands: string[] = []): string[] => [
  ...(node.prologue ? [node.prologue] : []),
  ...hostCommands,
];

const orFail = (text: string): string =>
  `eval ${quote(text)} || { echo "the prologue or pre-exec failed with exit code $?" >&2; exit 1; }`;

/**
 * Shell text that prepares a compute node and becomes `command`. It has no #SBATCH line, and sbatch looks for none
 * past the first command.
 */
export function scriptBody({ node, commands, command }: JobScript, { commandEnv }: Settings): string {
  const gpuSwitch = node.gpuVendor === 'amd' ? 'APPTAINER_ROCM' : 'APPTAINER_NV';
  return [
    INTRODUCTION,
    ...commandEnv.map((name) => `unset ${name}`),
    // Slurm also gives GPUs that no option names, as with --exclusive or a partition's default.
    `[ -z "$SLURM_JOB_GPUS" ] || export ${gpuSwitch}=1`,
    ...commands.map(orFail),
    ...(node.apptainer?.includes('/') ? [`export PATH=${quote(dirname(node.apptainer))}:"$PATH"`] : []),
    `exec ${command.map(quote).join(' ')}`,
    '',
  ].join('\n');
}

/** The whole file that sbatch reads. */
export function batchScript(script: JobScript, settings: Settings): string {
  return `#!${shellFor(settings, script.commands).join(' ')}\n${scriptBody(script, settings)}`;
}
