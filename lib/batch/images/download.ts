import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { saveBlob } from './blob.js';
import type { Descriptor } from './digest.js';
import { checkFitsCache, mebibytes, UnusableImageError } from './limits.js';
import { findImage, platformSchema } from './manifest.js';
import type { Platform } from './platform.js';
import type { Repository } from './registry.js';
import { jsonOf } from './replies.js';

export interface Download {
  repository: Repository;
  digest: string;
  /** The folder for blobs, with what an earlier try left of them. */
  blobs: string;
  architecture: string;
  maxBytes: number;
  signal: AbortSignal;
  progress: (text: string) => void;
  onArrival: (bytes: number) => void;
}

/** The files of a finished SIF image, or of an OCI image's layers, the lowest first. */
export type Downloaded = { sif: string } | { layers: string[]; config: unknown; platform: Platform };

const SIF_LAYER = /^application\/vnd\.sylabs\.sif\.layer/;
const IMAGE_LAYER = /^application\/(vnd\.(oci\.image\.layer|docker\.image\.rootfs)\.|octet-stream$)/;
const PARALLEL_LAYERS = 3;
const LARGEST_CONFIGURATION = 8 * 2 ** 20;

const fileOf = (blob: Descriptor, { blobs }: Download): string => join(blobs, blob.digest.replace(':', '-'));

const platformIn = (configuration: unknown): Platform => platformSchema.safeParse(configuration).data ?? {};

async function saveLayers(layers: Descriptor[], request: Download): Promise<void> {
  const { repository, maxBytes, signal, progress, onArrival } = request;
  const distinct = [...new Map(layers.map((layer) => [layer.digest, layer])).values()];
  const total = distinct.reduce((sum, layer) => sum + layer.size, 0);
  checkFitsCache(total, maxBytes);
  let received = 0;
  const save = (blob: Descriptor): Promise<void> => {
    let counted = 0;
    const onBytes = (saved: number, arrived: number): void => {
      received += saved - counted;
      counted = saved;
      onArrival(arrived);
      progress(`downloaded ${Math.floor((received / Math.max(total, 1)) * 10) * 10}% of ${mebibytes(total)}`);
    };
    return saveBlob({ repository, blob, file: fileOf(blob, request), signal, onBytes });
  };
  const limit = pLimit(PARALLEL_LAYERS);
  // Every transfer is awaited, so that none still writes when the folder is moved.
  const results = await Promise.allSettled(distinct.map((layer) => limit(save, layer)));
  for (const result of results) if (result.status === 'rejected') throw result.reason;
}

async function readConfiguration(blob: Descriptor, request: Download): Promise<unknown> {
  const { repository, signal, onArrival } = request;
  if (blob.size > LARGEST_CONFIGURATION) {
    throw new UnusableImageError(`the image's configuration is larger than ${mebibytes(LARGEST_CONFIGURATION)}`);
  }
  const file = fileOf(blob, request);
  await saveBlob({ repository, blob, file, signal, onBytes: (_saved, arrived) => onArrival(arrived) });
  return jsonOf(await readFile(file));
}

/** Fetches an image here, so that converting it needs neither a network nor a credential. */
export async function download(request: Download): Promise<Downloaded> {
  const { repository, digest, architecture, signal } = request;
  const source = {
    manifest: (each: string) => repository.manifest(each, signal),
    platformOf: async (config: Descriptor) => platformIn(await readConfiguration(config, request)),
  };
  const manifest = await findImage(source, digest, architecture);
  const all = manifest.layers ?? [];
  const sif = all.find(({ mediaType = '' }) => SIF_LAYER.test(mediaType));
  if (sif) {
    await saveLayers([sif], request);
    return { sif: fileOf(sif, request) };
  }
  const layers = all.filter(({ mediaType }) => !mediaType || IMAGE_LAYER.test(mediaType));
  if (layers.length === 0) throw new UnusableImageError('it is not a container image: it has no layer of files');
  const config = await readConfiguration(manifest.config, request);
  await saveLayers(layers, request);
  return { layers: layers.map((layer) => fileOf(layer, request)), config, platform: platformIn(config) };
}
