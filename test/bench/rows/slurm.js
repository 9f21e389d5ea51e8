import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { join as commandLine, quote } from 'shlex';
import { run } from '#lib/testing/host/run.js';
import { startSandbox, until } from '../../support/index.js';
import { settle } from '../requests.js';
import { against, alternate, timed } from '../rounds.js';
import { plainJobs } from '../sbatch.js';
import { namedNodes, onStage } from '../stage.js';

const TICK_MS = 1000;

/** What a pod that runs `true` does, without podferry. */
export function plainCommand({ apptainer, busyboxImage }) {
  const exec = commandLine([apptainer, 'exec', '--userns', '--containall', busyboxImage, 'true']);
  return `PATH=${quote(dirname(apptainer))}:$PATH ${exec}`;
}

/** The node, its Slurm and the baseline's command: those that the flags name, or a sandbox's. */
async function openSite({ kubeconfig, node, job }) {
  if (node && !job)
    throw new Error('with --node, the Slurm rows need --job: the "apptainer exec" command that the baseline submits');
  if (node) return { kubeconfig, node, job, slurm: (command, args, input) => run(command, args, { input }) };
  // The sandbox polls Slurm more often than the default.
  const sandbox = await startSandbox({ provider: 'slurm', providerOptions: { pollSeconds: undefined } });
  return { ...sandbox, job: plainCommand(sandbox), slurm: sandbox.slurm.run };
}

/** Gives the rounds of `measure` for pods and for plain jobs, each begun with Slurm's queue empty. */
async function compare(flags, measure) {
  const site = await openSite(flags);
  return onStage(site.kubeconfig, async (stage) => {
    const sbatch = plainJobs((args, script) => site.slurm('sbatch', args, script), site.job, stage.workspace.dir);
    const all = { sbatch, ...(await namedNodes(stage, { ...flags, node: site.node })) };
    const round = async (subject, work) => {
      await until("Slurm's queue to empty", async () => (await site.slurm('squeue', ['--noheader', '--me'])) === '');
      await settle(stage.api);
      const { ms, result } = await work(subject);
      await subject.delete(result);
      return { ms, seconds: ms / 1000 };
    };
    for (const subject of Object.values(all)) await round(subject, () => timed(() => subject.complete(1)));
    return alternate(all, flags.rounds, (subject) => round(subject, measure));
  }).finally(() => site.stop?.());
}

/**
 * Jobs start on Slurm's tick, so the end of one fixes the phase, and an even spread of pauses covers the tick evenly.
 * Gives the mean.
 */
export async function oneByOne(subject, samples) {
  const result = await subject.complete(1);
  let total = 0;
  for (let sample = 0; sample < samples; sample += 1) {
    await sleep((TICK_MS * (sample + 0.5)) / samples);
    const taken = await timed(() => subject.complete(1));
    total += taken.ms;
    result.push(...taken.result);
  }
  return { ms: total / samples, result };
}

/** One one-line pod at a time, from its create to Succeeded. */
export async function slurmOne(flags) {
  const of = await compare(flags, (subject) => oneByOne(subject, flags.slurmSamples));
  return [{ id: 'slurmOne', size: flags.slurmSamples, ...against(of, 'sbatch', 'ms') }];
}

/** Many at once. */
export async function slurmBurst(flags) {
  const of = await compare(flags, (subject) => timed(() => subject.complete(flags.slurmPods)));
  return [{ id: 'slurmBurst', size: flags.slurmPods, ...against(of, 'sbatch', 'seconds') }];
}
