import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { readJson } from '../../pod-dir/files.js';
import { jsonFrame } from '../../pod-dir/control/frames.js';
import type { StatusMessage, Watcher } from '../../pod-dir/control/messages.js';
import { dial } from '../../pod-dir/control/secure-socket.js';

/** A quiet pod holds no connection, so an executor's sockets do not grow with its pods. */
const IDLE_MS = 2000;
const REDIAL_MS = 1000;
/** How long an ending runner waits for executors to take its last status. */
const FAREWELL_MS = 1000;

/** Sends statuses to every executor that has left its address in a folder. One that misses them finds them by polling. */
export class StatusSender {
  readonly #folder: string;
  /** By the name of the executor's file. */
  readonly #connections = new Map<string, Promise<Duplex | undefined>>();

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Never waits for an executor. */
  async send(message: StatusMessage): Promise<void> {
    const data = jsonFrame(message);
    for (const name of await readdir(this.#folder).catch(() => [])) {
      if (name.endsWith('.json')) void this.#connection(name).then((socket) => socket?.write(data));
    }
  }

  async close(): Promise<void> {
    const closed = [...this.#connections.values()].map(async (connection) => {
      const socket = await connection;
      if (socket) await new Promise((resolve) => socket.end(() => resolve(undefined)));
    });
    await Promise.race([Promise.all(closed), new Promise((resolve) => setTimeout(resolve, FAREWELL_MS).unref())]);
  }

  #connection(name: string): Promise<Duplex | undefined> {
    const connection = this.#connections.get(name) ?? this.#connect(name);
    this.#connections.set(name, connection);
    return connection;
  }

  async #connect(name: string): Promise<Duplex | undefined> {
    const forget = (): void => void this.#connections.delete(name);
    try {
      const watcher = (await readJson<Watcher>(join(this.#folder, name))) as Watcher;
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
