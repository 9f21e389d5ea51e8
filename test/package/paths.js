import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { manifest, packageRoot } from '#lib/cli/manifest.js';

export const inRepo = (...parts) => join(packageRoot, ...parts);
export const readRepo = (path) => readFileSync(inRepo(path), 'utf8');

/** The entry points with code: `podferry/runner` to its types. */
export const ENTRY_POINTS = Object.fromEntries(
  Object.entries(manifest.exports)
    .filter(([, { types }]) => types)
    .map(([path, { types }]) => [join('podferry', path), types]),
);
