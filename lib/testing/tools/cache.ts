import { existsSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { pause } from '../../common/time.js';
import { claim, type ClaimRelease } from '../host/claims.js';

const COMPLETE = '.complete';
const TURN_POLL_MS = 200;
const HEARTBEAT_MS = 10_000;

/** Set-up can take minutes, so it says what it does. */
export const progress = (line: string): void => void process.stderr.write(`podferry: ${line}\n`);

export const cacheFolder = (): string => resolve(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'podferry');

const entryPath = (name: string): string => join(cacheFolder(), name);

export const isCached = (name: string): boolean => existsSync(join(entryPath(name), COMPLETE));

async function takeTurn(dir: string, signal?: AbortSignal): Promise<ClaimRelease> {
  for (let tries = 0; ; tries += 1) {
    signal?.throwIfAborted();
    const release = await claim(dir);
    if (release) return release;
    if (tries === 0) progress(`waiting for another process to fill ${dir}`);
    await pause(TURN_POLL_MS);
  }
}

async function refill(dir: string, doing: string, fill: (dir: string) => Promise<void>): Promise<void> {
  const began = Date.now();
  progress(`${doing} into ${dir}`);
  const heartbeat = setInterval(
    () => progress(`still ${doing} (${Math.round((Date.now() - began) / 1000)} s)`),
    HEARTBEAT_MS,
  );
  try {
    await rm(dir, { recursive: true, force: true });
    await mkdir(join(dir, '..'), { recursive: true });
    await fill(dir);
    await writeFile(join(dir, COMPLETE), '');
  } finally {
    clearInterval(heartbeat);
  }
}

/**
 * The cache's folder `name`, which `fill` creates if no one has yet. Processes take turns, and an interrupted fill is
 * started afresh.
 * It is filled in place, because conda's programs cannot be moved.
 */
export async function cached(
  name: string,
  doing: string,
  fill: (dir: string) => Promise<void>,
  signal?: AbortSignal,
): Promise<string> {
  const dir = entryPath(name);
  if (isCached(name)) return dir;
  const release = await takeTurn(dir, signal);
  try {
    if (!isCached(name)) await refill(dir, doing, fill);
    return dir;
  } finally {
    release();
  }
}
