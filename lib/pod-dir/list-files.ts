import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent } from './files.js';

/** The paths of all in a folder but folders, at any depth. It follows no link, and a folder that has gone is empty. */
export async function* filesIn(folder: string): AsyncGenerator<string> {
  const entries = await readdir(folder, { withFileTypes: true }).catch(ifAbsent);
  for (const entry of entries ?? []) {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) yield* filesIn(path);
    else yield path;
  }
}
