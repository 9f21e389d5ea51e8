import { runSlurm } from './commands.js';
import { type Flags, mergeFlags, toArguments, valueOf } from './flags.js';
import { commandsOf, scriptBody, shellFor } from './job-script.js';
import type { ComputeNode, Flavor, Settings } from './options.js';
import { computeNodeOf, flavorFlags } from './placement.js';

export interface ShortJob {
  name: string;
  /** Laid over the site's defaults. */
  flavor: Flavor;
  folder: string;
  command: (node: ComputeNode) => string[];
  signal: AbortSignal;
}

/** Runs a command of the provider's own on a compute node, prepared as for a pod, and gives its output. Aborting cancels the job. */
export function runShortJob({ name, flavor, folder, command, signal }: ShortJob, settings: Settings): Promise<string> {
  const own: Flags = new Map([
    ['job-name', name],
    ['nodes', '1'],
    ['ntasks', '1'],
    ['chdir', folder],
  ]);
  const flags = mergeFlags(flavorFlags(settings.defaults), flavorFlags(flavor), own);
  const node = computeNodeOf(valueOf(flags, 'partition'), settings);
  const commands = commandsOf(node);
  const shell = [...shellFor(settings, commands), '-c', scriptBody(node, commands, command(node))];
  return runSlurm('srun', [...toArguments(flags, '--export=ALL'), '--quiet', ...shell], settings, { signal });
}
