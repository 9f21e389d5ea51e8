import { run } from '../host/run.js';
import type { ToolSource } from './source.js';

/** Packages of conda-forge, in an environment of their own. */
export function fromConda(name: string, packages: string[]): ToolSource {
  return {
    entry: `${name}-conda`,
    title: `${packages.join(', ')} from conda-forge`,
    needs: ['micromamba', 'mamba', 'conda'],
    async install(dir, conda, signal) {
      await run(
        conda,
        ['create', '--yes', '--quiet', '--prefix', dir, '--override-channels', '--channel', 'conda-forge', ...packages],
        { signal },
      );
    },
  };
}
