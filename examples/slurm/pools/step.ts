import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFile, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { INTRODUCTION } from '../job-script.js';
import { isPassing } from '../refusals.js';
import type { AllocationPlan, StepStart, Ticket } from './records.js';
import type { RecordFolder } from './record-folder.js';

/** Time for the runner to report, beyond the pod's grace period. */
const MARGIN_MS = 10_000;
/** As long as Slurm gives a cancelled job by default. */
const KILL_AFTER_MS = 30_000;
const COMMAND_MS = 30_000;
const SIGNAL_AGAIN_MS = 5000;
const START_AGAIN_MS = 3000;
/** A step that Slurm holds back for so long is worth a word to its pod. */
const DELAY_MS = 10_000;
const FILE_MS = 10_000;
const ERROR_CHARACTERS = 1500;

/** The allocation is ending, or has had as many steps as the site allows one job. */
const NO_MORE_STEPS = /already completing or completed|job \d+ has expired|credential revoked|step limit reached/i;

/** These describe the whole allocation. srun would take them for options, and containers for their own share. */
const OF_THE_ALLOCATION = [
  /^SLURM_(MEM_PER_|CPUS_PER_|TRES_PER_|NTASKS|NPROCS|GPUS|JOB_GPUS|DISTRIBUTION)/,
  /_VISIBLE_DEVICES$|^GPU_DEVICE_ORDINAL$|^ZE_AFFINITY_MASK$|^APPTAINER_(NV|ROCM)$/,
];

/**
 * Records the step in the file that `$0` names, and becomes the runner. On a full disk the record follows later, and
 * meanwhile the runner waits for room and tells the pod so.
 */
const STEP_SCRIPT = `${INTRODUCTION}
step=$SLURM_JOB_ID.$SLURM_STEP_ID
PODFERRY_DETAILS="$PODFERRY_DETAILS
step=$step"
record() { printf '{"id":"%s","host":"%s"}' "$step" "$SLURMD_NODENAME" > "$0"; }
record || { while sleep 1 && kill -0 $$; do record && break; done > /dev/null 2>&1 & }
exec "$@"`;

function stepEnvironment(): NodeJS.ProcessEnv {
  const isKept = ([name]: [string, unknown]): boolean => !OF_THE_ALLOCATION.some((pattern) => pattern.test(name));
  return Object.fromEntries(Object.entries(process.env).filter(isKept));
}

/** Gives nothing if work on a pod's directory fails or hangs, since the pod's room must pass on all the same. */
const ifPrompt = <T>(work: Promise<T>): Promise<T | undefined> =>
  Promise.race([work.catch(() => undefined), sleep(FILE_MS, undefined, { ref: false })]);

/** How long before the end of its time a pod must be told to stop. */
export const stoppingMs = ({ graceSeconds }: Ticket): number => graceSeconds * 1000 + MARGIN_MS;

/** One pod's job step, from inside its allocation. */
export class Step {
  readonly ticket: Ticket;
  readonly #offer: string;
  readonly #plan: AllocationPlan;
  readonly #tickets: RecordFolder;
  readonly #takenAt = Date.now();
  readonly #sent = new Set<string>();
  #start: (StepStart & { at: number }) | undefined;
  /** The end of what srun has said. */
  #errors = '';
  #srun: ChildProcess | undefined;
  #cancelledAt: number | undefined;
  #signalAgainAt = 0;

  constructor(offer: string, ticket: Ticket, plan: AllocationPlan, tickets: RecordFolder) {
    this.ticket = ticket;
    this.#offer = offer;
    this.#plan = plan;
    this.#tickets = tickets;
  }

