import { execFile } from 'node:child_process';
import { delimiter, dirname } from 'node:path';

/** mksquashfs would take every core of a shared host. */
const CORES = 2;
const ERROR_CHARACTERS = 1500;

/** Runs `apptainer build` on this host. */
export function convertHere(program: string, args: string[], folder: string, signal: AbortSignal): Promise<void> {
  // Apptainer finds its helpers through PATH.
  const PATH = [...(program.includes('/') ? [dirname(program)] : []), process.env.PATH].join(delimiter);
  const { HOME, LD_LIBRARY_PATH, TMPDIR, APPTAINER_TMPDIR } = process.env;
  const gentle = args.includes('--sandbox') ? args : args.toSpliced(1, 0, `--mksquashfs-args=-processors ${CORES}`);
  const options = {
    cwd: folder,
    signal,
    env: { PATH, HOME, LD_LIBRARY_PATH, TMPDIR, APPTAINER_TMPDIR },
    maxBuffer: 2 ** 26,
  };
  return new Promise(
    (resolve, reject) =>
      void execFile(program, gentle, options, (error, _output, errors) =>
        error ? reject(new Error(errors.trim().slice(-ERROR_CHARACTERS) || error.message)) : resolve(),
      ),
  );
}
