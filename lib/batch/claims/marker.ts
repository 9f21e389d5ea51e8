import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { z } from 'zod';
import { makeFolder, readJson, writeOnce } from '../../pod-dir/files.js';

const VERSION = 1;
const MARKER = 'format.json';
/** The marker's copy in the provider's directory, by which a mount that is away differs from a new folder. */
const MARKER_COPY = 'volumes.json';

const markerSchema = z.object({ version: z.literal(VERSION), id: z.string().regex(/^[\w-]+$/) });

/** The provider's own folder, and the one that holds the volumes. */
export interface VolumeFolders {
  directory: string;
  volumesDirectory: string;
}

async function readId(file: string): Promise<string | undefined> {
  const content = await readJson<{ version?: unknown } | null>(file);
  if (content === undefined) return undefined;
  if (typeof content?.version === 'number' && content.version > VERSION) {
    throw new Error(`${file} has format ${content.version}, and this release reads ${VERSION}: upgrade podferry`);
  }
  const marker = markerSchema.safeParse(content);
  if (!marker.success) throw new Error(`${file} is damaged: it holds no version and id`);
  return marker.data.id;
}

/** Throws unless the folder is there and is the one with this id. Only then does a volume's absence mean anything. */
export async function confirmStore(volumesDirectory: string, id: string): Promise<void> {
  const found = await readId(join(volumesDirectory, MARKER));
  if (found === id) return;
  const cause = found === undefined ? `has no ${MARKER}` : `is another folder of volumes (${found})`;
  throw new Error(
    `volumesDirectory ${volumesDirectory} ${cause}: is its file system mounted, and the setting right? ` +
      `The volumes are in the folder whose ${MARKER} has the id ${id}`,
  );
}

/** The id of the folder of volumes, or undefined before its first use. Throws if it is not the one used before. */
export async function findStore({ directory, volumesDirectory }: VolumeFolders): Promise<string | undefined> {
  const known = await readId(join(directory, MARKER_COPY));
  if (known === undefined) return readId(join(volumesDirectory, MARKER));
  await confirmStore(volumesDirectory, known);
  return known;
}

/** The same, but the first use makes the folder and its marker. Its parent is never made, as it may be a mount. */
export async function openStore(folders: VolumeFolders): Promise<string> {
  const marker = join(folders.volumesDirectory, MARKER);
  const copy = join(folders.directory, MARKER_COPY);
  if ((await readId(copy)) === undefined) {
    await makeFolder(folders.volumesDirectory);
    const text = await writeOnce(marker, JSON.stringify({ version: VERSION, id: randomUUID() }));
    await readId(marker);
    await writeOnce(copy, text);
  }
  const id = await findStore(folders);
  if (id === undefined) throw new Error(`${marker} has gone since it was written`);
  return id;
}
