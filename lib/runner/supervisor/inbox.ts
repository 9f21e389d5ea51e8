import { EventEmitter, once } from 'node:events';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { withDeadline } from '../../common/time.js';
import type { ResolvedPod } from '../../provider/index.js';
import { ifAbsent } from '../../pod-dir/files.js';
import { FILES, type StopRequest, readFresh, readResolved, updateFiles } from '../../pod-dir/format.js';

/** What the executor can ask for through the pod directory. */
export interface Recipient {
  /** Gets the present pod at every look, so that what failed is tried again. */
  update(pod: ResolvedPod): void;
  stop(graceSeconds: number): void;
  /** The directory has been removed. */
  abandon(): void;
}

/** Reads what the executor leaves in the pod directory. */
export class Inbox {
  readonly #directory: string;
  readonly #updates = new EventEmitter().setMaxListeners(0);
  #signature = '';
  #stopDeadline = Infinity;
  #absences = 0;
  #looking: Promise<void> = Promise.resolve();

  constructor(
    directory: string,
    public resolved: ResolvedPod,
  ) {
    this.#directory = directory;
  }

  /** Looks now, after any look that is under way. A directory that cannot be read is left for the next look. */
  check(recipient: Recipient): Promise<void> {
    this.#looking = this.#looking.then(() => this.#look(recipient)).catch(() => undefined);
    return this.#looking;
  }

  async nextUpdate(ms: number, signal: AbortSignal): Promise<void> {
    await withDeadline(ms, signal, (own) => once(this.#updates, 'update', { signal: own })).catch(() => undefined);
  }

  async #look(recipient: Recipient): Promise<void> {
    const stop = await readFresh<StopRequest>(this.#directory, FILES.stop);
    if (stop && stop.deadlineMs < this.#stopDeadline) {
      this.#stopDeadline = stop.deadlineMs;
      recipient.stop(stop.graceSeconds);
    }
    // Twice, because a shared file system may briefly deny that a file exists.
    this.#absences = (await stat(join(this.#directory, FILES.claim)).catch(ifAbsent)) ? 0 : this.#absences + 1;
    if (this.#absences > 1) recipient.abandon();
    if (this.#absences > 0) return;
    await this.#readUpdates();
    recipient.update(this.resolved);
  }

  async #readUpdates(): Promise<void> {
    const files = await Promise.all((await updateFiles(this.#directory)).map((path) => stat(path)));
    const signature = files.map(({ ino, mtimeMs, size }) => `${ino} ${mtimeMs} ${size}`).join();
    if (signature === this.#signature) return;
    this.resolved = (await readResolved(this.#directory)) ?? this.resolved;
    this.#signature = signature;
    this.#updates.emit('update');
  }
}
