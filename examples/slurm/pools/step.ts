import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { INTRODUCTION } from '../job-script.js';
import type { AllocationPlan, StepStart, Ticket } from './format.js';
import type { RecordFolder } from './record-folder.js';

/** Time for the runner to report, beyond the pod's grace period. */
const MARGIN_MS = 10_000;
/** As long as Slurm gives a cancelled job by default. */
const KILL_AFTER_MS = 30_000;
const COMMAND_MS = 30_000;
const SIGNAL_AGAIN_MS = 5000;
const ERROR_CHARACTERS = 1500;

/** These describe the whole allocation. srun would take them for options, and containers for their own share. */
const OF_THE_ALLOCATION = [
  /^SLURM_(MEM_PER_|CPUS_PER_|TRES_PER_|NTASKS|NPROCS|GPUS|JOB_GPUS|DISTRIBUTION)/,
  /_VISIBLE_DEVICES$|^GPU_DEVICE_ORDINAL$|^ZE_AFFINITY_MASK$|^APPTAINER_(NV|ROCM)$/,
];

/** Records the step in the file that `$0` names, and becomes the runner. */
const STEP_SCRIPT = `${INTRODUCTION}
step=$SLURM_JOB_ID.$SLURM_STEP_ID
PODFERRY_DETAILS="$PODFERRY_DETAILS
step=$step"
printf '{"id":"%s","host":"%s"}' "$step" "$SLURMD_NODENAME" > "$0" && exec "$@"`;

function stepEnvironment(): NodeJS.ProcessEnv {
  const isKept = ([name]: [string, unknown]): boolean => !OF_THE_ALLOCATION.some((pattern) => pattern.test(name));
  return Object.fromEntries(Object.entries(process.env).filter(isKept));
}

/** One pod's job step, from inside its allocation. */
export class Step {
  readonly ticket: Ticket;
  readonly #offer: string;
  readonly #plan: AllocationPlan;
  readonly #tickets: RecordFolder;
  readonly #startedAt = Date.now();
  readonly #sent = new Set<string>();
  #srun: ChildProcess | undefined;
  #cancelledAt: number | undefined;
  #signalAgainAt = 0;

  constructor(offer: string, ticket: Ticket, plan: AllocationPlan, tickets: RecordFolder) {
    this.ticket = ticket;
    this.#offer = offer;
    this.#plan = plan;
    this.#tickets = tickets;
  }

  /** Runs the step to its end, and gives its state as Slurm would name it. */
  async run(): Promise<string> {
    const { exitCode, errors } = await this.#runSrun().catch((error: Error) => ({
      exitCode: 1,
      errors: error.message,
    }));
    if (/Out Of Memory|oom[-_]kill/i.test(errors)) return 'OUT_OF_MEMORY';
    if (exitCode === 0) return 'COMPLETED';
    await appendFile(this.ticket.outputFile, errors).catch(() => undefined);
    const wasCancelled = this.#cancelledAt !== undefined || /step aborted|Force Terminated|CANCELLED AT/.test(errors);
    return wasCancelled ? 'CANCELLED' : 'FAILED';
  }

  /** Whether only the pod's grace period is left of its time, or half of that time if this is less. */
  isNearLimit(allocationEndsAt: number): boolean {
    const { seconds = Infinity, graceSeconds } = this.ticket;
    const endsAt = Math.min(allocationEndsAt, this.#startedAt + seconds * 1000);
    return Date.now() >= Math.max(endsAt - graceSeconds * 1000 - MARGIN_MS, (this.#startedAt + endsAt) / 2);
  }

  /** Has the runner stop its pod for the time limit. Call it until the step ends. */
  warn(): void {
    void this.#signal('URG');
  }

  /** Ends the step as Slurm ends a cancelled job. Call it until the step ends. */
  cancel(): void {
    this.#cancelledAt ??= Date.now();
    void this.#signal('TERM');
    // On this signal srun kills the step, or stops waiting for one.
    if (Date.now() > this.#cancelledAt + KILL_AFTER_MS) this.#srun?.kill('SIGTERM');
  }

  async #runSrun(): Promise<{ exitCode: number | null; errors: string }> {
    const { directory, outputFile, options, command } = this.ticket;
    const args = [
      ...['--exact', '--nodes=1', '--ntasks=1', '--mpi=none', '--export=ALL', '--input=none'],
      ...[`--chdir=${directory}`, `--output=${outputFile}`, '--open-mode=append'],
      ...options,
      ...(this.#plan.group?.options ?? []),
      ...['/bin/sh', '-c', STEP_SCRIPT, join(this.#tickets.path, `${this.#offer}.step`), ...command],
    ];
    const srun = spawn(this.#plan.programs.srun, args, { env: stepEnvironment(), stdio: ['ignore', 'ignore', 'pipe'] });
    this.#srun = srun;
    let errors = '';
    srun.stderr.setEncoding('utf8').on('data', (text: string) => {
      errors = (errors + text).slice(-ERROR_CHARACTERS);
    });
    const [exitCode] = (await once(srun, 'close')) as [number | null];
    return { exitCode, errors };
  }

  /** Sends each signal once. One that cannot be sent yet is left to a later call. */
  async #signal(name: string): Promise<void> {
    if (this.#sent.has(name) || Date.now() < this.#signalAgainAt) return;
    this.#sent.add(name);
    const start = await this.#tickets.read<StepStart>(`${this.#offer}.step`);
    if (!start) return void this.#sent.delete(name);
    try {
      await promisify(execFile)(this.#plan.programs.scancel, [`--signal=${name}`, start.id], { timeout: COMMAND_MS });
    } catch {
      this.#sent.delete(name);
      this.#signalAgainAt = Date.now() + SIGNAL_AGAIN_MS;
    }
  }
}
