import { randomBytes } from 'node:crypto';
import { mkdir, readdir, rm, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { pause, withDeadline } from '../../common/time.js';
import { errnoOf, uniqueSuffix, writeAtomically } from '../../pod-dir/files.js';
import { jsonOf, readFrames } from '../../pod-dir/control/frames.js';
import type { StatusMessage, StatusSubscriber } from '../../pod-dir/control/messages.js';
import { listen } from '../../pod-dir/control/secure-socket.js';

/** An executor rewrites its file this often, and one that has not for three times as long is dead. */
const WATCHER_RENEWAL_MS = 60_000;
const WATCHER_RETRY_MS = 1000;
/** Neither starting nor closing waits longer for a disk that hangs. */
const DISK_MS = 3000;

/** Where an executor takes statuses from runners. */
export interface WatchOptions {
  /**
   * This host as compute nodes reach it, and the only address listened on.
   * Default: its host name, listening on every address.
   */
  address?: string;
}

async function receive(socket: Duplex, onMessage: (message: StatusMessage) => void): Promise<void> {
  try {
    for await (const frame of readFrames(socket)) onMessage(jsonOf(frame));
    socket.end();
  } catch {
    socket.destroy();
  }
}

async function removeDeadWatchers(folder: string): Promise<void> {
  for (const path of (await readdir(folder)).map((name) => join(folder, name))) {
    if (Date.now() - (await stat(path)).mtimeMs > 3 * WATCHER_RENEWAL_MS) await rm(path, { force: true });
  }
}

const briefly = (work: () => Promise<unknown>): Promise<unknown> =>
  withDeadline(DISK_MS, undefined, work).catch(() => undefined);

/** Never makes the store itself, which would be made on the bare mount point of a disk that is away. */
async function announce(folder: string, file: string, watcher: StatusSubscriber): Promise<void> {
  await mkdir(folder, { mode: 0o700 }).catch((error: unknown) => {
    if (errnoOf(error) !== 'EEXIST') throw error;
  });
  await writeAtomically(file, JSON.stringify(watcher));
  await removeDeadWatchers(folder);
}

/** Listens for runners, and keeps a file in `folder` that tells them where. */
export async function listenForStatus(
  folder: string,
  { address }: WatchOptions,
  onMessage: (message: StatusMessage) => void,
): Promise<{ close(): Promise<void> }> {
  const key = randomBytes(32).toString('hex');
  const server = await listen(address, key, (socket) => void receive(socket, onMessage));
  const watcher: StatusSubscriber = { host: address ?? hostname(), port: server.port, key };
  const file = join(folder, `${uniqueSuffix()}.json`);
  const closed = new AbortController();
  const tryToAnnounce = (): Promise<boolean> =>
    announce(folder, file, watcher).then(
      () => true,
      () => false,
    );
  let announcing = tryToAnnounce();
  const keepAnnouncing = async (): Promise<void> => {
    for (;;) {
      // A failure, as on a full disk, only leaves statuses to polling until the next try.
      await pause((await announcing) ? WATCHER_RENEWAL_MS : WATCHER_RETRY_MS, closed.signal);
      if (closed.signal.aborted) return;
      announcing = tryToAnnounce();
    }
  };
  void keepAnnouncing();
  await briefly(() => announcing);
  return {
    async close() {
      closed.abort();
      server.close();
      await briefly(async () => {
        await announcing;
        await rm(file, { force: true });
      });
    },
  };
}
