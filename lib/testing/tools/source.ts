import { accessSync, constants, statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';

/** One way to get some programs. */
export interface ToolSource {
  /** Its folder in the cache. */
  entry: string;
  /** What it installs and from where, for progress and errors. */
  title: string;
  /** What it needs on `PATH`: any one of these. */
  needs: string[];
  /** Creates `dir`, with the programs in `dir/bin`. `installer` is the first of `needs` that was found. */
  install(dir: string, installer: string, signal?: AbortSignal): Promise<void>;
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/**
 * Every program of this name in `KUBEBUILDER_ASSETS` and on `PATH`, in that order. Each `bin` brings its `sbin`, which
 * users' paths lack.
 */
export function installedPrograms(name: string): string[] {
  const path = process.env.PATH?.split(delimiter) ?? [];
  const folders = [
    process.env.KUBEBUILDER_ASSETS ?? '',
    ...path,
    ...path.map((folder) => folder.replace(/\/bin\/?$/, '/sbin')),
  ];
  return [...new Set(folders)]
    .filter(Boolean)
    .map((folder) => resolve(folder, name))
    .filter(isProgram);
}
