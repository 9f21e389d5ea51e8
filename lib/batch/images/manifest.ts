import { z } from 'zod';
import { type Descriptor, DIGEST } from './digest.js';
import { UnusableImageError } from './limits.js';
import { describePlatform, type Platform, rankOf } from './platform.js';
import { jsonOf } from './replies.js';

/** Bounds what one index, however nested, can make this host fetch. */
const MOST_DOCUMENTS = 32;
/** An entry that names no platform is tried after all that do. */
const UNNAMED_RANK = 1000;
const LONGEST_PLATFORM_LIST = 300;

const name = z.string().max(64).optional().catch(undefined);
export const platformSchema = z.object({ os: name, architecture: name, variant: name });

/** Digests become file names and sizes become limits, so neither is taken on trust. */
const descriptorSchema = z.object({
  mediaType: z.string().optional(),
  digest: z.string().regex(DIGEST),
  size: z.number().int().min(0),
});
const indexSchema = z.object({ manifests: z.array(descriptorSchema.extend({ platform: platformSchema.nullish() })) });
const imageSchema = z.object({ config: descriptorSchema, layers: z.array(descriptorSchema).nullish() });
const documentSchema = z.union([indexSchema, imageSchema]);

export type ImageManifest = z.infer<typeof imageSchema>;

/** Where the search for an image gets its documents. */
export interface ManifestSource {
  manifest(digest: string): Promise<Buffer>;
  /** What an image's configuration says that it is for. */
  platformOf(config: Descriptor): Promise<Platform>;
}

/** Walks nested indexes, the best fit first. */
class ImageSearch {
  readonly #source: ManifestSource;
  readonly #architecture: string;
  #documents = 0;
  /** The platforms that did not fit. */
  readonly others = new Set<string>();

  constructor(source: ManifestSource, architecture: string) {
    this.#source = source;
    this.#architecture = architecture;
  }

  /** With `isUnnamed`, no index has said what it is for, so its configuration must. */
  async find(digest: string, isUnnamed: boolean): Promise<ImageManifest | undefined> {
    const document = await this.#read(digest);
    if ('config' in document) {
      const fits = !isUnnamed || this.#rank(await this.#source.platformOf(document.config)) !== undefined;
      return fits ? document : undefined;
    }
    const candidates = document.manifests.flatMap((entry) => {
      const rank = entry.platform ? this.#rank(entry.platform) : UNNAMED_RANK;
      return rank === undefined ? [] : [{ entry, rank }];
    });
    for (const { entry } of candidates.sort((a, b) => a.rank - b.rank)) {
      const found = await this.find(entry.digest, !entry.platform);
      if (found) return found;
    }
    return undefined;
  }

  #rank(platform: Platform): number | undefined {
    const rank = rankOf(platform, this.#architecture);
    // Attestations stand in an index as unknown/unknown.
    const isImage = platform.architecture && platform.architecture !== 'unknown';
    if (rank === undefined && isImage) this.others.add(describePlatform(platform));
    return rank;
  }

  async #read(digest: string): Promise<z.infer<typeof documentSchema>> {
    this.#documents += 1;
    if (this.#documents > MOST_DOCUMENTS) {
      throw new UnusableImageError(`the first ${MOST_DOCUMENTS} manifests of the index hold no image that fits`);
    }
    const document = documentSchema.safeParse(jsonOf(await this.#source.manifest(digest))).data;
    if (document) return document;
    throw new UnusableImageError('the manifest is not that of an OCI or Docker schema 2 image with sha256 digests');
  }
}

/** The image that `digest` names or, if that is an index, the one in it that best fits the compute nodes. */
export async function findImage(source: ManifestSource, digest: string, architecture: string): Promise<ImageManifest> {
  const search = new ImageSearch(source, architecture);
  const found = await search.find(digest, false);
  if (found) return found;
  const others = [...search.others].join(', ').slice(0, LONGEST_PLATFORM_LIST);
  throw new UnusableImageError(`the image has no variant for linux/${architecture}${others && `, only ${others}`}`);
}
