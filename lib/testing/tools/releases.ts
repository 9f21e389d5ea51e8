import { createHash } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { mkdir, rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { messageOf } from '../../common/logger.js';
import { run } from '../host/run.js';
import type { ToolSource } from './source.js';

const SILENCE_LIMIT_MS = 60_000;

/** The processor's name in Go's releases. */
export const GO_ARCH = process.arch === 'x64' ? 'amd64' : process.arch;

/** A file that its makers publish with a checksum. Addresses leave out `https://`. */
export interface Release {
  address: string;
  /** Holds the file's SHA-256: alone, or in the format of `sha256sum`. */
  checksums: string;
  /** The program's path in the file, if that is a tarball. */
  member?: string;
}

async function fetchStream(address: string, signal?: AbortSignal): Promise<Readable> {
  const { default: axios } = await import('axios');
  const mirror = process.env.PODFERRY_RELEASES_MIRROR?.replace(/\/$/, '');
  const url = mirror ? `${mirror}/${address}` : `https://${address}`;
  try {
    return (await axios.get<Readable>(url, { responseType: 'stream', timeout: SILENCE_LIMIT_MS, signal })).data;
  } catch (error) {
    if (axios.isAxiosError<Readable>(error)) error.response?.data.destroy();
    throw new Error(`cannot download ${address}: ${messageOf(error)}`, { cause: error });
  }
}

async function publishedSum({ address, checksums }: Release, signal?: AbortSignal): Promise<string> {
  const lines = Buffer.concat(await (await fetchStream(checksums, signal)).toArray())
    .toString()
    .split('\n');
  const entries = lines.map((line) => /^([0-9a-f]{64})(?:\s+\*?(\S+))?\s*$/.exec(line));
  const sum = entries.find((entry) => entry && [undefined, basename(address)].includes(entry[2]))?.[1];
  if (sum === undefined) throw new Error(`${checksums} holds no checksum for ${basename(address)}`);
  return sum;
}

async function download(release: Release, bin: string, tar: string, signal?: AbortSignal): Promise<void> {
  const expected = await publishedSum(release, signal);
  const file = join(bin, basename(release.address));
  const hash = createHash('sha256');
  const body = await fetchStream(release.address, signal);
  await pipeline(
    body.on('data', (chunk: Buffer) => hash.update(chunk)),
    createWriteStream(file, { mode: 0o755 }),
  );
  if (hash.digest('hex') !== expected) {
    await rm(file);
    throw new Error(
      `${release.address} does not match its published checksum: try again, and check your proxy or mirror`,
    );
  }
  if (release.member === undefined) return;
  await run(tar, ['-xzf', file, '-C', bin, '--no-same-owner', '--strip-components=1', release.member]);
  await rm(file);
}

/** Programs as their makers release them. `PODFERRY_RELEASES_MIRROR` names a server that has each address under it. */
export function fromReleases(name: string, releases: Release[]): ToolSource {
  return {
    entry: `${name}-release`,
    title: `${name} from its makers' releases`,
    needs: ['tar'],
    async install(dir, tar, signal) {
      await mkdir(join(dir, 'bin'), { recursive: true });
      for (const release of releases) await download(release, join(dir, 'bin'), tar, signal);
    },
  };
}
