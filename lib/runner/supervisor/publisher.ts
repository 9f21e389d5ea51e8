import { readFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { pause } from '../../common/time.js';
import type { Controls, RunnerServer } from '../control/runner-server.js';
import type { StatusSender } from '../control/status-sender.js';
import { errnoOf, writeAtomically } from '../../pod-dir/files.js';
import { FILES, type RunnerStatus, WATCHERS } from '../../pod-dir/format.js';

/** How an ended pod waits for room to record its result. */
const LAST_WRITE = { everyMs: 1000, tries: 600 };

/** Gets statuses to the executor: into the pod directory, and over the network. The network code is loaded only when first needed. */
export class Publisher {
  readonly #directory: string;
  #sender: Promise<StatusSender> | undefined;
  #server: Promise<RunnerServer | undefined> | undefined;
  #onReachable: (() => void) | undefined;
  #unsaved: RunnerStatus | undefined;

  constructor(directory: string) {
    this.#directory = directory;
  }

  /** Never rejects: a status that cannot be written is still sent, and `isBehind` asks for another. */
  async publish(report: RunnerStatus): Promise<void> {
    const status = { ...report, endpoint: report.done ? undefined : (await this.#server)?.endpoint };
    const saved = await this.#save(status);
    this.#sender ??= import('../control/status-sender.js').then(
      ({ StatusSender }) => new StatusSender(join(dirname(this.#directory), WATCHERS)),
    );
    await (await this.#sender).send({ uid: basename(this.#directory), status, saved });
    if (status.endpoint) this.#onReachable?.();
    this.#onReachable = undefined;
  }

  get isBehind(): boolean {
    return this.#unsaved !== undefined;
  }

  /** Opens the runner's port after a delay. Statuses wait for it, so that a container shown as running can be entered. */
  async listen(host: string, controls: Controls, delayMs: number): Promise<void> {
    const server = pause(delayMs)
      .then(() =>
        Promise.all([import('../control/runner-server.js'), readFile(join(this.#directory, FILES.key), 'utf8')]),
      )
      .then(([{ serveRunner }, key]) => serveRunner(host, key, controls));
    this.#server = server.catch(() => undefined);
    // For what the executor wrote while it had no port to call.
    this.#onReachable = () => void controls.refresh();
    await server;
  }

  /** The last status is the only record of the exit codes, so a full disk is given time. False means that it never got there. */
  async close(): Promise<boolean> {
    for (let tries = 0; this.#unsaved && tries < LAST_WRITE.tries; tries++) {
      await pause(LAST_WRITE.everyMs);
      await this.publish(this.#unsaved);
    }
    await Promise.all([
      this.#sender?.then((sender) => sender.close()),
      this.#server?.then((server) => server?.close()),
    ]);
    return !this.isBehind;
  }

  async #save(status: RunnerStatus): Promise<boolean> {
    try {
      await writeAtomically(join(this.#directory, FILES.status), JSON.stringify(status));
      this.#unsaved = undefined;
    } catch (error) {
      // Nobody is left to read the status of a pod whose directory is removed.
      const isWanted = errnoOf(error) !== 'ENOENT';
      if (isWanted && !this.#unsaved) console.error(`podferry: cannot write the pod's status: ${messageOf(error)}`);
      this.#unsaved = isWanted ? status : undefined;
    }
    return !this.isBehind;
  }
}
