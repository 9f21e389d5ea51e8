import { createHash } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { ifAbsent, makeFolder, writeAtomically } from '../../pod-dir/files.js';

/** The runner of this install. */
export const INSTALLED_RUNNER = fileURLToPath(new URL('../../runner/runner.cjs', import.meta.url));

/** Keeps a copy of the runner in a store, so that a queued job needs nothing of the install that submitted it. */
export class RunnerCopy {
  readonly #store: string;
  #bundle: { bytes: Buffer; hash: string } | undefined;

  constructor(store: string) {
    this.#store = store;
  }

  /** Gives the copy's path. It is made again if a purge took it. */
  async ensure(): Promise<string> {
    if (!this.#bundle) {
      const bytes = await readFile(INSTALLED_RUNNER);
      this.#bundle = { bytes, hash: createHash('sha256').update(bytes).digest('hex').slice(0, 16) };
    }
    const { bytes, hash } = this.#bundle;
    const folder = join(this.#store, '.runners', hash);
    const path = join(folder, 'runner.cjs');
    const found = await stat(path).catch(ifAbsent);
    if (found?.size === bytes.length) return path;
    await makeFolder(dirname(folder));
    await makeFolder(folder);
    await writeAtomically(path, bytes, { sync: true });
    return path;
  }
}
