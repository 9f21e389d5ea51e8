import { join } from 'node:path';
import { KEPT_RUNS } from '../../pod-dir/logs/format.js';
import { LogWriter } from '../../pod-dir/logs/writer.js';

const DEFAULT_ROTATE_BYTES = 10 * 1024 * 1024;
/** The output that a pod's containers together may have waiting for the disk. */
const POD_BUFFER_BYTES = 8 * 1024 * 1024;

/** The logs of all runs of a pod's containers. */
export class PodLogs {
  readonly #folder: string;
  readonly #bufferBytes: number;
  readonly #rotateBytes: number;
  /** By container: the writers of the runs whose logs are kept, oldest first. */
  readonly #writers = new Map<string, LogWriter[]>();

  constructor(folder: string, containers: number, rotateBytes = DEFAULT_ROTATE_BYTES) {
    this.#folder = folder;
    this.#bufferBytes = POD_BUFFER_BYTES / containers;
    this.#rotateBytes = rotateBytes;
  }

  folderOf(container: string): string {
    return join(this.#folder, container);
  }

  /** What counts as a container's use of storage. A kubelet compresses older files, so they are left out. */
  bytesOf(container: string): number {
    return this.#writers.get(container)?.at(-1)?.size ?? 0;
  }

  /** Begins the log of a run. */
  async open(container: string, attempt: number, onTrouble: (message: string) => void): Promise<LogWriter> {
    const sizes = { bufferBytes: this.#bufferBytes, rotateBytes: this.#rotateBytes };
    const writer = new LogWriter({ folder: this.folderOf(container), attempt, ...sizes, onTrouble });
    const writers = [...(this.#writers.get(container) ?? []), writer];
    if (writers.length > KEPT_RUNS) writers.shift()?.abandon();
    this.#writers.set(container, writers);
    await writer.open();
    return writer;
  }

  /** Resolves once all output is on the disk, however long that takes. */
  async synced(): Promise<void> {
    await Promise.all([...this.#writers.values()].flat().map((writer) => writer.synced()));
  }
}
