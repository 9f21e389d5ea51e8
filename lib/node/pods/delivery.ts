import { createHash } from 'node:crypto';
import type { PodUpdate } from '../../provider/index.js';
import type { Resolution } from '../resolve/pod-resolver.js';

function digestOf(part: object): string {
  const hash = createHash('sha256');
  const files = 'files' in part ? (part as PodUpdate['volumes'][number]).files : [];
  for (const { path, mode, data } of files) hash.update(`${JSON.stringify([path, mode, data.length])}`).update(data);
  return hash.update(JSON.stringify({ ...part, files: undefined })).digest('base64');
}

/** Remembers what the provider was last given, by digest, so that no secret is kept for the purpose. */
export class Delivery {
  readonly #digests = new Map<string, string>();

  /** The parts that differ from what was delivered, if any do, and a way to note that they now have been. */
  changes({ volumes, containers, pullCredentials }: Resolution): { update: PodUpdate; commit(): void } | undefined {
    const fresh = new Map<string, string>();
    const isNew = (key: string, part: object): boolean => {
      const digest = digestOf(part);
      if (this.#digests.get(key) !== digest) fresh.set(key, digest);
      return fresh.has(key);
    };
    const update: PodUpdate = {
      volumes: volumes
        .filter((volume) => volume.kind === 'files')
        .filter((volume) => isNew(`v/${volume.name}`, volume)),
      containers: containers.filter((container) => isNew(`c/${container.name}`, container)),
      ...(pullCredentials?.length && isNew('pull', pullCredentials) && { pullCredentials }),
    };
    if (fresh.size === 0) return undefined;
    return {
      update,
      commit: () => {
        for (const [key, digest] of fresh) this.#digests.set(key, digest);
      },
    };
  }
}
