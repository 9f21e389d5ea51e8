import { randomBytes } from 'node:crypto';
import { mkdir, readdir, rm, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { uniqueSuffix, writeAtomically } from '../../pod-dir/files.js';
import { jsonOf, readFrames } from '../../pod-dir/control/frames.js';
import type { StatusMessage, Watcher } from '../../pod-dir/control/messages.js';
import { listen } from '../../pod-dir/control/secure-socket.js';

/** An executor rewrites its file this often, and one that has not for three times as long is dead. */
const WATCHER_RENEWAL_MS = 60_000;

/** Where an executor takes statuses from runners. */
export interface WatchOptions {
  /** This host as compute nodes reach it, and the only address listened on. Default: its host name, listening on every address. */
  address?: string;
}

async function receive(socket: Duplex, onMessage: (message: StatusMessage) => void): Promise<void> {
  for await (const frame of readFrames(socket)) onMessage(jsonOf(frame));
}

async function removeDeadWatchers(folder: string): Promise<void> {
  for (const path of (await readdir(folder)).map((name) => join(folder, name))) {
    if (Date.now() - (await stat(path)).mtimeMs > 3 * WATCHER_RENEWAL_MS) await rm(path, { force: true });
  }
}

/** Listens for runners, and keeps a file in `folder` that tells them where. */
export async function listenForStatus(
  folder: string,
  { address }: WatchOptions,
  onMessage: (message: StatusMessage) => void,
): Promise<{ close(): Promise<void> }> {
  const key = randomBytes(32).toString('hex');
  const server = await listen(
    address,
    key,
    (socket) =>
      void receive(socket, onMessage).then(
        () => socket.end(),
        () => socket.destroy(),
      ),
  );
  const watcher: Watcher = { host: address ?? hostname(), port: server.port, key };
  const file = join(folder, `${uniqueSuffix()}.json`);
  // A failure, as on a full disk, only leaves statuses to polling until the next renewal.
  const announce = (): Promise<void> =>
    mkdir(folder, { recursive: true, mode: 0o700 })
      .then(() => writeAtomically(file, JSON.stringify(watcher)))
      .then(() => removeDeadWatchers(folder))
      .catch(() => undefined);
  let announced = announce();
  const timer = setInterval(() => void (announced = announce()), WATCHER_RENEWAL_MS);
  await announced;
  return {
    async close() {
      clearInterval(timer);
      server.close();
      await announced;
      await rm(file, { force: true });
    },
  };
}
