import { join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { retry } from '../../common/retry.js';
import { writeAtomically } from '../../pod-dir/files.js';
import { FILES, type RunnerStatus } from '../../pod-dir/format.js';

/** Keeps the latest status until the pod directory holds it. */
export class StatusFile {
  readonly #path: string;
  readonly #removed: AbortSignal;
  #unsaved: RunnerStatus | undefined;
  #saving: Promise<void> | undefined;

  /** `removed` aborts once the directory is known to be gone for good. */
  constructor(directory: string, removed: AbortSignal) {
    this.#path = join(directory, FILES.status);
    this.#removed = removed;
  }

  get isBehind(): boolean {
    return this.#unsaved !== undefined;
  }

  /** Resolves once this status or a later one is written, or the directory is removed. It never rejects. */
  save(status: RunnerStatus): Promise<void> {
    this.#unsaved = status;
    this.#saving ??= this.#saveAll();
    return this.#saving;
  }

  async #saveAll(): Promise<void> {
    const onFailure = (error: unknown, failures: number): void => {
      if (failures === 1) console.error(`podferry: cannot write the pod's status yet: ${messageOf(error)}`);
    };
    const options = { firstMs: 200, maxMs: 1000, signal: this.#removed, onFailure };
    do await retry(() => this.#writeLatest(), options).catch(() => undefined);
    while (this.#unsaved && !this.#removed.aborted);
    this.#saving = undefined;
  }

  /** The last status is the only record of the exit codes, so it is synced. */
  async #writeLatest(): Promise<void> {
    const status = this.#unsaved;
    await writeAtomically(this.#path, JSON.stringify(status), { sync: status?.done });
    if (this.#unsaved === status) this.#unsaved = undefined;
  }
}
