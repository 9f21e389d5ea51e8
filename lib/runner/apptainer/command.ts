import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { dirname, isAbsolute, join } from 'node:path';
import { uniqueSuffix } from '../../pod-dir/files.js';
import type { ApptainerPlan } from '../../pod-dir/plan.js';
import { placesOf } from '../process/command-line.js';
import type { Command } from '../process/spawn.js';

/** The parts of a run's folder that Apptainer is given. */
export const RUN_FOLDER = {
  stage: 'stage',
  scripts: 'scripts',
  empty: 'empty',
  overlay: 'stage/overlay',
  tmp: 'stage/tmp',
};
/** Where the container has the stage while it is being set up. No image can have a link of this name ready. */
export const STAGE = `/.podferry-${uniqueSuffix()}`;

const OPTIONS = [
  '--contain',
  '--cleanenv',
  '--pwd=/',
  '--no-mount=tmp,home,cwd,hostfs,bind-paths',
  `--bind=${RUN_FOLDER.stage}:${STAGE}`,
  `--bind=${RUN_FOLDER.scripts}:/.singularity.d/env`,
  // Apptainer makes /dev in an image that lacks it only for the sake of a mount.
  `--bind=${RUN_FOLDER.empty}:/dev/shm`,
];

/** Without privilege a SIF is mounted through FUSE. Where that is closed to users, it has to be unpacked. */
function mustUnpack(image: string): boolean {
  try {
    accessSync('/dev/fuse', constants.R_OK | constants.W_OK);
    return false;
  } catch {
    return statSync(image).isFile();
  }
}

/**
 * The job's env, less what would have Apptainer mount or set more than the pod asked for.
 * Settings that not every release knows go here and not on the command line, under SingularityCE's names too.
 */
function envFor(program: string, folder: string, image: string): NodeJS.ProcessEnv {
  const isKept = ([name]: [string, unknown]): boolean => !/^(APPTAINER|SINGULARITY)(ENV_|_BIND|_MOUNT)/.test(name);
  const PATH = [...(isAbsolute(program) ? [dirname(program)] : []), process.env.PATH].join(':');
  const settings = {
    TMPDIR: join(folder, RUN_FOLDER.tmp),
    NO_EVAL: '1',
    ...(mustUnpack(image) && { UNSQUASH: '1' }),
    ...(process.env.APPTAINER_NV && { NV: process.env.APPTAINER_NV }),
    ...(process.env.APPTAINER_ROCM && { ROCM: process.env.APPTAINER_ROCM }),
  };
  const named = ['APPTAINER', 'SINGULARITY'].flatMap((prefix) =>
    Object.entries(settings).map(([name, value]) => [`${prefix}_${name}`, value] as const),
  );
  return { ...Object.fromEntries(Object.entries(process.env).filter(isKept)), PATH, ...Object.fromEntries(named) };
}

/** The command that has Apptainer mount an image, to be run in the run's folder. Its first word is a path. */
export function apptainerCommand(folder: string, plan: ApptainerPlan, image: string, writable: boolean): Command {
  const { program = 'apptainer', options = [] } = plan;
  const path = placesOf(program, process.env.PATH ?? '', process.cwd()).find((place) => existsSync(place));
  if (path === undefined) throw new Error(`the compute node lacks ${program}: set the option apptainer to its path`);
  const overlay = writable ? ['--overlay', RUN_FOLDER.overlay] : [];
  // Apptainer is stopped before it gets to this command, which could only fail.
  const argv = [path, '--silent', 'exec', ...OPTIONS, ...overlay, ...options, image, `${STAGE}/not-set-up`];
  return { argv, env: envFor(program, folder, image) };
}
