import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';

/** How a manifest names a blob or another manifest. */
export interface Descriptor {
  mediaType?: string;
  digest: string;
  size: number;
}

export const DIGEST = /^sha256:[0-9a-f]{64}$/;

export const sha256 = (data: string | Uint8Array): string => createHash('sha256').update(data).digest('hex');

export const digestOf = (data: string | Uint8Array): string => `sha256:${sha256(data)}`;

export async function digestOfFile(path: string, signal?: AbortSignal): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { signal, highWaterMark: 2 ** 20 })) hash.update(chunk as Buffer);
  return `sha256:${hash.digest('hex')}`;
}
