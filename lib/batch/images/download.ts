import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { type Descriptor, DIGEST, type Repository } from './registry.js';

interface Manifest {
  mediaType?: string;
  manifests?: (Descriptor & { platform?: { os: string; architecture: string } })[];
  config?: Descriptor;
  layers?: Descriptor[];
}

export interface Download {
  repository: Repository;
  digest: string;
  /** An empty folder to download into. */
  folder: string;
  /** As registries spell it: `amd64`, `arm64`. */
  architecture: string;
  maxBytes: number;
  signal: AbortSignal;
  progress: (text: string) => void;
}

/** What was downloaded, by its name in the folder: a finished SIF file, or an OCI layout that is still to be converted. */
export type Downloaded = { sif: string } | { layout: string; config: string };

const SIF_LAYER = /^application\/vnd\.sylabs\.sif\.layer/;
const PARALLEL_LAYERS = 3;
const LAYOUT = 'layout';

export const mebibytes = (bytes: number): string => `${Math.ceil(bytes / 2 ** 20)} MiB`;

/** Digests become file names and sizes become limits, so neither is taken on trust. */
function checked<T extends Descriptor>(descriptor: T | undefined): T {
  if (descriptor && DIGEST.test(descriptor.digest) && Number.isSafeInteger(descriptor.size) && descriptor.size >= 0)
    return descriptor;
  throw new Error('the manifest is not that of an OCI or Docker image with sha256 digests');
}

const blobPath = (digest: string): string => join(LAYOUT, 'blobs', digest.replace(':', '/'));

async function manifestForPlatform({
  repository,
  digest,
  architecture,
  signal,
}: Download): Promise<{ digest: string; bytes: Buffer }> {
  const bytes = await repository.manifest(digest, signal);
  const { manifests } = JSON.parse(bytes.toString()) as Manifest;
  if (!manifests) return { digest, bytes };
  const match = manifests.find(({ platform }) => platform?.os === 'linux' && platform.architecture === architecture);
  if (!match) throw new Error(`the image has no variant for linux/${architecture}`);
  return { digest: match.digest, bytes: await repository.manifest(checked(match).digest, signal) };
}

async function saveBlobs(
  blobs: Descriptor[],
  { repository, folder, maxBytes, signal, progress }: Download,
): Promise<void> {
  const distinct = [...new Map(blobs.map((blob) => [blob.digest, blob])).values()];
  const total = distinct.reduce((sum, blob) => sum + blob.size, 0);
  if (total > maxBytes)
    throw new Error(`the image has ${mebibytes(total)}, more than the image cache's limit of ${mebibytes(maxBytes)}`);
  let received = 0;
  const count = (bytes: number): void => {
    received += bytes;
    progress(`downloaded ${Math.floor((received / total) * 10) * 10}% of ${mebibytes(total)}`);
  };
  await mkdir(join(folder, LAYOUT, 'blobs', 'sha256'), { recursive: true });
  const limit = pLimit(PARALLEL_LAYERS);
  const save = (blob: Descriptor): Promise<void> =>
    repository.saveBlob(blob, join(folder, blobPath(blob.digest)), count, signal);
  // Every transfer is awaited, so that none still writes when the folder is removed.
  const results = await Promise.allSettled(distinct.map((blob) => limit(save, blob)));
  for (const result of results) if (result.status === 'rejected') throw result.reason;
}

/** Fetches an image here, so that converting it needs neither a network nor a login. */
export async function download(request: Download): Promise<Downloaded> {
  const { digest, bytes } = await manifestForPlatform(request);
  const manifest = JSON.parse(bytes.toString()) as Manifest;
  const layers = (manifest.layers ?? []).map(checked);
  const sif = layers.find((layer) => SIF_LAYER.test(layer.mediaType));
  if (sif) {
    await saveBlobs([sif], request);
    return { sif: blobPath(sif.digest) };
  }
  const config = checked(manifest.config);
  await saveBlobs([config, ...layers], request);
  const entry = {
    mediaType: manifest.mediaType ?? 'application/vnd.oci.image.manifest.v1+json',
    digest,
    size: bytes.length,
  };
  await writeFile(join(request.folder, blobPath(digest)), bytes);
  await writeFile(join(request.folder, LAYOUT, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests: [entry] }));
  await writeFile(join(request.folder, LAYOUT, 'oci-layout'), JSON.stringify({ imageLayoutVersion: '1.0.0' }));
  return { layout: LAYOUT, config: blobPath(config.digest) };
}
