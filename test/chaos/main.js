import { spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { appendFileSync } from 'node:fs';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { program } from 'commander';
import { pause } from '#lib/common/time.js';
import { Api } from '../bench/api.js';
import { wholeNumber } from '../bench/flags.js';
import { PodView } from '../bench/pod-view.js';
import { startSandbox } from '../support/index.js';
import { count, fellWithAllocation, parseLedger } from './counters.js';
import { injectFaults } from './faults.js';
import { processesLeft, processesOfPods } from './leftovers.js';
import { FINISHERS, LEDGER, planFor, PLANTED, POOLS } from './plans.js';
import { FaultySite } from './site.js';
import { Workload } from './workload.js';

const PROGRESS_MS = 15_000;
const EXAMPLES_SHOWN = 5;
/** Lets a job show up that was submitted just as the last pod went. */
const AFTERMATH_MS = 5000;

const flags = program
  .name('npm run chaos --')
  .description(
    'Takes pods through the Slurm sandbox under random kills and outages, and exits with 1 unless every counter is 0.',
  )
  .option('--pods <count>', 'pods in all', wholeNumber(1), 2000)
  .option('--in-flight <count>', 'pods at a time', wholeNumber(1), 80)
  .option('--seed <number>', "fixes each pod's fate and the schedule of faults", wholeNumber(0), randomInt(1e6))
  .option('--pace <factor>', 'faults come this many times as often; 0 for none', wholeNumber(0), 1)
  .option('--patience <seconds>', 'after this long a pod is stuck and a job is orphaned', wholeNumber(1), 240)
  .option('--pooled <percent>', 'the share of pods that run in a warm pool', wholeNumber(0), 0)
  .option('--plant', 'instead, plant one real offender for each counter, to see it fire')
  .parse()
  .opts();

// Only root can have a disk to fill, and its mount stays in a namespace of this run's own.
const ownsMounts = process.env.CHAOS_OWNS_MOUNTS === '1';
if (process.getuid() === 0 && !ownsMounts) {
  const env = { ...process.env, CHAOS_OWNS_MOUNTS: '1' };
  const { status } = spawnSync('unshare', ['--mount', ...process.argv], { env, stdio: 'inherit' });
  process.exit(status ?? 1);
}

/** The ids of the allocations that this run has killed. */
const killed = new Set();

/** The jobs that Slurm still has once the node has had time to sweep up. */
async function jobsLeft(slurm, limitMs) {
  await pause(AFTERMATH_MS);
  for (const deadline = Date.now() + limitMs; ; await pause(1000)) {
    const jobs = (await slurm.run('squeue', ['--noheader', '--format=job %i %T in %Z'])).split('\n').filter(Boolean);
    if (jobs.length === 0 || Date.now() > deadline) return jobs;
  }
}

async function judge({ hostDir }, records, { jobs = [], processes = [] } = {}) {
  const runs = parseLedger(await readFile(join(hostDir, LEDGER), 'utf8'));
  const finished = new Set((await readFile(join(hostDir, FINISHERS), 'utf8')).split('\n'));
  return { runs, findings: count({ records, runs, finished, jobs, processes, killed }) };
}

/** A long run shows its offenders as they come, so that it need not be waited out. */
async function showProgress(sandbox, { finished }, total, shown) {
  const { findings } = await judge(sandbox, [...finished]);
  console.log(`${finished.length} of ${total} pods`);
  for (const line of linesOf(findings).filter((each) => !shown.has(each))) {
    shown.add(line);
    console.log(line);
  }
}

const linesOf = (findings) =>
  Object.entries(findings).flatMap(([name, found]) => found.slice(0, EXAMPLES_SHOWN).map((line) => `${name}: ${line}`));

async function runUnderFaults(sandbox, site, api) {
  const stateDir = dirname(sandbox.logDir);
  const note = (text) => appendFileSync(join(sandbox.logDir, 'chaos.log'), `${new Date().toISOString()} ${text}\n`);
  const workload = new Workload({
    api,
    view: await PodView.open(api, 'chaos'),
    sandbox,
    limitMs: flags.patience * 1000,
    note,
  });
  const plans = flags.plant ? PLANTED : Array.from({ length: flags.pods }, (_, index) => planFor(flags, index));
  if (flags.plant) await sandbox.slurm.run('sbatch', ['--output=/dev/null', '--wrap=sleep 86400']);
  const shown = new Set();
  const progress = setInterval(() => showProgress(sandbox, workload, plans.length, shown), PROGRESS_MS);
  const done = new AbortController();
  setMaxListeners(0, done.signal);
  const [faults] = await Promise.all([
    injectFaults(
      { sandbox, site, stateDir, killed },
      { seed: flags.seed, pace: flags.plant ? 0 : flags.pace, note, workload },
      done.signal,
    ),
    workload.run(plans, flags.inFlight).finally(() => done.abort()),
  ]).finally(() => clearInterval(progress));
  return { faults, records: workload.finished };
}

function report({ records, runs, faults, findings, seconds }) {
  const fates = {};
  for (const { plan } of records) fates[plan.fate] = (fates[plan.fate] ?? 0) + 1;
  const reused = records.filter(({ reusesName }) => reusesName).length;
  console.log(`\n${records.length} pods in ${seconds} s with seed ${flags.seed}`);
  console.log(`${runs.size} ran, and ${reused} took the name of an earlier one`);
  const fallen = records.filter((record) => fellWithAllocation(record, { runs, killed })).length;
  if (killed.size > 0) console.log(`${fallen} were in an allocation that was killed, and failed as disrupted`);
  const counters = Object.fromEntries(Object.entries(findings).map(([name, found]) => [name, found.length]));
  for (const table of [fates, faults, counters]) {
    console.log(
      Object.entries(table)
        .map(([name, value]) => `\n${String(value).padStart(6)}  ${name}`)
        .join(''),
    );
  }
  for (const line of linesOf(findings)) console.log(`\n${line}`);
}

const dir = await mkdtemp(join(tmpdir(), 'podferry-chaos-'));
console.log(`seed ${flags.seed}; logs in ${dir}`);
if (!ownsMounts) console.log('The disk is never full in this run, since only root can mount one.');
const site = new FaultySite(dir, ownsMounts);
const providerOptions = { ...(await site.prepare()), ...(flags.pooled > 0 && { pools: POOLS }) };
// Slurm forgets a job almost at once, so exit codes must outlive its memory.
const slurmSettings = { MinJobAge: 2, KillWait: 5 };
const sandbox = await startSandbox({ provider: 'slurm', dir: join(dir, 'sandbox'), slurmSettings, providerOptions });
const api = await Api.open(sandbox.kubeconfig);
try {
  const began = Date.now();
  const earlier = processesOfPods();
  for (const file of [LEDGER, FINISHERS]) await writeFile(join(sandbox.hostDir, file), '');
  const { records, faults } = await runUnderFaults(sandbox, site, api);
  const jobs = await jobsLeft(sandbox.slurm, flags.patience * 1000);
  const processes = await processesLeft(earlier, flags.patience * 1000);
  const { runs, findings } = await judge(sandbox, records, { jobs, processes });
  report({ records, runs, faults, findings, seconds: Math.round((Date.now() - began) / 1000) });
  process.exitCode = Object.values(findings).flat().length === 0 ? 0 : 1;
} finally {
  api.close();
  await sandbox.stop();
  await site.close();
}
if (process.exitCode === 0) await rm(dir, { recursive: true });
