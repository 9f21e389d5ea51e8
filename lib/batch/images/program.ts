import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { delimiter, dirname } from 'node:path';
import { createInterface } from 'node:readline';

/** Of the start of a program's complaints, and of their end: either can hold the cause. */
const ERROR_CHARACTERS = 750;

export interface ProgramRun {
  cwd: string;
  env: NodeJS.ProcessEnv;
  signal: AbortSignal;
  /** Gets each line of the output. Throwing ends the program. */
  onLine?: (line: string) => void;
}

/** This process's PATH, after the folder of a program that brings its own helpers. */
export function pathBeside(program: string): string {
  return [...(program.includes('/') ? [dirname(program)] : []), process.env.PATH].join(delimiter);
}

/** Runs a program to its end, and throws its error output if it fails. */
export async function runProgram(program: string, args: string[], run: ProgramRun): Promise<void> {
  const { cwd, env, signal, onLine } = run;
  signal.throwIfAborted();
  // In a process group of its own, so that an abort reaches its helpers too.
  const child = spawn(program, args, { cwd, env, detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
  const kill = (): void => {
    if (child.pid && child.exitCode === null && child.signalCode === null) process.kill(-child.pid, 'SIGKILL');
  };
  let errors = '';
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    errors += text;
    if (errors.length <= 2 * ERROR_CHARACTERS) return;
    errors = `${errors.slice(0, ERROR_CHARACTERS)} ... ${errors.slice(-ERROR_CHARACTERS)}`;
  });
  let refusal: Error | undefined;
  createInterface({ input: child.stdout }).on('line', (line) => {
    try {
      if (!refusal) onLine?.(line);
    } catch (error) {
      refusal = error as Error;
      kill();
    }
  });
  signal.addEventListener('abort', kill);
  await once(child, 'close').finally(() => signal.removeEventListener('abort', kill));
  if (refusal) throw refusal;
  if (child.exitCode === 0) return;
  throw new Error(`${program} ended with ${child.signalCode ?? `code ${child.exitCode}`}: ${errors.trim()}`);
}
