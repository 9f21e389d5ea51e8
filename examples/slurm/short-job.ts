import { runSlurm } from './commands.js';
import { flagsFrom, forSrun, mergeFlags, toArguments, valueOf } from './flags.js';
import { commandsOf, scriptBody, shellFor } from './job-script.js';
import { inSiteSpelling } from './job-size.js';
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

/**
 * Runs a command of the provider's own on a compute node, prepared as for a pod, and gives its output. Aborting
 * cancels the job.
 */
export function runShortJob({ name, flavor, folder, command, signal }: ShortJob, settings: Settings): Promise<string> {
  const own = flagsFrom({ 'job-name': name, nodes: 1, ntasks: 1, chdir: folder });
  const flags = inSiteSpelling(mergeFlags(flavorFlags(settings.defaults), flavorFlags(flavor), own), settings);
  const node = computeNodeOf(valueOf(flags, 'partition'), settings);
  const commands = commandsOf(node);
  const script = scriptBody({ node, commands, command: command(node) }, settings);
  const options = [...toArguments(forSrun(flags), '--quiet'), '--quiet'];
  return runSlurm('srun', [...options, ...shellFor(settings, commands), '-c', script], settings, { signal });
}
