import { mkdtemp, stat, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { removeTree } from '../../pod-dir/remove-tree.js';
import { pathBeside, runProgram } from './program.js';
import { unpackSif } from './unpack-sif.js';

/** Runs Apptainer with these arguments in `folder`, and throws its error output. */
export type RunApptainer = (args: string[], folder: string, signal: AbortSignal) => Promise<void>;

// Left alone, mksquashfs takes a quarter of the machine's memory, and every core.
const MEMORY_LIMIT = '-mem 1G';
const LOGIN_NODE_LIMITS = `${MEMORY_LIMIT} -processors 2`;
const LIMITS_OPTION = '--mksquashfs-args';
/** Stands first on the PATH of a program that lacks that option, and runs the next mksquashfs on it. */
const LIMITING_SCRIPT = `#!/bin/sh\nPATH=$PODFERRY_PATH\nexec mksquashfs "$@" ${LOGIN_NODE_LIMITS}\n`;
/** A refusal of the command line. The usage that follows it may be all that is left of a long complaint. */
const UNKNOWN_OPTION = /unknown flag|--help' for more/;

/** Runs the program on this host, with a temporary folder that is removed however it ends. */
function runHere(program: string, tmpDirectory: string | undefined): RunApptainer {
  return async (args, folder, signal) => {
    const { HOME, LD_LIBRARY_PATH, APPTAINER_TMPDIR, SINGULARITY_TMPDIR } = process.env;
    const parent = tmpDirectory ?? (APPTAINER_TMPDIR || SINGULARITY_TMPDIR || tmpdir());
    // Apptainer finds its helpers through PATH.
    const helpers = pathBeside(program);
    const hasLimits = args.some((arg) => arg.startsWith(LIMITS_OPTION));
    if (!hasLimits) await writeFile(join(folder, 'mksquashfs'), LIMITING_SCRIPT, { mode: 0o700 });
    const temporary = await mkdtemp(join(parent, 'podferry-convert-'));
    const env = {
      HOME,
      LD_LIBRARY_PATH,
      PATH: hasLimits ? helpers : [folder, helpers].join(delimiter),
      PODFERRY_PATH: helpers,
      TMPDIR: temporary,
      APPTAINER_TMPDIR: temporary,
      SINGULARITY_TMPDIR: temporary,
    };
    await runProgram(program, args, { cwd: folder, env, signal }).finally(() => removeTree(temporary));
  };
}

/**
 * A container can change only files with the account's own user and group, and a project's folder hands down its group.
 * Where a quota forbids this, the pod is told when its container starts.
 */
async function giveToAccount(folder: string, signal: AbortSignal): Promise<void> {
  const run = { cwd: folder, env: { PATH: process.env.PATH }, signal };
  const owner = `${process.getuid?.()}:${process.getgid?.()}`;
  const isOwnGroup = (await stat(folder)).gid === process.getgid?.();
  if (!isOwnGroup) await runProgram('chown', ['-hR', owner, 'image'], run).catch(() => signal.throwIfAborted());
}

/** Builds images with whichever Apptainer or SingularityCE a site has. */
export class Converter {
  readonly #run: RunApptainer;
  readonly #limits: string;
  readonly #helperPath: string;
  /** Apptainer before 1.4 and SingularityCE do not, which shows at the first try. */
  #knowsLimitsOption = true;

  constructor(convert: string | RunApptainer, tmpDirectory: string | undefined) {
    const isHere = typeof convert === 'string';
    this.#run = isHere ? runHere(convert, tmpDirectory) : convert;
    this.#limits = isHere ? LOGIN_NODE_LIMITS : MEMORY_LIMIT;
    this.#helperPath = pathBeside(isHere ? convert : '');
  }

  /** Makes the folder `image` of a SIF file, always on this host. */
  async unpack(sif: string, folder: string, maxBytes: number, signal: AbortSignal): Promise<void> {
    await unpackSif(sif, folder, { path: this.#helperPath, maxBytes, signal });
    await giveToAccount(folder, signal);
  }

  /** Makes `image` in the folder, from a source that is named relative to it. */
  async build(source: string, format: 'sif' | 'directory', folder: string, signal: AbortSignal): Promise<void> {
    const build = (...options: string[]): Promise<void> =>
      this.#run(['build', '--disable-cache', ...options, 'image', source], folder, signal);
    if (format === 'directory') {
      await build('--sandbox');
      return giveToAccount(folder, signal);
    }
    if (!this.#knowsLimitsOption) return build();
    try {
      await build(`${LIMITS_OPTION}=${this.#limits}`);
    } catch (error) {
      if (!UNKNOWN_OPTION.test(messageOf(error))) throw error;
      this.#knowsLimitsOption = false;
      await build();
    }
  }
}
