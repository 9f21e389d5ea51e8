import { dirname } from 'node:path';
import type { ComputeNode, Settings } from './options.js';
import { quote } from './words.js';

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

/** Shell text that prepares a compute node and becomes `command`. It has no #SBATCH line, and sbatch looks for none past the first command. */
export function scriptBody(node: ComputeNode, commands: string[], command: string[]): string {
  return [
    'export PODFERRY_HOST="$SLURMD_NODENAME"',
    // Slurm also gives GPUs that no option names, as with --exclusive or a partition's default.
    `[ -z "$SLURM_JOB_GPUS" ] || export ${node.gpuVendor === 'amd' ? 'APPTAINER_ROCM' : 'APPTAINER_NV'}=1`,
    ...commands.map(
      (text) => `eval ${quote(text)} || { echo "the prologue or pre-exec failed with exit code $?" >&2; exit 1; }`,
    ),
    ...(node.apptainer?.includes('/') ? [`export PATH=${quote(dirname(node.apptainer))}:"$PATH"`] : []),
    `exec ${command.map(quote).join(' ')}`,
    '',
  ].join('\n');
}
