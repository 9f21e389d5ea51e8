import { createHash } from 'node:crypto';
import type { FilesVolume, Pod, PodUpdate } from '../../provider/index.js';
import type { Resolution } from '../resolve/resolution.js';

/** Parts share an update up to this size. A larger one goes alone, so that its refusal holds back no other. */
const SHARED_UPDATE_BYTES = 256 * 1024;

/** One call's worth of changes. */
export interface PendingUpdate {
  update: PodUpdate;
  /** Notes that the provider has it. */
  commit(): void;
}

/** Changes that must arrive together. */
interface Part {
  content: Partial<PodUpdate>;
  digests: [key: string, digest: string][];
  bytes: number;
  hasToken?: boolean;
}

const hash = (data: Uint8Array | string): string => createHash('sha256').update(data).digest('base64');

/** Pods that mount one Secret share its bytes, and so the work of hashing them. */
const fileDigests = new WeakMap<Uint8Array, string>();

function digestOfFile(data: Uint8Array): string {
  const digest = fileDigests.get(data) ?? hash(data);
  fileDigests.set(data, digest);
  return digest;
}

function volumePart(volume: FilesVolume): Part {
  const { name, files } = volume;
  const digest = hash(JSON.stringify(files.map(({ path, mode, data }) => [path, mode, digestOfFile(data)])));
  return {
    content: { volumes: [volume] },
    digests: [[`volume/${name}`, digest]],
    bytes: files.reduce((sum, { data }) => sum + data.length, 0),
    hasToken: files.some(({ expiresAt }) => expiresAt !== undefined),
  };
}

function joined(parts: Part[]): PodUpdate {
  const contents = parts.map(({ content }) => content);
  const volumes = contents.flatMap((content) => content.volumes ?? []);
  return Object.assign({ containers: [] }, ...contents, { volumes }) as PodUpdate;
}

function grouped(parts: Part[]): Part[][] {
  const groups: { parts: Part[]; bytes: number }[] = [];
  for (const part of parts) {
    const group = groups.find(({ bytes }) => bytes + part.bytes <= SHARED_UPDATE_BYTES) ?? { parts: [], bytes: 0 };
    if (group.parts.length === 0) groups.push(group);
    group.parts.push(part);
    group.bytes += part.bytes;
  }
  return groups.map((group) => group.parts);
}

/** Remembers what the provider was last given, by digest, so that no secret is kept for the purpose. */
export class Delivery {
  readonly #digests = new Map<string, string>();

  /** What differs from what was delivered, tokens first. `edited` is a pod to send along with changed containers. */
  changes(resolution: Resolution, edited?: Pod): PendingUpdate[] {
    const volumes = resolution.volumes.filter((volume) => volume.kind === 'files').map(volumePart);
    const parts = [
      ...volumes.filter(({ hasToken }) => hasToken),
      ...volumes.filter(({ hasToken }) => !hasToken),
      this.#credentialsPart(resolution),
      this.#containersPart(resolution, edited),
    ];
    const changed = parts.filter(({ digests }) => digests.some(([key, digest]) => this.#digests.get(key) !== digest));
    return grouped(changed).map((group) => ({
      update: joined(group),
      commit: () => {
        for (const [key, digest] of group.flatMap(({ digests }) => digests)) this.#digests.set(key, digest);
      },
    }));
  }

  #credentialsPart({ pullCredentials = [] }: Resolution): Part {
    const text = JSON.stringify(pullCredentials);
    const digests: Part['digests'] = pullCredentials.length > 0 ? [['pullCredentials', hash(text)]] : [];
    return { content: { pullCredentials }, digests, bytes: text.length };
  }

  #containersPart({ containers, ephemeralContainers }: Resolution, pod: Pod | undefined): Part {
    const part: Part = { content: {}, digests: [], bytes: 0 };
    const isNew = (container: { name: string }): boolean => {
      const key = `container/${container.name}`;
      const text = JSON.stringify(container);
      const digest = hash(text);
      if (this.#digests.get(key) === digest) return false;
      part.digests.push([key, digest]);
      part.bytes += text.length;
      return true;
    };
    const added = ephemeralContainers.filter(isNew);
    part.content = {
      containers: containers.filter(isNew),
      ...(added.length > 0 && { ephemeralContainers: added }),
      ...(pod && { pod }),
    };
    return part;
  }
}
