import { readdir } from 'node:fs/promises';
import { join } from 'node:path';

/** The paths of all in a folder but folders, at any depth. It follows no link. */
export async function* filesIn(folder: string): AsyncGenerator<string> {
  for (const entry of await readdir(folder, { withFileTypes: true })) {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) yield* filesIn(path);
    else yield path;
  }
}
