import { join } from 'node:path';
import { fromConda } from '#lib/testing/tools/conda.js';
import { install } from '#lib/testing/tools/index.js';

/** Container runtimes that sites have in place of a current Apptainer, as conda-forge names them. */
export const OTHER_RUNTIMES = ['apptainer=1.3.6', 'singularityce=3.9.5'];

/** The path of its program, which is installed into the cache if need be. */
export async function findRuntime(spec) {
  const folder = await install(fromConda(spec.replace('=', '-'), [spec]));
  return join(folder, 'bin', spec.startsWith('apptainer') ? 'apptainer' : 'singularity');
}
