import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { jsonFrame } from '../../pod-dir/control/frames.js';
import type { StatusMessage, StatusSubscriber } from '../../pod-dir/control/messages.js';
import { dial } from '../../pod-dir/control/secure-socket.js';
import { readJson } from '../../pod-dir/files.js';
import { waitAtMost } from '../supervisor/waiting.js';

/** A quiet pod holds no connection, so an executor's sockets do not grow with its pods. */
const IDLE_MS = 2000;
const REDIAL_MS = 1000;
/** A status waits so long for the folder of executors to be read. */
const LOOK_MS = 1000;
/** How long an ending runner waits for executors to take its last status. */
const FAREWELL_MS = 1000;

/** Sends statuses to every executor that has left its address in a folder. One that misses some polls for them. */
export class StatusSender {
  readonly #folder: string;
  /** By the name of the executor's file. They are remembered for when the folder is away. */
  #watchers = new Map<string, StatusSubscriber>();
  #looking: Promise<void> | undefined;
  readonly #connections = new Map<string, Promise<Duplex | undefined>>();

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Never waits for an executor. */
  async send(message: StatusMessage): Promise<void> {
    const data = jsonFrame(message);
    this.#looking ??= this.#findWatchers().finally(() => {
      this.#looking = undefined;
    });
    await waitAtMost(LOOK_MS, this.#looking);
    for (const [name, watcher] of this.#watchers) {
      const connection = this.#connections.get(name) ?? this.#connect(name, watcher);
      this.#connections.set(name, connection);
      void connection.then((socket) => socket?.write(data));
    }
  }

  async close(): Promise<void> {
    const closed = [...this.#connections.values()].map(async (connection) => {
      const socket = await connection;
      if (socket) await new Promise((resolve) => socket.end(() => resolve(undefined)));
    });
    await waitAtMost(FAREWELL_MS, Promise.all(closed));
  }

  async #findWatchers(): Promise<void> {
    const found = new Map<string, StatusSubscriber>();
    for (const name of (await readdir(this.#folder)).filter((each) => each.endsWith('.json'))) {
      const known = this.#watchers.get(name);
      const watcher = known ?? (await readJson<StatusSubscriber>(join(this.#folder, name)).catch(() => undefined));
      if (watcher) found.set(name, watcher);
    }
    this.#watchers = found;
  }

  async #connect(name: string, watcher: StatusSubscriber): Promise<Duplex | undefined> {
    const forget = (): void => void this.#connections.delete(name);
    try {
      const socket = await dial(watcher, watcher.key);
      const hangUp = (): void => {
        forget();
        socket.off('close', forget).destroy();
      };
      return socket.setTimeout(IDLE_MS, hangUp).once('end', hangUp).once('close', forget).resume();
    } catch {
      setTimeout(forget, REDIAL_MS).unref();
      return undefined;
    }
  }
}
