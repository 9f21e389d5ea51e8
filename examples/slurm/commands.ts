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

/**
 * What Slurm's commands, and so the jobs, get of the executor's environment. SBATCH_* and SQUEUE_* would change what
 * they do.
 */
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

/** A program ran and failed. */
export class CommandError extends Error {
  /** `lines` are the end of its output and then of its errors. `exitCode` is null if a signal ended it. */
  constructor(
    readonly lines: string[],
    readonly exitCode: number | null,
  ) {
    super(lines.join('; '));
  }
}

/** Without the rules that a site's banner is drawn with. */
const linesOf = (text: string): string[] =>
  text
    .slice(-ERROR_CHARACTERS)
    .split('\n')
    .map((line) => line.trim())
    .filter((line) => /[\p{L}\d]/u.test(line));

export function programOf(command: SlurmCommand, settings: Settings): string {
  return settings.commands[command] ?? (settings.slurmBin === undefined ? command : join(settings.slurmBin, command));
}

function environmentOf({ commandEnv, slurmConf }: Settings): NodeJS.ProcessEnv {
  const inherited = Object.fromEntries([...INHERITED, ...commandEnv].map((name) => [name, process.env[name]]));
  return { ...inherited, SLURM_CONF: slurmConf ?? inherited.SLURM_CONF };
}

/** Runs a program, with no shell, and gives its output. */
export async function run(program: string, args: string[], settings: Settings, options: RunOptions): Promise<string> {
  const { signal, input, giveUpOn } = options;
  const child = spawn(program, args, { cwd: '/', signal, env: { ...environmentOf(settings), ...options.env } });
  let output = '';
  let errors = '';
  child.stdin.on('error', () => undefined).end(input);
  child.stdout.setEncoding('utf8').on('data', (text: string) => {
    output += text;
  });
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

  const lines = [...linesOf(output), ...linesOf(errors)];
  const ending = `${basename(program)} ended with ${killedBy ?? `exit code ${exitCode}`}`;
  throw new CommandError(lines.length > 0 ? lines : [ending], exitCode);
}

/** Runs one of Slurm's commands, for the site's cluster. */
export function runSlurm(
  command: SlurmCommand,
  args: string[],
  settings: Settings,
  options: RunOptions,
): Promise<string> {
  const cluster = settings.cluster === undefined ? [] : [`--clusters=${settings.cluster}`];
  return run(programOf(command, settings), [...cluster, ...args], settings, options);
}