  /** Runs the step to its end, and gives its state as Slurm would name it, or nothing if it must go elsewhere. */
  async run(): Promise<string | undefined> {
    for (;;) {
      const exitCode = await this.#runSrun();
      if (exitCode === 0 || (await this.#readStart())) return this.#stateAfter(exitCode);
      if (NO_MORE_STEPS.test(this.#errors)) return undefined;
      if (!isPassing(this.#errors)) return this.#stateAfter(exitCode);
      await this.#tellDelay();
      await sleep(START_AGAIN_MS);
      if (this.#cancelledAt !== undefined) return 'CANCELLED';
    }
  }

  /** Takes in the names in the folder of tickets. */
  async follow(files: Set<string>): Promise<void> {
    const isDelayed = !this.#start && Date.now() - this.#takenAt > DELAY_MS;
    if (files.has(`${this.#offer}.step`)) await this.#readStart();
    else if (isDelayed && !files.has(`${this.#offer}.delay`)) await this.#tellDelay();
  }

  /** Whether only the pod's grace period is left of its time, or half of that time if this is less. */
  isNearLimit(allocationEndsAt: number): boolean {
    if (!this.#start) return false;
    const { seconds = Infinity } = this.ticket;
    const endsAt = Math.min(allocationEndsAt, this.#start.at + seconds * 1000);
    return Date.now() >= Math.max(endsAt - stoppingMs(this.ticket), (this.#start.at + endsAt) / 2);
  }

  /** Whether someone other than the agent told the step to end, as slurmstepd notes in its output. */
  async wasToldToEnd(): Promise<boolean> {
    if (this.#cancelledAt !== undefined) return false;
    const output = await ifPrompt(readFile(this.ticket.outputFile, 'utf8'));
    return /\*\*\* STEP .* CANCELLED AT/.test(output ?? '');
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

  /** Whether the step has begun. The pod's time counts from then. */
  async #readStart(): Promise<boolean> {
    const start = await this.#tickets.read(this.#offer, 'step');
    if (start) this.#start ??= { ...start, at: Date.now() };
    return this.#start !== undefined;
  }

  async #tellDelay(): Promise<void> {
    // srun waits for a minute or more before it says why.
    const words = this.#errors.trim().replaceAll('\n', '; ') || 'srun is waiting for room in the allocation';
    await this.#tickets.write(`${this.#offer}.delay`, words).catch(() => undefined);
  }

  async #stateAfter(exitCode: number | null): Promise<string> {
    const errors = this.#errors;
    if (/Out Of Memory|oom[-_]kill/i.test(errors)) return 'OUT_OF_MEMORY';
    if (exitCode === 0) return 'COMPLETED';
    await ifPrompt(appendFile(this.ticket.outputFile, errors));
    const wasCancelled = this.#cancelledAt !== undefined || /step aborted|Force Terminated|CANCELLED AT/.test(errors);
    return wasCancelled ? 'CANCELLED' : 'FAILED';
  }

  /** Gives srun's exit code, unless it was killed or could not be run. */
  async #runSrun(): Promise<number | null> {
    const { directory, outputFile, options, command } = this.ticket;
    const args = [
      ...['--exact', '--nodes=1', '--ntasks=1', '--mpi=none', '--export=ALL', '--input=none'],
      ...[`--chdir=${directory}`, `--output=${outputFile}`, '--open-mode=append'],
      ...options,
      ...(this.#plan.group?.options ?? []),
      ...['/bin/sh', '-c', STEP_SCRIPT, join(this.#tickets.path, `${this.#offer}.step`), ...command],
    ];
    this.#errors = '';
    try {
      const { srun: program } = this.#plan.programs;
      const srun = spawn(program, args, { env: stepEnvironment(), stdio: ['ignore', 'ignore', 'pipe'] });
      this.#srun = srun;
      srun.stderr?.setEncoding('utf8').on('data', (text: string) => {
        this.#errors = (this.#errors + text).slice(-ERROR_CHARACTERS);
      });
      const [exitCode] = (await once(srun, 'close')) as [number | null];
      return exitCode;
    } catch (error) {
      this.#errors = (error as Error).message;
      return null;
    }
  }

  /** Sends each signal once. One that cannot be sent yet is left to a later call. */
  async #signal(name: string): Promise<void> {
    const start = this.#start;
    if (!start || this.#sent.has(name) || Date.now() < this.#signalAgainAt) return;
    this.#sent.add(name);
    try {
      await promisify(execFile)(this.#plan.programs.scancel, [`--signal=${name}`, start.id], { timeout: COMMAND_MS });
    } catch {
      this.#sent.delete(name);
      this.#signalAgainAt = Date.now() + SIGNAL_AGAIN_MS;
    }
  }
}
