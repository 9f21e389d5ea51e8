import { type ChildProcess, spawn } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { messageOf } from '../../common/logger.js';
import { pause } from '../../common/time.js';
import { lastLines } from './run.js';

const READY_LIMIT_MS = 180_000;
const POLL_MS = 100;
const STOP_GRACE_MS = 10_000;

export interface DaemonOptions {
  name: string;
  program: string;
  args: string[];
  cwd: string;
  logFile: string;
  /** Laid over this process's own. */
  env?: NodeJS.ProcessEnv;
}

/**
 * A long-running program in a process group of its own, so that Ctrl-C reaches only the process that stops things in
 * order.
 */
export class Daemon {
  readonly #child: ChildProcess;
  readonly #options: DaemonOptions;
  /** Says how it ended. */
  readonly ended: Promise<string>;
  #ending: string | undefined;

  private constructor(child: ChildProcess, options: DaemonOptions) {
    this.#child = child;
    this.#options = options;
    this.ended = new Promise<string>((resolve) => {
      child.on('error', (error) => resolve(error.message));
      child.on('exit', (code, signal) => resolve(signal ?? `exit code ${code}`));
    }).then((ending) => {
      this.#ending = ending;
      return ending;
    });
  }

  static start(options: DaemonOptions): Daemon {
    const { program, args, cwd, env, logFile } = options;
    const log = openSync(logFile, 'a', 0o600);
    try {
      return new Daemon(
        spawn(program, args, { cwd, env: { ...process.env, ...env }, detached: true, stdio: ['ignore', log, log] }),
        options,
      );
    } finally {
      closeSync(log);
    }
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  /**
   * Asks until the answer is truthy; an error counts as "not yet". Fails with the end of the log if the program ends or
   * takes too long.
   */
  async until(isReady: () => unknown, signal?: AbortSignal): Promise<void> {
    const deadline = Date.now() + READY_LIMIT_MS;
    let lastError = '';
    while (this.#ending === undefined && Date.now() < deadline) {
      signal?.throwIfAborted();
      try {
        if (await isReady()) return;
      } catch (error) {
        lastError = ` (${messageOf(error)})`;
      }
      await pause(POLL_MS, signal);
    }
    const { name, logFile } = this.#options;
    const what =
      this.#ending === undefined
        ? `was not ready within ${READY_LIMIT_MS / 1000} s${lastError}`
        : `ended with ${this.#ending}`;
    throw new Error(`${name} ${what}. Its log ends:\n${lastLines(readFileSync(logFile, 'utf8'))}`);
  }

  /** Sends the signal, and SIGKILL if that does not end it. */
  async stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<void> {
    this.#child.kill(signal);
    const timer = setTimeout(() => this.#child.kill('SIGKILL'), STOP_GRACE_MS);
    await this.ended;
    clearTimeout(timer);
  }
}
