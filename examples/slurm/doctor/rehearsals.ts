// Asks sbatch whether it would take the jobs that the settings describe. No job is made.
import { type Finding, ProviderError } from 'podferry';
import type { Flags } from '../flags.js';
import { jobRequestOf } from '../job-request.js';
import type { Settings } from '../options.js';
import { poolFlags } from '../pools/request.js';
import { Slurm } from '../slurm.js';
import { check } from './check.js';
import { fixForSubmission } from './fixes.js';
import { TRIAL_NAME, trialPod } from './trial-pod.js';

function rehearse(flags: Flags, settings: Settings, signal: AbortSignal): Promise<void> {
  return new Slurm(settings).rehearse(
    { flags, script: '#!/bin/sh\n', directory: '/', outputFile: '/dev/null' },
    signal,
  );
}

/** The partition for GPUs may not be known here, so only a refusal of the option itself counts. */
export function checkGpuOption(resource: string, settings: Settings): Promise<Finding> {
  return check('the option for GPUs', fixForSubmission('--gres'), async (signal) => {
    const { flags } = jobRequestOf(trialPod('', {}, { [resource]: '1' }), settings);
    try {
      await rehearse(flags, settings, signal);
      return `sbatch would take a pod with ${resource}`;
    } catch (error) {
      const { message } = error as Error;
      if (error instanceof ProviderError && /--gpus|\bgres\b/i.test(message)) throw error;
      return `a pod with ${resource} may need a flavor or a partition: ${message}`;
    }
  });
}

/** The job of a pod that names no size, so that the flavor's own is tried. */
function podFlags(namespace: string, annotations: Record<string, string>, settings: Settings): Flags {
  const trial = trialPod('', annotations);
  const metadata = { ...trial.pod.metadata, namespace };
  const spec = { ...trial.pod.spec, containers: [{ name: 'main' }] };
  return jobRequestOf({ ...trial, namespace, pod: { metadata, spec } }, settings).flags;
}

/** The trial pod names its size and time, which a site may insist on. */
export function checkDefaults(settings: Settings): Promise<Finding> {
  return check('a pod that asks for nothing', fixForSubmission, async (signal) => {
    await rehearse(podFlags(TRIAL_NAME, {}, settings), settings, signal);
    return 'sbatch would take its job';
  });
}

/** Each flavor, namespace's rule and pool, one after another. */
export async function checkPlacements(settings: Settings): Promise<Finding[]> {
  const flagsByKind = {
    flavors: (name: string) => podFlags(TRIAL_NAME, { 'slurm-job.vk.io/flavor': name }, settings),
    namespaces: (name: string) => podFlags(name, {}, settings),
    pools: (name: string) => poolFlags(name, TRIAL_NAME, settings),
  };
  const findings: Finding[] = [];
  for (const kind of ['flavors', 'namespaces', 'pools'] as const) {
    for (const name of Object.keys(settings[kind])) {
      const key = `${kind}.${name}`;
      const look = async (signal: AbortSignal): Promise<string> => {
        await rehearse(flagsByKind[kind](name), settings, signal);
        return 'sbatch would take its job';
      };
      findings.push(await check(key, `Correct \`${key}\`, or the \`defaults\` beneath it.`, look));
    }
  }
  return findings;
}
