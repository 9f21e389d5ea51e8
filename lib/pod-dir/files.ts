import { constants } from 'node:fs';
import { link, mkdir, open, opendir, readFile, rename, unlink } from 'node:fs/promises';
import { dirname } from 'node:path';

/** Without O_NONBLOCK, a named pipe in a file's place would keep one of Node's few threads for ever. */
export const READ_AT_ONCE = constants.O_RDONLY | constants.O_NONBLOCK;

/** The code of a failed system call, such as `ENOENT`. */
export const errnoOf = (error: unknown): string | undefined => (error as NodeJS.ErrnoException | undefined)?.code;

/** Node 20 has no name for the error of a quota that is used up. */
const EDQUOT = -122;

/** Whether a call failed for want of room. */
export function isDiskFull(error: unknown): boolean {
  const { code = '', errno } = (error ?? {}) as NodeJS.ErrnoException;
  return ['ENOSPC', 'EDQUOT', 'EFBIG'].includes(code) || errno === EDQUOT;
}

/**
 * For `catch`: an absent file gives `undefined`, and every other failure stays one.
 * A mount that is away looks the same, so ask `marker.ts` before acting on an absence.
 */
export function ifAbsent(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT') throw error;
  return undefined;
}

/** A file that can be read, but does not hold what it should. A host that dies can leave one. */
export class DamagedFileError extends Error {
  override readonly name = 'DamagedFileError';
}

/** For `catch`, where a damaged file is as good as none. */
export function ifDamaged(error: unknown): undefined {
  if (!(error instanceof DamagedFileError)) throw error;
  return undefined;
}

/** Tells apart the files of writers that race. It is not a secret. */
export const uniqueSuffix = (): string => Math.random().toString(36).slice(2, 12);

/** How a file is written. */
export interface WriteOptions {
  /** Have it on the disk before the call returns, so that it outlives this host. Default false. */
  sync?: boolean;
}

/** Makes a private file, which must not exist yet. */
export async function writeNew(path: string, data: string | Uint8Array, { sync }: WriteOptions = {}): Promise<void> {
  const file = await open(path, 'wx', 0o600);
  try {
    await file.writeFile(data);
    if (sync) await file.datasync();
  } finally {
    await file.close();
  }
}

/** Makes a private folder unless it exists. It never makes the parent, which may be a store that is away. */
export async function makeFolder(path: string): Promise<void> {
  await mkdir(path, { mode: 0o700 }).catch((error: unknown) => {
    if (errnoOf(error) !== 'EEXIST') throw error;
  });
}

/** Has the names in a folder on the disk. Some network file systems refuse this, having done it already. */
export async function syncFolder(path: string): Promise<void> {
  const folder = await open(path).catch(() => undefined);
  await folder?.sync().catch(() => undefined);
  await folder?.close();
}

// write-file-atomic does not suit a shared disk: it names drafts by process id, which hosts share, and it publishes
// what a short write left on a full disk.
async function throughDraft(
  path: string,
  data: string | Uint8Array,
  options: WriteOptions,
  publish: (draft: string, path: string) => Promise<void>,
): Promise<void> {
  const draft = `${path}.${uniqueSuffix()}.tmp`;
  try {
    await writeNew(draft, data, options);
    await publish(draft, path);
  } catch (error) {
    await unlink(draft).catch(() => undefined);
    throw error;
  }
  if (options.sync) await syncFolder(dirname(path));
}

/** Replaces a file in one step: a reader sees the old content or the new, also when the disk is full. */
export function writeAtomically(path: string, data: string | Uint8Array, options: WriteOptions = {}): Promise<void> {
  return throughDraft(path, data, options, rename);
}

/**
 * Makes a whole file unless it exists, by default synced, and gives the text that won.
 * A hard link decides, which is atomic on NFS too.
 */
export async function writeOnce(path: string, text: string, options: WriteOptions = { sync: true }): Promise<string> {
  const publish = async (draft: string): Promise<void> => {
    await link(draft, path);
    await unlink(draft);
  };
  await throughDraft(path, text, options, publish).catch((error: unknown) => {
    if (errnoOf(error) !== 'EEXIST') throw error;
  });
  return readFile(path, 'utf8');
}

/** Opening a folder makes an NFS client drop what it has cached about the names in it. */
export async function revalidate(folder: string): Promise<void> {
  const opened = await opendir(folder).catch(ifAbsent);
  await opened?.close();
}

/** A file's text, or `undefined` if there is no such file. */
export async function readText(path: string): Promise<string | undefined> {
  const read = (): Promise<string> => readFile(path, { encoding: 'utf8', flag: READ_AT_ONCE });
  try {
    return await read();
  } catch (error) {
    // NFS says so of a file that another host has just replaced.
    return errnoOf(error) === 'ESTALE' ? read().catch(ifAbsent) : ifAbsent(error);
  }
}

/** A file's JSON, or `undefined` if there is no such file. An error never quotes the content, which may be secret. */
export async function readJson<T>(path: string): Promise<T | undefined> {
  const text = await readText(path);
  try {
    return text === undefined ? undefined : (JSON.parse(text) as T);
  } catch {
    throw new DamagedFileError(`${path} is damaged: it does not hold JSON`);
  }
}
