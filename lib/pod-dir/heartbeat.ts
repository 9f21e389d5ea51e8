// A runner shows that it lives by moving the time of its claim. That takes no room, so it works on a full disk.
import { open, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent, READ_AT_ONCE } from './files.js';
import { FILES } from './format.js';

export const HEARTBEAT_MS = 5000;

/** Beats until the result is called. It never throws, and a disk that hangs keeps only one beat waiting. */
export function startHeartbeat(directory: string): () => void {
  let isBeating = false;
  const beat = async (): Promise<void> => {
    if (isBeating) return;
    isBeating = true;
    const now = new Date();
    await utimes(join(directory, FILES.claim), now, now).catch(() => undefined);
    isBeating = false;
  };
  const timer = setInterval(() => void beat(), HEARTBEAT_MS).unref();
  return () => clearInterval(timer);
}

/** A number that changes with each beat. Clocks differ, so compare it only with earlier ones. */
export async function readHeartbeat(directory: string): Promise<number | undefined> {
  // NFS answers a plain stat from its cache, but asks the server when a file is opened.
  const file = await open(join(directory, FILES.claim), READ_AT_ONCE).catch(ifAbsent);
  try {
    return (await file?.stat())?.mtimeMs;
  } finally {
    await file?.close();
  }
}
