import { existsSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';

export const PACKAGE_ROOT = realpathSync(fileURLToPath(new URL('../../../..', import.meta.url)));
export const CLI = fileURLToPath(new URL('../../cli/main.js', import.meta.url));

/** The real paths of this package and of the folders in which Node finds its dependencies. */
export function packageFolders(): string[] {
  const searched = createRequire(import.meta.url).resolve.paths('commander') ?? [];
  const present = searched.filter((folder) => folder.endsWith('/node_modules') && existsSync(folder));
  return [...new Set([PACKAGE_ROOT, ...present.map((folder) => realpathSync(folder))])];
}
