// Node does all its file work on four threads, and a call into a hung mount keeps one for good. So few calls run at
// once, and a place that may hang is tried first by a child process, which costs nothing to abandon.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import pLimit from 'p-limit';
import { pause, withDeadline } from '../../common/time.js';
import { ProviderError } from '../../provider/index.js';

const PROBE_MS = 5000;
const LAST_CHANCE_MS = 100;
const CHECK_AFTER_MS = 2000;
const MOST_CHECKS = 10;
const PARALLEL_READS = 2;
/** How many routine reads can be ahead of one that a pod waits for. */
const ROUTINE_READS = 4;
const PARALLEL_PROBES = 8;
/** How long a folder whose probe hung is left alone. */
const RESPITE_MS = 15_000;

const LOOK_UP_PATH = 'test -e "$1"';
const READ_FOLDER = 'for file in "$1"/*.json "$1"/job.out; do [ -f "$file" ] && read -r line < "$file"; done';

export const storageUnavailable = (message: string, cause?: unknown): ProviderError =>
  new ProviderError('Waiting', message, { reason: 'StorageUnavailable', cause });

const doesNotAnswer = (path: string): Error => storageUnavailable(`${path} does not answer: its file system hangs`);

/** Keeps storage that hangs from holding up work elsewhere. */
export class StorageGuard {
  readonly #reads = pLimit(PARALLEL_READS);
  readonly #routineReads = pLimit(ROUTINE_READS);
  readonly #folderProbes = pLimit(PARALLEL_PROBES);
  /** The folders in which a call of this process is overdue. */
  readonly #hung = new Set<string>();
  /** By folder: until when it is left alone. */
  readonly #resting = new Map<string, number>();
  /** By script and path, until the child has gone: one that cannot be killed is not started again. */
  readonly #probes = new Map<string, Promise<boolean>>();

  /** Whether looking the path up gives any answer in time, be it an error. */
  answers(path: string): Promise<boolean> {
    return this.#probe(LOOK_UP_PATH, path);
  }

  refuseIfHung(folder: string): void {
    if (performance.now() >= (this.#resting.get(folder) ?? Infinity)) this.#resting.delete(folder);
    if (this.#hung.has(folder) || this.#resting.has(folder)) throw doesNotAnswer(folder);
  }

  /** Runs short work on the files of one folder, and throws if that takes too long. */
  async read<T>(folder: string, work: () => Promise<T>, { isRoutine = false } = {}): Promise<T> {
    for (;;) {
      this.refuseIfHung(folder);
      const isWary = this.#hung.size > 0;
      if (isWary && !(await this.#folderProbes(() => this.#probe(READ_FOLDER, folder)))) {
        this.#resting.set(folder, performance.now() + RESPITE_MS);
        throw doesNotAnswer(folder);
      }
      // If something has hung while this waited its turn, it must be probed after all.
      const attempt = async (): Promise<{ value: T } | undefined> =>
        isWary || this.#hung.size === 0 ? { value: await this.#timed(folder, work) } : undefined;
      const outcome = await (isRoutine ? this.#routineReads(() => this.#reads(attempt)) : this.#reads(attempt));
      if (outcome) return outcome.value;
    }
  }

  async #timed<T>(folder: string, work: () => Promise<T>): Promise<T> {
    const settled = new AbortController();
    const outcome = work().finally(() => {
      settled.abort();
      this.#hung.delete(folder);
    });
    const watch = async (): Promise<T> => {
      // A busy disk or machine is slow too. A child process tells whether it is this folder that hangs.
      for (let checks = 0; checks < MOST_CHECKS; checks++) {
        await pause(CHECK_AFTER_MS, settled.signal);
        if (settled.signal.aborted || !(await this.#probe(READ_FOLDER, folder))) break;
      }
      if (settled.signal.aborted) return outcome;
      this.#hung.add(folder);
      throw doesNotAnswer(folder);
    };
    return Promise.race([outcome, watch()]);
  }

  #probe(script: string, path: string): Promise<boolean> {
    const key = `${script}\0${path}`;
    const running = this.#probes.get(key);
    if (running) return running;
    const child = spawn('/bin/sh', ['-c', script, 'probe', path], { cwd: '/', stdio: 'ignore' });
    child.unref();
    // A shell that cannot be started says nothing of the path.
    const exited = once(child, 'exit')
      .catch(() => undefined)
      .finally(() => this.#probes.delete(key));
    const answered = withDeadline(PROBE_MS, undefined, () => exited)
      // If it was this process that stalled, the child's exit is the next thing that it hears of.
      .catch(() => withDeadline(LAST_CHANCE_MS, undefined, () => exited))
      .then(
        () => true,
        () => {
          child.kill('SIGKILL');
          return false;
        },
      );
    this.#probes.set(key, answered);
    return answered;
  }
}
