import { randomUUID } from 'node:crypto';
import { link, open, readdir, readFile, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { type RecordKind, type RecordOf, RECORDS } from './records.js';

/**
 * A folder of JSON files that are written once and never change, so that hosts can agree through it with no lock,
 * and each file is read only once.
 */
export class RecordFolder {
  readonly path: string;
  readonly #known = new Map<string, unknown>();

  constructor(path: string) {
    this.path = path;
  }

  /** A folder that is not there counts as empty only if its parent can be read. */
  async names(): Promise<Set<string>> {
    const listed = await readdir(this.path).catch(async (error: unknown) => {
      if ((await readdir(dirname(this.path))).includes(basename(this.path))) throw error;
      return [];
    });
    const names = new Set(listed);
    for (const name of this.#known.keys()) if (!names.has(name)) this.#known.delete(name);
    return names;
  }

  /** Gives nothing for a file that is damaged or cannot be read just now, so that it holds up no other. */
  async read<Kind extends RecordKind>(stem: string, kind: Kind): Promise<RecordOf<Kind> | undefined> {
    const name = `${stem}.${kind}`;
    try {
      if (!this.#known.has(name)) {
        const text = await readFile(join(this.path, name), 'utf8');
        this.#known.set(name, RECORDS[kind].parse(JSON.parse(text)));
      }
      return this.#known.get(name) as RecordOf<Kind>;
    } catch {
      return undefined;
    }
  }

  /** Makes the file unless it exists, and tells whether it now holds this value. A hard link decides, as on NFS. */
  async write(name: string, value: unknown = {}): Promise<boolean> {
    const text = JSON.stringify(value);
    const path = join(this.path, name);
    const draft = join(this.path, `.${randomUUID()}`);
    const file = await open(draft, 'wx', 0o600);
    try {
      await file.writeFile(text);
      await file.datasync();
      await link(draft, path);
      return true;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
      // NFS also says this to the winner, if its first answer was lost.
      return (await readFile(path, 'utf8')) === text;
    } finally {
      await file.close();
      await rm(draft, { force: true });
    }
  }

  async remove(names: string[]): Promise<void> {
    for (const name of names) await rm(join(this.path, name), { force: true, recursive: true });
  }
}
