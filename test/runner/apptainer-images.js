import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { tempDir, testImages } from '../support/index.js';

/** A copy of the busybox folder, changed by `change`. */
export async function customImage(change) {
  const path = join(tempDir(), 'image');
  cpSync((await testImages()).busybox.directory, path, { recursive: true, verbatimSymlinks: true });
  change(path);
  return path;
}

/** Goes before the runner to give it user and mount namespaces of its own, prepared by a shell script. */
export const onHostWhere = (script, ...args) => [
  ...['unshare', '--map-root-user', '--mount', 'sh', '-ec'],
  `${script}\nshift ${args.length}; exec "$@"`,
  'sh',
  ...args,
];
