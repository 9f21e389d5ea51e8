import { readFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { pause } from '../../common/time.js';
import { FILES, type RunnerStatus, WATCHERS } from '../../pod-dir/format.js';
import type { Cause } from '../../provider/index.js';
import { type Controls, type RunnerServer, serveRunner } from '../control/runner-server.js';
import { StatusSender } from '../control/status-sender.js';
import { StatusFile } from './status-file.js';
import { waitAtMost } from './waiting.js';

/** A status that the disk has not taken by then is sent ahead of it. */
const SAVE_MS = 1000;
/** Until the disk takes it, it is sent again, for an executor that has started since. */
const RESEND_MS = 2000;
/** After a burst, as from containers that keep restarting, changes are gathered into one status a second. */
const PACE = { burst: 20, everyMs: 1000 };

/** Gets statuses to the executor: into the pod directory, and over the network. Neither way waits for the other. */
export class Publisher {
  readonly #directory: string;
  readonly #file: StatusFile;
  readonly #sender: StatusSender;
  #server: Promise<RunnerServer | undefined> | undefined;
  #onReachable: (() => void) | undefined;
  #latest: RunnerStatus | undefined;
  #saving: Promise<void> | undefined;
  #catchingUp: Promise<void> | undefined;
  /** When the statuses so far would all have gone out at the steady pace. */
  #pacedUntilMs = 0;

  /** `removed` aborts once the directory is known to be gone for good. */
  constructor(directory: string, removed: AbortSignal) {
    this.#directory = directory;
    this.#file = new StatusFile(directory, removed);
    this.#sender = new StatusSender(join(dirname(directory), WATCHERS));
  }

  /** Resolves when the next status may follow. It never rejects. */
  async publish(report: RunnerStatus): Promise<void> {
    const server = report.done ? undefined : await this.#server;
    const status = { ...report, endpoint: server?.endpoint };
    const saving = this.#file.save(status);
    this.#saving = saving;
    this.#latest = status;
    if (!this.#catchingUp) await waitAtMost(SAVE_MS, saving);
    if (this.#file.isBehind) this.#catchingUp ??= this.#resendUntil(saving);
    await this.#sendLatest();
    if (server) {
      this.#onReachable?.();
      this.#onReachable = undefined;
    }
    if (!status.done) await this.#keepPace();
  }

  /** Says why the runner has not claimed the pod yet. Revision 0 tells the executor that nothing has run. */
  async announceWait(host: string, waiting: Cause): Promise<void> {
    const status = { revision: 0, done: false, containers: [], host, waiting };
    await this.#sender.send({ uid: basename(this.#directory), status, saved: false });
  }

  /** Opens the runner's port. Statuses wait for it, so that a container shown as running can be entered. */
  async listen(host: string, controls: Controls): Promise<void> {
    const server = readFile(join(this.#directory, FILES.key), 'utf8').then((key) => serveRunner(host, key, controls));
    this.#server = server.catch(() => undefined);
    // For what the executor wrote while it had no port to call.
    this.#onReachable = () => void controls.refresh();
    await server;
  }

  /** Waits until the last status is written or the directory is removed, however long that takes. */
  async close(): Promise<void> {
    await Promise.all([this.#saving, this.#catchingUp]);
    const server = await this.#server;
    await Promise.all([this.#sender.close(), server?.close()]);
  }

  async #sendLatest(): Promise<void> {
    if (!this.#latest) return;
    await this.#sender.send({ uid: basename(this.#directory), status: this.#latest, saved: !this.#file.isBehind });
  }

  async #resendUntil(saving: Promise<void>): Promise<void> {
    const timer = setInterval(() => void this.#sendLatest(), RESEND_MS);
    await saving;
    clearInterval(timer);
    this.#catchingUp = undefined;
    await this.#sendLatest();
  }

  async #keepPace(): Promise<void> {
    const now = performance.now();
    this.#pacedUntilMs = Math.max(this.#pacedUntilMs, now) + PACE.everyMs;
    const earlyMs = this.#pacedUntilMs - now - PACE.burst * PACE.everyMs;
    if (earlyMs > 0) await pause(earlyMs);
  }
}
