import { execFile, type ExecFileOptions } from 'node:child_process';
import { basename } from 'node:path';

const MAX_OUTPUT_BYTES = 64 * 1024 * 1024;

/** The end of a program's output, where the cause of a failure usually is. */
export const lastLines = (text: string): string => text.trimEnd().split('\n').slice(-15).join('\n');

/** Runs a program to its end and gives its standard output. A failure quotes what it said. */
export function run(
  program: string,
  args: string[],
  options: ExecFileOptions & { input?: string } = {},
): Promise<string> {
  return new Promise((resolve, reject) => {
    const child = execFile(
      program,
      args,
      { maxBuffer: MAX_OUTPUT_BYTES, ...options, encoding: 'utf8' },
      (error, stdout, stderr) => {
        if (!error) resolve(stdout);
        else
          reject(
            new Error(`${basename(program)} failed: ${lastLines(stderr || stdout || error.message)}`, { cause: error }),
          );
      },
    );
    child.stdin?.on('error', () => undefined).end(options.input);
  });
}
