import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { basename, join } from 'node:path';
import type { Settings } from './options.js';

type SlurmCommand = keyof Settings['commands'];

interface RunOptions {
  signal: AbortSignal;
  env?: NodeJS.ProcessEnv;
  input?: string;
  /** Ends the program when its error output matches, for one that would go on trying by itself. */
  giveUpOn?: RegExp;
}

/** A program ran and failed. */
export class CommandError extends Error {
  /** `exitCode` is null if a signal ended it. */
  constructor(
    message: string,
    readonly exitCode: number | null,
  ) {
    super(message);
  }
}

/** All that Slurm's commands, and so the jobs, get of the executor's environment. SBATCH_* and SQUEUE_* would change what they do. */
const INHERITED = [
  'PATH',
  'LD_LIBRARY_PATH',
  'HOME',
  'USER',
  'LOGNAME',
  'SLURM_CONF',
  'SLURM_CONF_SERVER',
  'KRB5CCNAME',
];
const ERROR_CHARACTERS = 1500;

export function programOf(command: SlurmCommand, settings: Settings): string {
  return settings.commands[command] ?? (settings.slurmBin === undefined ? command : join(settings.slurmBin, command));
}

/** Runs a program, with no shell, and gives its output. */
export async function run(program: string, args: string[], settings: Settings, options: RunOptions): Promise<string> {
  const { signal, input, giveUpOn } = options;
  const inherited = Object.fromEntries(INHERITED.map((name) => [name, process.env[name]]));
  const child = spawn(program, args, {
    cwd: '/',
    signal,
    env: { ...inherited, SLURM_CONF: settings.slurmConf ?? inherited.SLURM_CONF, ...options.env },
  });
  let output = '';
  let errors = '';
  child.stdin.on('error', () => undefined).end(input);
  child.stdout.setEncoding('utf8').on('data', (text: string) => (output += text));
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    errors = (errors + text).slice(-ERROR_CHARACTERS);
    if (giveUpOn?.test(errors)) child.kill();
  });
  const [exitCode, killedBy] = (await once(child, 'close').catch((error: Error) => {
    // A wrapper script's children may keep these open.
    for (const stream of child.stdio) stream?.destroy();
    throw new Error(`cannot run ${program}: ${error.message}`);
  })) as [number | null, string | null];
  if (exitCode === 0) return output;
  throw new CommandError(
    errors.trim().replace(/\s*\n\s*/g, '; ') ||
      `${basename(program)} ended with ${killedBy ?? `exit code ${exitCode}`}`,
    exitCode,
  );
}

export function runSlurm(
  command: SlurmCommand,
  args: string[],
  settings: Settings,
  options: RunOptions,
): Promise<string> {
  return run(programOf(command, settings), args, settings, options);
}
