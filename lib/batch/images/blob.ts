import { open, rm, stat } from 'node:fs/promises';
import { ifAbsent } from '../../pod-dir/files.js';
import { type Descriptor, digestOfFile } from './digest.js';
import { type Repository, withRetries } from './registry.js';
import { chunksOf, PassingPullError, type RegistryReply } from './transport.js';

/** One blob on its way into a file. */
export interface BlobTransfer {
  repository: Repository;
  blob: Descriptor;
  file: string;
  signal: AbortSignal;
  /** Hears how much of the blob is in the file, and how much of that has just arrived. */
  onBytes: (saved: number, arrived: number) => void;
}

const savedBytes = async (file: string): Promise<number> => (await stat(file).catch(ifAbsent))?.size ?? 0;

function startOf({ status, headers }: RegistryReply, asked: number): number {
  if (status !== 206) return 0;
  if (headers['content-range']?.startsWith(`bytes ${asked}-`)) return asked;
  throw new Error('the registry sent another part of a layer than was asked for');
}

async function fetchRest({ repository, blob, file, signal, onBytes }: BlobTransfer): Promise<void> {
  const output = await open(file, 'a');
  let reply: RegistryReply | undefined;
  try {
    const { size: had } = await output.stat();
    if (had >= blob.size) return;
    // A registry that refuses the range may still give the whole.
    reply = await repository.blob(blob.digest, had, signal).catch((error: unknown) => {
      if (had === 0 || error instanceof PassingPullError) throw error;
      return repository.blob(blob.digest, 0, signal);
    });
    let position = startOf(reply, had);
    for await (const chunk of chunksOf(reply.body, blob.size - position)) {
      await output.appendFile(chunk.subarray(Math.max(0, had - position)));
      position += chunk.length;
      onBytes(Math.max(had, position), chunk.length);
    }
    // A proxy that streams without a length can end early and cleanly.
    const isCutShort = position < blob.size && reply.headers['content-length'] === undefined;
    if (isCutShort) throw new PassingPullError(`a layer ended early, and does not match its digest ${blob.digest}`);
  } finally {
    reply?.body.destroy();
    await output.close();
  }
}

/** Gives false if the transfer broke off after some gain. Only tries that gain nothing are counted against it. */
async function advance(transfer: BlobTransfer): Promise<boolean> {
  const before = await savedBytes(transfer.file);
  try {
    await fetchRest(transfer);
    return true;
  } catch (error) {
    if (error instanceof PassingPullError && (await savedBytes(transfer.file)) > before) return false;
    throw error;
  }
}

/** Fetches what the file still lacks of the blob, and checks the whole. A file with the wrong content is removed. */
export async function saveBlob(transfer: BlobTransfer): Promise<void> {
  const { blob, file, signal, onBytes } = transfer;
  const kept = await savedBytes(file);
  onBytes(kept, 0);
  let hasEnded = false;
  while (!hasEnded) hasEnded = await withRetries(() => advance(transfer), signal);
  if ((await digestOfFile(file, signal)) === blob.digest) return;
  await rm(file);
  // The fault may lie in what an earlier pull left.
  if (kept > 0) return saveBlob(transfer);
  throw new Error(`a layer does not match its digest ${blob.digest}`);
}
