// A pool's folder, through which executors and agents work together. docs/pools.md lists its files.
import { join } from 'node:path';
import { RecordFolder } from './record-folder.js';

/** Holds the folders of all pools. A later format gets another, so that its agents never meet this one's files. */
export const POOLS_FOLDER = join('pools', 'v1');

export interface PoolFolder {
  tickets: RecordFolder;
  jobs: RecordFolder;
}

export const openPoolFolder = (path: string): PoolFolder => ({
  tickets: new RecordFolder(join(path, 'tickets')),
  jobs: new RecordFolder(join(path, 'jobs')),
});

/** The names that have a file with this ending, oldest first. */
export function namesWith(ending: string, files: Set<string>): string[] {
  const matching = [...files].filter((file) => file.endsWith(ending));
  return matching.map((file) => file.slice(0, -ending.length)).sort();
}

/** A ticket that is given back is offered again under the next number, so no file of it ever has to change. */
export function offerOf(name: string, files: Set<string>): { offer: string; returns: number } {
  let returns = 0;
  while (files.has(`${name}.${returns}.returned`)) returns++;
  return { offer: `${name}.${returns}`, returns };
}
