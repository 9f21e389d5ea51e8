import { link, open, opendir, readFile, rename, unlink } from 'node:fs/promises';

/** The code of a failed system call, such as `ENOENT`. */
export const errnoOf = (error: unknown): string | undefined => (error as NodeJS.ErrnoException | undefined)?.code;

/** For `catch`: an absent file gives `undefined`, and every other failure stays one. */
export function ifAbsent(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'ESTALE') throw error;
  return undefined;
}

/** Tells apart the files of writers that race. It is not a secret. */
export const uniqueSuffix = (): string => Math.random().toString(36).slice(2, 12);

async function throughDraft(
  path: string,
  text: string,
  publish: (draft: string, path: string) => Promise<void>,
): Promise<void> {
  const draft = `${path}.${uniqueSuffix()}.tmp`;
  const file = await open(draft, 'wx', 0o600);
  try {
    await file.writeFile(text).finally(() => file.close());
    await publish(draft, path);
  } catch (error) {
    await unlink(draft).catch(ifAbsent);
    throw error;
  }
}

/** Replaces a file in one step: a reader sees the old text or the new, also when the disk is full. */
export const writeAtomically = (path: string, text: string): Promise<void> => throughDraft(path, text, rename);

/** Makes a whole file unless it exists, and gives the text that won. A hard link decides, which is atomic on NFS too. */
export async function writeOnce(path: string, text: string): Promise<string> {
  await throughDraft(path, text, (draft) => link(draft, path).then(() => unlink(draft))).catch((error: unknown) => {
    if (errnoOf(error) !== 'EEXIST') throw error;
  });
  return readFile(path, 'utf8');
}

/** Opening a folder makes an NFS client drop what it has cached about the names in it. */
export async function revalidate(folder: string): Promise<void> {
  await (await opendir(folder).catch(ifAbsent))?.close();
}

/** A file's JSON, or `undefined` if there is no such file. An error never quotes the content, which may be secret. */
export async function readJson<T>(path: string): Promise<T | undefined> {
  const text = await readFile(path, 'utf8').catch(ifAbsent);
  try {
    return text === undefined ? undefined : (JSON.parse(text) as T);
  } catch {
    throw new Error(`${path} is damaged: it does not hold JSON`);
  }
}
