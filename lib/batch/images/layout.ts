import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Descriptor, digestOf } from './digest.js';
import { flatten } from './flatten.js';

export interface LayoutRequest {
  /** The files of the layers, the lowest first. */
  layers: string[];
  architecture: string;
  maxUnpackedBytes: number;
  signal: AbortSignal;
}

/**
 * Writes the OCI layout that Apptainer converts. It has one layer and none of the image's settings,
 * from which Apptainer would make shell scripts.
 */
export async function writeLayout(folder: string, request: LayoutRequest): Promise<void> {
  const { layers, architecture, maxUnpackedBytes, signal } = request;
  const pathOf = (digest: string): string => join(folder, 'blobs', digest.replace(':', '/'));
  const add = async (kind: string, document: object): Promise<Descriptor> => {
    const bytes = Buffer.from(JSON.stringify(document));
    const digest = digestOf(bytes);
    await writeFile(pathOf(digest), bytes);
    return { mediaType: `application/vnd.oci.image.${kind}.v1+json`, digest, size: bytes.length };
  };
  await mkdir(join(folder, 'blobs', 'sha256'), { recursive: true });
  const draft = join(folder, 'layer.tar');
  const layer = await flatten(layers, draft, maxUnpackedBytes, signal);
  await rename(draft, pathOf(layer.digest));
  const rootfs = { type: 'layers', diff_ids: [layer.digest] };
  const config = await add('config', { os: 'linux', architecture, config: {}, rootfs });
  const mediaType = 'application/vnd.oci.image.manifest.v1+json';
  const manifest = await add('manifest', { schemaVersion: 2, mediaType, config, layers: [layer] });
  await writeFile(join(folder, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests: [manifest] }));
  await writeFile(join(folder, 'oci-layout'), JSON.stringify({ imageLayoutVersion: '1.0.0' }));
}
