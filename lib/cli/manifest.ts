import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

interface Manifest {
  version: string;
  description: string;
  files: string[];
  dependencies: Record<string, string>;
  devDependencies: Record<string, string>;
}

/** The folder that holds this package's package.json. */
export const packageRoot = fileURLToPath(new URL('../../..', import.meta.url));

export const manifest = JSON.parse(readFileSync(join(packageRoot, 'package.json'), 'utf8')) as Manifest;
