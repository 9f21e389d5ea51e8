import { chmodSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { quote } from 'shlex';
import { findTool, startSandbox, tempDir, until } from '../../support/index.js';
import { settle } from '../requests.js';
import { against, alternate, timed } from '../rounds.js';
import { plainJobs } from '../sbatch.js';
import { onStage } from '../stage.js';
import { oneByOne, plainCommand } from './slurm.js';

const QUEUE_SECONDS = 5;
/** Each of the sandbox's two nodes, whole. */
const POOL = { cpu: '64', memory: '32Gi', time: '1:00:00', maxJobs: 2 };
const IN_POOL = { 'slurm-job.vk.io/pool': 'bench' };

/** An sbatch whose jobs wait in the queue: it holds each, and releases it later. */
async function queueingSbatch() {
  const sbatch = await findTool('sbatch');
  const [scontrol, squeue] = ['scontrol', 'squeue'].map((name) => join(dirname(sbatch), name));
  const file = join(tempDir(), 'sbatch');
  const script = [
    '#!/bin/sh',
    // A busy controller may not answer, and the job would then be held for ever.
    `release() { for try in 1 2 3 4 5 6; do sleep ${QUEUE_SECONDS}; ${quote(scontrol)} release "$1" && return; done; }`,
    `held() { ${quote(squeue)} --noheader --states=PENDING --format=%i | paste -sd,; }`,
    // An sbatch that timed out on a busy controller may have made a job all the same, whose id nobody knows.
    `reply=$(${quote(sbatch)} --hold "$@") || { (sleep 20; release "$(held)") >/dev/null 2>&1 & exit 1; }`,
    '(release "${reply%%;*}") </dev/null >/dev/null 2>&1 &',
    'echo "$reply"',
  ];
  writeFileSync(file, `${script.join('\n')}\n`);
  chmodSync(file, 0o755);
  return file;
}

/** Runs `work` on a sandbox with one pool, and gives it pods that join that pool. */
async function withPool({ idleSeconds, commands }, work) {
  const pools = { bench: { ...POOL, idleSeconds } };
  const sandbox = await startSandbox({
    provider: 'slurm',
    providerOptions: { pollSeconds: undefined, pools, commands },
  });
  return onStage(sandbox.kubeconfig, async (stage) => {
    const pooled = await stage.subject(sandbox.node);
    pooled.annotations = IN_POOL;
    return work({ sandbox, stage, pooled });
  }).finally(() => sandbox.stop());
}

async function round(stage, subject, measure) {
  await settle(stage.api);
  const { ms, result } = await measure(subject);
  await subject.delete(result);
  return { ms, seconds: ms / 1000 };
}

/** Pods in a pool against a job for each, at a site with a queue. Each round begins without an allocation. */
async function againstJobs(flags, measure) {
  const commands = { sbatch: await queueingSbatch() };
  return withPool({ idleSeconds: 5, commands }, async ({ sandbox, stage, pooled }) => {
    const all = { jobs: await stage.subject(sandbox.node), node: pooled };
    const isEmpty = async () => (await sandbox.slurm.run('squeue', ['--noheader', '--me'])) === '';
    await round(stage, pooled, () => timed(() => pooled.complete(1)));
    return alternate(all, flags.rounds, async (subject) => {
      await until("Slurm's queue to empty", isEmpty);
      return round(stage, subject, measure);
    });
  });
}

async function inTurn(subject, count) {
  const names = [];
  while (names.length < count) names.push(...(await subject.complete(1)));
  return names;
}

/** A workflow: each pod is created when the one before has succeeded. */
export async function poolChain(flags) {
  const of = await againstJobs(flags, (subject) => timed(() => inTurn(subject, flags.chainPods)));
  return [{ id: 'poolChain', size: flags.chainPods, ...against(of, 'jobs', 'seconds') }];
}

export async function poolBurst(flags) {
  const of = await againstJobs(flags, (subject) => timed(() => subject.complete(flags.slurmPods)));
  return [{ id: 'poolBurst', size: flags.slurmPods, ...against(of, 'jobs', 'seconds') }];
}

/** One pod at a time in an allocation that is already there, against a plain job that does not queue. */
export async function poolWarm(flags) {
  const of = await withPool({ idleSeconds: 600 }, async ({ sandbox, stage, pooled }) => {
    const submit = (args, script) => sandbox.slurm.run('sbatch', args, script);
    const sbatch = plainJobs(submit, plainCommand(sandbox), stage.workspace.dir);
    const measure = (subject) => oneByOne(subject, flags.slurmSamples);
    return alternate({ sbatch, node: pooled }, flags.rounds, (subject) => round(stage, subject, measure));
  });
  return [{ id: 'poolWarm', size: flags.slurmSamples, ...against(of, 'sbatch', 'ms') }];
}
