import { readFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { pause } from '../../common/time.js';
import type { Controls } from '../link/runner-server.js';
import type { StatusSender } from '../link/status-sender.js';
import { errnoOf, writeAtomically } from '../store/files.js';
import { type Endpoint, FILES, type RunnerStatus, WATCHERS } from '../store/format.js';

/** How an ended pod waits for room to record its result. */
const LAST_WRITE = { everyMs: 1000, tries: 600 };

/** Gets statuses to the executor: into the pod directory, and over the network. The network code is loaded only when first needed. */
export class Publisher {
  #sender: Promise<StatusSender> | undefined;
  #server: Promise<{ port: number; close(): Promise<void> }> | undefined;
  #unsaved: RunnerStatus | undefined;

  constructor(private readonly directory: string) {}

  /** Never rejects: a status that cannot be written is still sent, and written by a later `retry`. */
  async publish(status: RunnerStatus): Promise<void> {
    const saved = await this.#save(status);
    this.#sender ??= import('../link/status-sender.js').then(({ StatusSender }) => new StatusSender(join(dirname(this.directory), WATCHERS)));
    await this.#sender.then((sender) => sender.send({ uid: basename(this.directory), status, saved })).catch(() => undefined);
  }

  get isBehind(): boolean {
    return this.#unsaved !== undefined;
  }

  /** Opens the runner's port. */
  async listen(host: string, controls: Controls): Promise<Endpoint> {
    this.#server = Promise.all([import('../link/runner-server.js'), readFile(join(this.directory, FILES.key), 'utf8')])
      .then(([{ serveRunner }, key]) => serveRunner(host, key, controls));
    return { host, port: (await this.#server).port };
  }

  /** The last status is the only record of the exit codes, so a full disk is given time. False means that it never got there. */
  async close(): Promise<boolean> {
    for (let tries = 0; this.#unsaved && tries < LAST_WRITE.tries; tries++) {
      await pause(LAST_WRITE.everyMs);
      await this.publish(this.#unsaved);
    }
    await Promise.allSettled([this.#sender?.then((sender) => sender.close()), this.#server?.then((server) => server.close())]);
    return !this.isBehind;
  }

  async #save(status: RunnerStatus): Promise<boolean> {
    try {
      await writeAtomically(join(this.directory, FILES.status), JSON.stringify(status));
      this.#unsaved = undefined;
    } catch (error) {
      if (!this.#unsaved) console.error(`podferry: cannot write the pod's status: ${messageOf(error)}`);
      // Nobody is left to read the status of a pod whose directory is removed.
      this.#unsaved = errnoOf(error) === 'ENOENT' ? undefined : status;
    }
    return !this.isBehind;
  }
}
