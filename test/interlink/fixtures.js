import { readFileSync } from 'node:fs';

/** Exchanges that were captured with interLink's real programs, by name. Each call gives a fresh copy. */
export const captured = (name) => JSON.parse(readFileSync(new URL(`fixtures/${name}.json`, import.meta.url), 'utf8'));
