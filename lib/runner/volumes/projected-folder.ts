import { chmodSync, mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { VolumeFile } from '../../provider/index.js';
import { makeFolder } from './folders.js';

const topName = ({ path }: VolumeFile): string => path.split('/').find((name) => name !== '' && name !== '.') ?? '';

const isSame = (a: VolumeFile, b: VolumeFile | undefined): boolean =>
  a.path === b?.path && a.mode === b.mode && Buffer.compare(a.data, b.data) === 0;

function discard(path: string): void {
  try {
    rmSync(path, { recursive: true, force: true });
  } catch {
    // NFS keeps a folder while a container has one of its files open. It goes with the pod's secrets.
  }
}

/** Writes files with exactly their modes into a new folder whose name begins with `prefix`, and gives that folder. */
export function writeFiles(prefix: string, files: VolumeFile[]): string {
  const folder = mkdtempSync(prefix);
  try {
    chmodSync(folder, 0o755);
    for (const { path, data, mode } of files) {
      if (path.startsWith('..') || path.split('/').includes('..'))
        throw new Error(`the path ${JSON.stringify(path)} must not contain ".."`);
      mkdirSync(dirname(join(folder, path)), { recursive: true });
      writeFileSync(join(folder, path), data);
      chmodSync(join(folder, path), mode);
    }
    return folder;
  } catch (error) {
    discard(folder);
    throw error;
  }
}

/** A volume in the kubelet's layout: each name is a link through `..data`, so that one rename replaces all files. */
export class ProjectedFolder {
  #files: VolumeFile[] | undefined;
  #generation: string | undefined;
  readonly #links = new Set<string>();

  constructor(readonly path: string) {}

  /** Does nothing if the files are as they were. */
  write(files: VolumeFile[]): void {
    if (files.length === this.#files?.length && files.every((file, i) => isSame(file, this.#files?.[i]))) return;
    makeFolder(this.path);
    const old = this.#generation;
    const time = new Date().toISOString().slice(0, 19).replace(/\D/g, '_');
    this.#swap(writeFiles(join(this.path, `..${time}.`), files));
    if (old !== undefined) discard(old);
    this.#link(new Set(files.map(topName)));
    this.#files = files;
  }

  #swap(generation: string): void {
    const draft = join(this.path, '..data_tmp');
    rmSync(draft, { force: true });
    symlinkSync(basename(generation), draft);
    renameSync(draft, join(this.path, '..data'));
    this.#generation = generation;
  }

  #link(names: Set<string>): void {
    for (const name of [...names].filter((wanted) => !this.#links.has(wanted))) {
      symlinkSync(`..data/${name}`, join(this.path, name));
      this.#links.add(name);
    }
    for (const name of [...this.#links].filter((present) => !names.has(present))) {
      rmSync(join(this.path, name), { force: true });
      this.#links.delete(name);
    }
  }
}
