import type { ResolvedPod } from '../../provider/index.js';

const QUOTED_LENGTH = 400;
const SHORTEST_SECRET = 4;
const ENTITIES: Record<string, string> = { '&#34;': '"', '&#39;': "'", '&lt;': '<', '&gt;': '>', '&amp;': '&' };

/** Every form in which a plugin could repeat one of the pod's secrets, longest first. */
export function secretsOf({ initContainers, containers, volumes }: ResolvedPod): string[] {
  const values = [...initContainers, ...containers]
    .flatMap(({ env }) => Object.values(env))
    .map((value) => Buffer.from(value));
  const files = volumes.flatMap((volume) =>
    volume.kind === 'files' ? volume.files.map(({ data }) => Buffer.from(data)) : [],
  );
  return [...values, ...files]
    .flatMap((bytes) => [
      bytes.toString().trim(),
      JSON.stringify(bytes.toString()).slice(1, -1),
      bytes.toString('base64'),
    ])
    .filter(({ length }) => length >= SHORTEST_SECRET)
    .sort((one, other) => other.length - one.length);
}

/** The plugin's own words, out of the wrapper in which an API server relays them. */
function unwrapped(body: string): string {
  const relayed = /call exit status: \d+\. Body: ([^]*)$/.exec(body)?.[1];
  return (relayed?.replace(/&(#3[49]|lt|gt|amp);/g, (entity) => ENTITIES[entity] ?? entity) ?? body).trim();
}

/** The peer answered with a status other than 200. */
export class PeerError extends Error {
  /** Whether the plugin itself, rather than a proxy or a router, says that it has no such pod. */
  readonly deniesPod: boolean;
  /** Whether the plugin itself gave the error, and so has finished with the request. */
  readonly isFromPlugin: boolean;
  /** Whether a Python plugin's handler crashed, as the SDK's does on every ping. */
  readonly isCrash: boolean;

  constructor(
    peer: string,
    readonly status: number,
    body: string,
    secrets: string[] = [],
  ) {
    const words = unwrapped(body);
    const isPage = /<(html|!doctype)/i.test(words);
    // The SDK answers 422 with the whole request.
    const quotable = isPage || status === 422 || /["']metadata["']/.test(words) ? '' : words;
    const safe = secrets
      .reduce((text, secret) => text.replaceAll(secret, '***'), quotable)
      .replace(/Bearer \S+/gi, 'Bearer ***');
    const quoted = safe.replace(/\s+/g, ' ').slice(0, QUOTED_LENGTH);
    super(`${peer} answered ${status}: ${quoted || "its log and the plugin's should say why"}`);
    this.deniesPod = status === 404 && /"detail":\s*"(?!Not Found")/.test(words);
    this.isFromPlugin = words !== '' && !isPage && [400, 422, 500, 504].includes(status);
    this.isCrash = status === 500 && words.startsWith('Internal Server Error');
  }
}
